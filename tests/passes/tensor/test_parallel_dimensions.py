"""Which axes get one size. The sets are those that rocRoller's tests expect."""

import attrs
import numpy as np
import pytest

import rrfunc as rr
from rrfunc import ir
from rrfunc.analysis.sets import merge_sets
from rrfunc.ir.evaluate import evaluate
from rrfunc.ir.traversal import expressions_in, leaves
from rrfunc.passes.tensor.identify_parallel_dimensions import (
    identify_parallel_dimensions,
    parallel_dimension_sets,
)
from tests.frontend import commands
from tests.frontend.commands import matrix


def translated(command):
    return rr.translate(command, "gfx950")


def sizes_in(graph):
    found = {
        leaf for node in graph.coordinates.nodes.values() for expr in expressions_in(node) for leaf in leaves(expr)
    }
    return {each for each in found if isinstance(each, ir.Argument) and "_size_" in each.name}


def size_names(graph):
    return sorted(each.name.removeprefix("Tensor_").replace("_size_", ".") for each in sizes_in(graph))


def test_the_sets_before_merging():
    assert parallel_dimension_sets(translated(commands.product())) == [{3, 8}, {2, 15}, {9, 16}]
    assert parallel_dimension_sets(translated(commands.gemm())) == [{3, 8}, {2, 28}, {9, 29}, {14, 28}, {15, 29}]


@pytest.mark.parametrize(("command", "pairs"), [(commands.product(scaled=True), 6), (commands.gemm(scaled=True), 8)])
def test_the_sets_of_scaled_products(command, pairs):
    sets = parallel_dimension_sets(translated(command))
    assert (len(sets), len(merge_sets(sets))) == (pairs, 4)


@pytest.mark.parametrize(
    ("command", "count", "kept"),
    [
        (commands.product(), 6, ["0.0", "0.1", "2.1"]),
        (commands.gemm(), 8, ["0.0", "0.1", "2.1"]),
        # rocRoller also keeps the number of blocks, which here follows from K.
        (commands.product(scaled=True), 10, ["0.0", "0.1", "5.1"]),
        (commands.gemm(scaled=True), 12, ["0.0", "0.1", "5.1"]),
        (commands.vectors(), 3, ["0.0"]),
    ],
)
def test_each_size_is_taken_once(command, count, kept):
    graph = translated(command)
    merged = identify_parallel_dimensions(graph)
    assert (len(sizes_in(graph)), size_names(merged)) == (count, kept)
    assert rr.verify(merged) == () and merged.assumptions == graph.assumptions
    assert identify_parallel_dimensions(merged) == merged


@pytest.mark.parametrize(
    ("sets", "merged"),
    [
        ([{3, 9}, {2, 36}, {10, 37}, {16, 36}, {17, 37}], [{3, 9}, {2, 16, 36}, {10, 17, 37}]),
        ([set(), {1}, set(), {1, 2}], [set(), {1, 2}, set()]),
        ([{1, 14}, *[{each, each + 1} for each in range(2, 14)]], [set(range(1, 15))]),
        ([{1, 2}, {3}, {4, 5}], [{1, 2}, {3}, {4, 5}]),
        ([], []),
    ],
)
def test_merging_sets(sets, merged):
    assert merge_sets(sets) == merge_sets(merged) == merged


def axis_sizes(graph):
    return [graph.coordinates.nodes[tag].size for tag in graph.coordinates.tags_of(ir.SubDimension)]


def test_a_literal_wins_and_other_literals_stay():
    command = rr.trace(lambda a, b: a @ b + 64, matrix(sizes=(64, None)), matrix(sizes=(96, None), strides=(64, 1)))
    graph = identify_parallel_dimensions(translated(command))
    assert [getattr(each, "value", None) for each in axis_sizes(graph)] == [64, 96, 96, None, 64, None]
    assert graph.coordinates.nodes[8].stride.value == 64


def test_the_survivor_has_every_divisor():
    command = rr.trace(lambda a, b: a + b, rr.Tensor(rr.f32, 1, multiples=(4,)), rr.Tensor(rr.f32, 1, multiples=(6,)))
    assert [each.multiple for each in sizes_in(identify_parallel_dimensions(translated(command)))] == [12]


def test_each_scale_gets_the_count_of_its_own_blocks():
    graph = identify_parallel_dimensions(translated(commands.product(scaled=True, blocks=(32, 16))))
    values = [int(evaluate(each, lambda _: 100)) for each in axis_sizes(graph)]
    assert values == [100, 100, 100, 4, 100, 100, 7, 100, 100, 100]


def test_broadcast_axes_batches_and_several_outputs():
    def function(a, b, row, column):
        product = a @ b
        return product + row, product * column[:, None] + a @ b

    vector = rr.Tensor(rr.f32, 1)
    command = rr.trace(function, rr.Tensor(rr.f32, 3), rr.Tensor(rr.f32, 3, sizes=(1, None, None)), vector, vector)
    assert size_names(identify_parallel_dimensions(translated(command))) == ["0.0", "0.1", "0.2", "2.2"]


def test_the_pass_checks_what_it_relies_on():
    graph = identify_parallel_dimensions(attrs.evolve(translated(commands.product()), assumptions=()))
    with pytest.raises(rr.ArgumentError, match="axis 1 of argument 0 must equal axis 0 of argument 1"):
        rr.interpret(graph, np.ones((2, 3), np.float32), np.ones((4, 2), np.float32))
