"""Renaming reaches every expression of every operation, including those that rocRoller's misses."""

import pytest

from rrfunc import ir
from rrfunc.numerics.dtypes import i32


def above_one(tag):
    return ir.GreaterThan(ir.DataFlowTag(tag, i32), ir.literal(1, i32))


def counter(tag):
    return ir.Coordinate(tag, 7, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda tag: ir.ConditionalOp(above_one(tag)),
        lambda tag: ir.AssertOp(above_one(tag), "kept"),
        lambda tag: ir.DoWhileOp(above_one(tag)),
        lambda tag: ir.Assign(above_one(tag), slot=4, count=2),
        lambda tag: ir.ForLoopOp(counter(tag), counter(tag) - 1, counter(tag) + 1, "kept"),
        lambda tag: ir.SetCoordinate(counter(tag)),
        lambda tag: ir.LoadGlobal(
            (0,), 0, ((counter(tag), counter(tag) * 2),), above_one(tag), ir.Address(counter(tag))
        ),
    ],
)
def test_mapped_tags_change_and_all_else_stays(make):
    reindexer = ir.Reindexer({1: 2})
    assert reindexer.node(make(1)) == make(2) != make(1)
    assert reindexer.node(make(3)) == make(3)


def test_the_map_is_applied_once():
    reindexer = ir.Reindexer({1: 2, 2: 3})
    assert reindexer.expression(above_one(1) & above_one(2)) is above_one(2) & above_one(3)


def test_an_absent_expression_stays_absent():
    assert ir.Reindexer({1: 2}).node(ir.LoadGlobal((1,))) == ir.LoadGlobal((1,), address=None)


def test_connections_and_bodies_are_renamed_but_not_control_tags():
    def program(tag):
        inner = ir.statement(ir.Assign(above_one(tag)), DEST=tag)._replace(tag=1)
        return (ir.statement(ir.ConditionalOp(above_one(tag)), inner)._replace(orelse=(inner,)),)

    assert ir.Reindexer({1: 2})(program(1)) == program(2)
