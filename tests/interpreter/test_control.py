"""Each control operation verifies, interprets and compiles, on whole tensors and where lanes disagree."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc import ir
from rrfunc.errors import EmulatorError, InterpreterError
from rrfunc.ir import statement
from tests.interpreter.sketch import LANES, SIZE, Sketch, X, as_i32, assign, branch


def for_loop(s):
    i = s.axis(ir.ForLoop)
    loop = ir.ForLoopOp(s.count, start=ir.literal(1), step=ir.literal(2))
    body = assign(s.y, s.y * 2 + as_i32(i))
    return [assign(s.y, s.x), statement(loop, body, COORDINATE=i.tag)], {0: X, 2: X * 2 + 1, 6: X * 8 + 15}


def loop_with_a_break(s):
    i = s.axis(ir.ForLoop)
    body = assign(s.y, s.y + 1), statement(ir.Break(s.count <= i)), assign(s.y, s.y * 2)
    loop = statement(ir.ForLoopOp(ir.literal(3)), *body, COORDINATE=i.tag)
    return [assign(s.y, s.x), loop], {0: X + 1, 1: X * 2 + 3, 9: X * 8 + 14}


def do_while(s):
    left = s.like(s.n)
    loop = statement(ir.DoWhileOp(ir.literal(0, rr.i32) < left), assign(s.y, s.y + s.x), assign(left, left - 1))
    return [assign(s.y, s.x), assign(left, s.n), loop], {0: X * 2, 1: X * 2, 4: X * 5}


def conditional(s):
    either = branch(s.n < 3, [assign(s.y, s.x + 1)], [assign(s.y, s.x * s.n)], uniform=True)
    return [either], {2: X + 1, 5: X * 5}


def set_coordinate(s):
    outer, inner = s.axis(ir.Variable), s.axis(ir.Variable)
    body = statement(ir.SetCoordinate(outer * 3), assign(s.y, s.x + as_i32(inner - outer)), COORDINATE=inner.tag)
    return [statement(ir.SetCoordinate(s.count + 1), body, COORDINATE=outer.tag)], {0: X + 2, 4: X + 10}


def assertion(s):
    return [statement(ir.AssertOp(s.n < 10, "n is small")), assign(s.y, s.x - s.n)], {9: X - 9}


def lanes_branch(s):
    inner = branch(s.item < 70, [assign(s.y, s.y + s.n)])
    either = branch(s.x < 11, [assign(s.y, s.x * 2), inner], [assign(s.y, s.x - 1)])
    return [either], {5: np.where(X < 11, X * 2 + 5 * (np.arange(SIZE) % LANES < 70), X - 1)}


def lanes_loop_to_their_own_bounds(s):
    i = s.axis(ir.ForLoop)
    loop = statement(ir.ForLoopOp(ir.Convert(s.x, rr.i64)), assign(s.y, s.y + as_i32(i)), COORDINATE=i.tag)
    return [assign(s.y, s.n), loop], {3: X * (X - 1) // 2 + 3}


def lanes_repeat_until_each_is_done(s):
    doubled = [(x + 1) << next(times for times in range(1, 9) if (x + 1) << times >= 40) for x in X.tolist()]
    return [assign(s.y, s.x + 1), statement(ir.DoWhileOp(s.y < s.n), assign(s.y, s.y * 2))], {40: doubled}


def workgroups_break_at_different_iterations(s):
    i = s.axis(ir.ForLoop)
    body = statement(ir.Break(s.group + s.count <= i)), assign(s.y, s.y + 100)
    loop = statement(ir.ForLoopOp(ir.literal(8)), *body, COORDINATE=i.tag)
    return [assign(s.y, s.x), loop], {2: X + 100 * (np.arange(SIZE) // LANES + 2)}


ANY_STAGE = (for_loop, loop_with_a_break, do_while, conditional, set_coordinate, assertion)
DIVERGENT = (
    lanes_branch,
    lanes_loop_to_their_own_bounds,
    lanes_repeat_until_each_is_done,
    workgroups_break_at_different_iterations,
)


def compiled(sketch, graph):
    return rr.compile(sketch.command, graph.target, pipeline=(lambda _: graph) >> sketch.rest)


@pytest.mark.parametrize(
    ("write", "lowered"), [*((each, False) for each in ANY_STAGE), *((each, True) for each in ANY_STAGE + DIVERGENT)]
)
def test_control_verifies_interprets_and_compiles(write, lowered):
    sketch = Sketch(lowered)
    statements, results = write(sketch)
    graph = sketch.graph(*statements)
    stages = [graph, *(step.graph for step in sketch.rest.trace(graph))]
    kernel = compiled(sketch, graph)
    assert all(rr.verify(stage) == () for stage in stages)
    for n, expected in results.items():
        for stage in stages:
            assert np.array_equal(rr.interpret(stage, X, n), expected)
        assert np.array_equal(kernel(X, n, device="emulator:gfx950"), expected)


@pytest.mark.parametrize("function", [lambda a, b, c, n: a + b + c * n, lambda a, b, c, n: a @ b + c * n])
def test_loads_and_stores_may_be_in_a_branch_in_a_loop_before_lowering(function):
    command = rr.trace(function, *[rr.Tensor(rr.f32, 2)] * 3, rr.Scalar(rr.f32))
    graph = rr.translate(command, "gfx942", rr.Schedule(tile=(32, 32, 16)))
    editor = ir.Editor(graph)
    *_, load_c = (each for each in graph.program if isinstance(each.operation, ir.LoadLinear | ir.LoadTiled))
    (load_n,) = (each for each in graph.program if isinstance(each.operation, ir.LoadVGPR))
    *head, scale, add, store = (each for each in graph.program if each not in (load_c, load_n))
    n, total = (ir.DataFlowTag(tag, rr.f32) for tag in (load_n.links["TILE"], store.links["TILE"]))
    either = branch(n < 5, [load_c, scale, add, store], [assign(total, n), store], uniform=True)
    twice = statement(ir.ForLoopOp(ir.literal(2)), either, COORDINATE=editor.add(ir.ForLoop(ir.literal(2))))
    graph = editor.finish([*head, load_n, twice])
    kernel = rr.compile(command, "gfx942", pipeline=(lambda _: graph) >> rr.default_pipeline())
    a, b, c = np.random.default_rng(0).integers(-3, 4, (3, 40, 40)).astype(np.float32)
    for n, expected in ((2, function(a, b, c, 2)), (7, np.full_like(c, 7))):
        assert np.array_equal(rr.interpret(graph, a, b, c, n), expected)
        assert rr.testing.find_guilty_pass(rr.default_pipeline(), graph, a, b, c, n) is None
        assert np.array_equal(kernel(a, b, c, n, device="emulator:gfx942"), expected)


@pytest.mark.parametrize("lowered", [False, True])
def test_a_false_assertion_stops_the_interpreter_and_the_kernel(lowered):
    sketch = Sketch(lowered)
    graph = sketch.graph(*assertion(sketch)[0])
    with pytest.raises(InterpreterError, match="the assertion failed: n is small"):
        rr.interpret(graph, X, 10)
    with pytest.raises(EmulatorError, match="trap"):
        compiled(sketch, graph)(X, 10, device="emulator:gfx950")


def test_an_assertion_holds_only_the_lanes_that_reach_it():
    s = Sketch()
    graph = s.graph(branch(s.x < s.n, [statement(ir.AssertOp(s.x < 5))]), assign(s.y, s.x))
    assert np.array_equal(rr.interpret(graph, X, 5), X)
    with pytest.raises(InterpreterError, match="assertion failed"):
        rr.interpret(graph, X, 6)


@pytest.mark.parametrize(
    ("lowered", "write", "message"),
    [
        (False, lambda s, _: branch(s.x < 3, [assign(s.y, s.x)]), "can read only scalars"),
        (True, lambda s, _: branch(s.x < 3, [assign(s.y, s.x)], uniform=True), "marked uniform, but differs"),
        (True, lambda s, i: statement(ir.SetCoordinate(s.item % 2), COORDINATE=i.tag), "differs between the lanes"),
        (True, lambda s, i: statement(ir.SetCoordinate(s.count + 64), COORDINATE=i.tag), "leaves its range, 0 to 63"),
        (True, lambda s, i: statement(ir.ForLoopOp(s.count, step=ir.ZERO), COORDINATE=i.tag), "its step is 0"),
        (True, lambda s, i: assign(s.y, as_i32(i)), "which nothing around it sets"),
        (False, lambda s, _: statement(ir.DoWhileOp(ir.TRUE)), "has not ended"),
    ],
)
def test_control_that_breaks_its_promise_is_reported(lowered, write, message):
    sketch = Sketch(lowered)
    with pytest.raises(InterpreterError, match=rf"operation \d+: .*{message}"):
        rr.interpret(sketch.graph(write(sketch, sketch.axis(ir.Variable))), X, 1)
