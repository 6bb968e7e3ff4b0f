"""Once a graph claims to have its barriers, the interpreter holds it to them."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc import ir
from rrfunc.errors import InterpreterError
from rrfunc.ir import statement
from tests.interpreter.sketch import LANES, Shared, Sketch, X, assign, branch

MIRRORED = X.reshape(-1, LANES)[:, ::-1].ravel()


def run(script, facts=("add_barriers",)):
    s = Sketch()
    lds, other, barrier = Shared(s, buffers=2), s.like(s.x), statement(ir.Barrier())
    mirror = ir.literal(LANES - 1) - s.item
    words = {
        "store": lds.store(s.x, s.item),
        "overwrite": lds.store(other, s.item),
        "overwrite_others": lds.store(other, mirror),
        "copy": lds.copy(s.item),
        "copy_elsewhere": lds.copy(s.item, buffer=ir.ONE),
        "read": lds.load(s.y, mirror),
        "read_own": lds.load(s.y, s.item ^ 1),
        "wait": statement(ir.Wait(lds=True)),
        "wait0": statement(ir.Wait(copies=0)),
        "wait1": statement(ir.Wait(copies=1)),
        "barrier": barrier,
        "barrier_of_both": statement(ir.Barrier((0, 1))),
        "barrier_of_one": statement(ir.Barrier((0,))),
        "first_wave_barrier": branch(s.wave < 1, [barrier]),
        "second_wave_barrier": branch(s.wave > ir.ZERO, [barrier]),
    }
    return rr.interpret(s.graph(assign(other, s.x + 1), *map(words.get, script.split()), facts=facts), X, 0)


@pytest.mark.parametrize(
    "script",
    [
        "store wait barrier read",
        "store wait barrier_of_both read",
        "store wait barrier read barrier overwrite",
        "copy wait0 barrier read",
        "copy copy_elsewhere wait1 barrier read",
        "copy wait0 barrier read barrier copy",
        "second_wave_barrier store wait barrier barrier read first_wave_barrier",
    ],
)
def test_ordered_accesses_pass(script):
    assert np.array_equal(run(script), MIRRORED)


@pytest.mark.parametrize("script", ["store read_own overwrite", "copy wait0 read_own"])
def test_a_wave_needs_no_barrier_for_itself(script):
    assert np.array_equal(run(script), X[np.arange(X.size) ^ 1])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("store read", "read races with an earlier store by wave .: no Wait covers it"),
        ("store wait read", "no Barrier follows its Wait"),
        ("store barrier wait read", "no Barrier follows its Wait"),
        ("store wait0 barrier read", "no Wait covers it"),
        ("store wait barrier_of_one read", "no Barrier follows its Wait"),
        ("store wait barrier read overwrite", "store races with an earlier read"),
        ("store overwrite_others", "store races with an earlier store"),
        ("copy wait barrier read", "earlier direct load by wave .: no Wait covers it"),
        ("copy wait1 barrier read", "no Wait covers it"),
        ("copy read_own", "no Wait covers it"),
        ("copy overwrite", "store races with an earlier direct load"),
        ("copy wait0 barrier read copy", "direct load races with an earlier read"),
        ("second_wave_barrier store wait barrier read first_wave_barrier", "wave 0's read races"),
        ("store wait barrier read first_wave_barrier", "different numbers of barriers"),
    ],
)
def test_unordered_accesses_are_reported(script, message):
    with pytest.raises(InterpreterError, match=message):
        run(script)


@pytest.mark.parametrize("script", ["store read", "copy read overwrite"])
def test_before_add_barriers_lanes_are_in_lockstep(script):
    assert np.array_equal(run(script, facts=()), MIRRORED)
