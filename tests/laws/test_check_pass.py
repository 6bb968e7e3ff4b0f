"""Each law rejects a pass that breaks it alone, and sound passes of the kinds that users write are accepted."""

from itertools import count

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc import ir
from rrfunc.testing import BrokenLaw, assert_same_bits, cases, check_pass, commands, find_guilty_pass, inputs, renumber
from tests.laws.budget import examples


def rewriting(rule):
    return lambda graph: ir.rewrite_expressions(graph, lambda expr: rule(expr) or expr)


add_to_subtract = rewriting(lambda e: isinstance(e, ir.Add) and e.dtype.is_float and ir.Subtract(e.lhs, e.rhs))
commute = rewriting(lambda e: isinstance(e, ir.Multiply) and e.dtype is not rr.i64 and e.rhs * e.lhs)


@rewriting
def shift_unsigned(expr):
    match expr:
        case ir.FloorDivide(x, ir.Literal(dtype, bits)) if dtype.is_unsigned and bits.bit_count() == 1:
            return x >> bits.bit_length() - 1


subtract_by_negating = rewriting(lambda e: isinstance(e, ir.Subtract) and e.dtype.is_float and e.lhs + ir.Negate(e.rhs))
times_zero_is_zero = rewriting(
    lambda e: isinstance(e, ir.Multiply) and e.dtype.is_float and e.rhs is ir.literal(0, e.dtype) and e.rhs
)
divide_by_reciprocal = rewriting(
    lambda e: isinstance(e, ir.Divide) and e.lhs * ir.Divide(ir.literal(1, e.dtype), e.rhs)
)


def reassociate(graph):
    """t = a + b; u = t + c   ->   u = a + (b + c)"""
    assigns = [each for each in graph.program if isinstance(each.operation, ir.Assign)]
    sums = {each.links["DEST"]: each.operation.expression for each in assigns}

    def rule(expr):
        match expr:
            case ir.Add(ir.DataFlowTag(tag), c) if expr.dtype.is_float and isinstance(sums.get(tag), ir.Add):
                return sums[tag].lhs + (sums[tag].rhs + c)
        return expr

    return ir.rewrite_expressions(graph, rule)


def mutating(graph):
    object.__setattr__(graph, "name", graph.name + "!")
    return graph


def counting(graph, calls=count()):  # noqa: B008
    return evolve(graph, name=f"kernel{next(calls)}")


def trusting_the_order_of_tags(graph):
    return evolve(graph.with_program(sorted(graph.program, key=lambda each: each.tag)), name="sorted")


def dropping_the_loads(graph):
    return graph.with_program(each for each in graph.program if not isinstance(each.operation, ir.LoadLinear))


@pytest.mark.parametrize(
    ("each", "law"),
    [
        (mutating, "untouched"),
        (lambda graph: graph.program[99], "total"),
        (lambda graph: None, "total"),
        (dropping_the_loads, "verifies"),
        (times_zero_is_zero, "results"),
        (divide_by_reciprocal, "results"),
        (reassociate, "results"),
        (counting, "repeats"),
        (trusting_the_order_of_tags, "renumbering"),
        (rr.declare_pass(idempotent=True)(commute), "idempotent"),
    ],
)
def test_each_law_can_fail(each, law):
    with pytest.raises(BrokenLaw, match=f'breaks the law "{law}"') as caught:
        check_pass(each, shrink_tries=0)
    assert caught.value.law == law


def test_a_pass_that_changes_nothing_fails():
    with pytest.raises(AssertionError, match="never changed any of"):
        check_pass(rr.declare_pass()(lambda graph: graph.with_program(graph.program)), tries=20)


@pytest.mark.parametrize(
    ("each", "stage"),
    [
        (commute, {"before": "lower_tiles"}),
        (shift_unsigned, {}),
        (subtract_by_negating, {"after": "lower_linear"}),
        (rr.declare_pass(reorders_sums=True)(reassociate), {}),
    ],
)
def test_sound_passes_are_accepted(each, stage):
    assert check_pass(each, examples=2, **stage).changed > 0


