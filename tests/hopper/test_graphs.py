"""Hopper's graphs in the interpreter, which needs no GPU."""

import numpy as np
import pytest
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc.ir import hopper as ops
from rrfunc.ir import transform
from rrfunc.ir.expressions import ZERO
from rrfunc.testing import cases, check_pass, products
from tests.hopper.cases import HOPPER_PASSES, PRODUCTS, TARGET, assert_results, translated

OPERANDS = [(each, each, False, False) for each in (rr.bf16, rr.f16, rr.fp8, rr.i8)] + [(rr.bf16, rr.fp4, False, True)]


def lowered(name):
    case = PRODUCTS[name]
    arguments = case.arguments()
    graph = rr.default_pipeline()(translated(case.function, arguments, case.schedule))
    return graph, arguments, case.expected(arguments)


@pytest.mark.parametrize("name", PRODUCTS)
def test_each_route_gives_numpys_result(name):
    graph, arguments, expected = lowered(name)
    assert rr.verify(graph) == ()
    assert_results(rr.interpret(graph, *arguments), expected)


@pytest.mark.parametrize("name", ["cluster along N", "split_k", "decoded first", "ragged scales"])
def test_every_stage_means_the_same(name):
    case = PRODUCTS[name]
    arguments, before = case.arguments(), None
    for step in rr.default_pipeline().steps(translated(case.function, arguments, case.schedule)):
        if step.graph.program != before:
            assert rr.verify(step.graph) == (), step.name
            assert_results(rr.interpret(step.graph, *arguments), case.expected(arguments))
        before = step.graph.program


@pytest.mark.parametrize(
    "name", [*HOPPER_PASSES, "lower_tiles", "add_lds", "lower_lanes", "add_stream_k", "add_prefetch"]
)
def test_the_pass_obeys_the_laws(name):
    each = rr.default_pipeline()[name]
    examples = cases(st.deferred(lambda: products(OPERANDS, exact_sums=True)), [TARGET])
    assert check_pass(each, before=each.name, cases=examples, examples=4, tries=200).changed


def dropped(kind):
    return lambda each: [] if isinstance(each.operation, kind) else [each]


def changed(kind, **fields):
    return lambda each: [each.with_fields(**fields) if isinstance(each.operation, kind) else each]


def one_more_pending(kind):
    return lambda each: [each.with_fields(pending=each.operation.pending + 1) if type(each.operation) is kind else each]


@pytest.mark.parametrize(
    "damage",
    [
        *map(dropped, (ops.OpenRing, ops.ClaimStage, ops.AwaitStage, ops.ReleaseStage)),
        *map(dropped, (ops.BeginMultiplies, ops.AwaitMultiplies, ops.AwaitStores)),
        *map(one_more_pending, (ops.AwaitMultiplies, ops.AwaitStores)),
        changed(ops.ClaimStage, phase=ZERO),
        changed(ops.AwaitStage, phase=ZERO),
        changed(ops.ClaimStage, size=1024),
        changed(ops.BulkLoad, shared=False),
    ],
)
def test_the_interpreter_notices_broken_synchronisation(damage):
    graph, arguments, (expected,) = lowered("cluster along N")
    try:
        found = rr.interpret(graph.with_program(transform(graph.program, damage)), *arguments)
    except rr.errors.InterpreterError:
        return
    assert not np.array_equal(found, expected)


def test_a_saved_graph_comes_back(tmp_path):
    graph, _, _ = lowered("unaligned across rows")
    rr.save_graph(graph, tmp_path / "graph.json")
    assert rr.load_graph(tmp_path / "graph.json") == graph