def test_turning_adds_into_subtractions_changes_the_kernel_and_is_rejected_with_a_tiny_example():
    command = rr.trace(lambda a, b, c: a @ b + c, *[rr.Tensor(rr.f32, 2)] * 3)
    pipeline = rr.default_pipeline().insert_before("lower_tiles", add_to_subtract)
    a, b, c = np.random.default_rng(0).integers(1, 5, (3, 20, 20)).astype(np.float32)
    kernel = rr.compile(command, "gfx950", schedule=rr.Schedule(tile=(32, 32, 16)), pipeline=pipeline)
    assert_same_bits(kernel(a, b, c, device="emulator:gfx950"), a @ b - c)

    with pytest.raises(BrokenLaw, match="it changes the result") as caught:
        check_pass(add_to_subtract, before="lower_tiles")
    case = caught.value.case
    assert case.computation.shapes == ((1,),)
    assert len(case.computation.source.splitlines()) == 3


def test_a_fault_that_is_found_after_a_product_shrinks_to_one_without_it():
    with pytest.raises(BrokenLaw) as caught:
        check_pass(add_to_subtract, cases=cases(rr.testing.products(tidy=True)))
    assert caught.value.case.computation.problem is None
    assert len(caught.value.case.computation.source.splitlines()) == 3


def test_a_pass_is_checked_where_its_needs_are_met_and_refused_elsewhere():
    late = rr.declare_pass(needs=("mask_edges",))(commute)
    assert check_pass(late, examples=1).changed
    with pytest.raises(rr.GraphError, match="needs mask_edges"):
        check_pass(late, before="lower_tiles")
    with pytest.raises(rr.GraphError, match="is it lower_tiles"):
        check_pass(commute, before="lower_tile")


def test_the_search_forgives_the_rounding_of_a_pass_that_reorders_sums():
    command = rr.trace(lambda a, b: a @ b + 1, rr.Tensor(rr.f32, 2), rr.Tensor(rr.f32, 2))
    graph = rr.translate(command, "gfx942", rr.Schedule(tile=(16, 16, 16)))
    a, b = np.random.default_rng(0).standard_normal((2, 40, 40), np.float32)
    assert rr.interpret(graph, a, b).tobytes() != rr.interpret(rr.default_pipeline()(graph), a, b).tobytes()
    assert find_guilty_pass(rr.default_pipeline(), graph, a, b) is None
    verdict = find_guilty_pass(rr.default_pipeline().insert_after("add_lds", add_to_subtract), graph, a, b)
    assert (verdict.name, "changes the result" in verdict.reason) == ("<lambda>", True)
    assert "-" in str(rr.diff(verdict.before, verdict.after))


@settings(max_examples=examples(25))
@given(cases(edits=st.none() | rr.testing.loop_edits()))
def test_a_case_prints_as_the_code_that_makes_its_graph(case):
    namespace = {"rr": rr}
    exec(repr(case), namespace)
    assert namespace["graph"] == case.graph
    assert namespace.get("pipeline", rr.default_pipeline()) == case.edited(rr.default_pipeline())


@settings(max_examples=examples(25))
@given(commands(), st.data())
def test_inputs_fit_any_command_and_renumbering_keeps_its_results(command, data):
    arguments, graph = data.draw(inputs(command, exact=data.draw(st.booleans()))), rr.translate(command, "gfx90a")
    assert renumber(graph).coordinates != graph.coordinates
    assert_same_bits(rr.interpret(renumber(graph), *arguments), rr.interpret(graph, *arguments))


def test_comparing_bits_tells_zeros_apart_but_not_nans():
    assert_same_bits(np.float32([np.nan]), -np.float32([np.nan]))
    for found in (
        np.float32([-0.0]),
        np.float32([np.nan]),
        np.float64([0]),
        np.float32([0, 0]),
        (np.float32([0]),) * 2,
    ):
        with pytest.raises(AssertionError):
            assert_same_bits(found, np.float32([0]))


def test_a_seed_gives_the_same_examples_whatever_is_imported(tmp_path, monkeypatch):
    def drawn():
        found = []
        rr.testing.search([st.integers(0, 10**9)], lambda each: bool(found.append(each)), examples=1, tries=300)
        return found

    before = drawn()
    (tmp_path / "full_of_numbers.py").write_text(f"NUMBERS = {list(range(123456, 123956))}")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("full_of_numbers")

    assert drawn() == before
