"""What the operations of a lowered graph do, and what the interpreter reports of them."""

import numpy as np
import pytest
from attrs import evolve, frozen

import rrfunc as rr
from rrfunc import ir
from rrfunc.errors import ArgumentError, InterpreterError
from rrfunc.interpreter import Lanes, execute
from rrfunc.ir import statement
from rrfunc.ir.signature import Parameter
from tests.interpreter.sketch import LANES, SIZE, Shared, Sketch, X, as_i32, assign, branch

PLACES = np.arange(SIZE, dtype=np.int32)


@pytest.fixture
def s():
    return Sketch()


def result(sketch, *statements):
    return rr.interpret(sketch.graph(*statements), X, 0)


def with_access(sketch, kind, **fields):
    graph = sketch.graph(assign(sketch.y, sketch.x))
    changed = ir.transform(
        graph.program, lambda each: [each.with_fields(**fields) if isinstance(each.operation, kind) else each]
    )
    return graph.with_program(changed)


def tile_of(sketch, slots, expression):
    tile = sketch.editor.add(ir.ThreadTile(rr.i32, slots))
    return tile, [statement(ir.Assign(expression(slot), slot), DEST=tile) for slot in range(slots)]


def test_undefined_values_may_move_but_not_reach_an_output(s):
    unwritten, copy, lds = s.like(s.x), s.like(s.x), Shared(s)
    moves = assign(copy, unwritten), lds.store(copy, s.item), lds.load(copy, s.item ^ 1)
    assert np.array_equal(result(s, *moves, assign(s.y, ir.Conditional(s.x < 0, copy, s.x))), X)
    with pytest.raises(
        InterpreterError, match=rf"12 of the 256 .* \(0,\) comes from a read of r{unwritten.tag} before"
    ):
        result(s, *moves, assign(s.y, ir.Conditional(s.x < 1, copy * 0, s.x)))
    with pytest.raises(InterpreterError, match="it depends on a read of"):
        result(s, *moves, branch(copy < 1, [assign(s.y, s.x)]))


def test_unwritten_lds_and_outputs_are_reported(s):
    lds = Shared(s)
    with pytest.raises(InterpreterError, match=r"\(100,\) comes from a read of LDS that nothing wrote"):
        result(s, lds.store(s.x, s.item, mask=s.item < 100), lds.load(s.y, s.item))
    with pytest.raises(InterpreterError, match=r"\(5,\) comes from a place in 'out' that nothing stored"):
        rr.interpret(with_access(s, ir.StoreGlobal, mask=s.item < 5), X, 0)


@pytest.mark.parametrize(("kind", "what"), [(ir.LoadGlobal, "input 'x'"), (ir.StoreGlobal, "output 'out'")])
def test_an_access_is_bounded_only_until_it_is_masked(s, kind, what):
    assert np.array_equal(rr.interpret(with_access(s, kind), X[:200], 0), X[:200])
    with pytest.raises(InterpreterError, match=f"reaches byte 1020 of the {what}, which spans bytes 0 to 800"):
        rr.interpret(with_access(s, kind, masked=True), X[:200], 0)


def test_a_store_between_the_rows_of_an_output_is_reported():
    graph = rr.translate(rr.trace(lambda x: -x, rr.Tensor(rr.f32, 2)), "gfx950")
    editor, out = ir.Editor(graph), np.zeros((2, 4), np.float32)[:, :2]
    assert np.array_equal(rr.interpret(graph, np.ones((2, 2), np.float32), out=out), -np.ones((2, 2)))
    first = graph.coordinates.edges_into(graph.program[-1].links["USER"])[0].sources[0]
    editor.nodes[first] = evolve(editor.nodes[first], stride=ir.literal(2))
    with pytest.raises(InterpreterError, match="gaps between the elements"):
        rr.interpret(editor.finish(), np.ones((2, 2), np.float32), out=out)


def test_an_address_overrides_the_edges(s):
    lane = ir.Conditional(s.item < 100, s.item * 4, ir.literal(ir.OUT_OF_RANGE))
    graph = with_access(s, ir.LoadGlobal, masked=True, address=ir.Address(lane, s.group * 8, 12, bias=-4, align=4))
    expected = np.where(PLACES % LANES < 100, X[PLACES % LANES + PLACES // LANES * 2 + 2], 0)
    assert np.array_equal(rr.interpret(graph, X, 0), expected)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (lambda s: ir.Address(s.item * 4, align=8), "not a multiple of 8 bytes"),
        (lambda s: ir.Address(s.item * 2), "starts inside an element"),
        (lambda s: ir.Address(s.item * 4 - 4, constant=4), "negative"),
        (lambda s: ir.Address(ir.ZERO, uniform=s.item * 4), "uniform part of its address differs"),
    ],
)
def test_an_address_must_keep_its_promises(s, address, message):
    with pytest.raises(InterpreterError, match=message):
        rr.interpret(with_access(s, ir.LoadGlobal, address=address(s)), X, 0)


def test_lds_is_one_arena_once_allocated(s):
    first, overlapping, apart = Shared(s, offset=0), Shared(s, offset=4), Shared(s)
    fill = first.store(s.x, s.item), apart.store(s.n, s.item)
    shifted = np.where(PLACES % LANES < 127, np.roll(X, -1), 0)
    assert np.array_equal(result(s, *fill, overlapping.load(s.y, s.item, mask=s.item < 127)), shifted)


def test_lds_accesses_stay_in_their_buffers_and_do_not_collide(s):
    lds = Shared(s, buffers=2)
    assert not result(s, lds.store(s.n, ir.ZERO), lds.load(s.y, ir.ZERO)).any()
    for access, message in [
        (lds.store(s.x, s.item + 1), "outside its 512-byte buffer"),
        (lds.store(s.x, s.item, buffer=ir.literal(2)), "not among the 2"),
        (lds.store(s.x, s.item // 2), "two lanes store different values"),
        (lds.copy(s.item ^ 1), "not back to back"),
    ]:
        with pytest.raises(InterpreterError, match=message):
            result(s, access)


@pytest.mark.parametrize("slot", range(4))
def test_a_transposed_read_deals_each_sixteen_lanes_elements_out_again(s, slot):
    lds, tile = Shared(s), s.editor.add(ir.ThreadTile(rr.i32, 4))
    read = lds.load(ir.DataFlowTag(tile, rr.i32), s.item % 16 * 8).with_fields(slots=(0, 1, 2, 3), transposed=True)
    found = result(s, lds.store(s.x, s.item), read, assign(s.y, ir.DataFlowTag(tile, rr.i32, slot)))
    joined = [8 * lane + element for lane in range(16) for element in range(4)]
    assert found.tolist() == [X[place // LANES * LANES + joined[16 * slot + place % 16]] for place in range(SIZE)]


@pytest.mark.parametrize("distance", [16, 32])
def test_an_exchange_trades_values_between_lanes(s, distance):
    tile, fill = tile_of(s, 2, lambda slot: as_i32(s.item) + 1000 * slot)
    exchange = statement(ir.Exchange((0, 1), 0, ((distance, 0, 1),)), TILE=tile, DEST=tile)
    x, y = (result(s, *fill, exchange, assign(s.y, ir.DataFlowTag(tile, rr.i32, slot)))[:LANES] for slot in (0, 1))
    assert x.tolist() == [1000 + (lane ^ distance) if lane & distance else lane for lane in range(LANES)]
    assert y.tolist() == [1000 + lane if lane & distance else lane ^ distance for lane in range(LANES)]


def test_an_assign_reads_all_its_slots_before_it_writes_any(s):
    tile, fill = tile_of(s, 3, lambda slot: s.x + slot)
    shift = statement(ir.Assign(ir.DataFlowTag(tile, rr.i32), 1, 2), DEST=tile)
    assert np.array_equal(result(s, *fill, shift, assign(s.y, ir.DataFlowTag(tile, rr.i32, 2))), X + 1)


class Scratch:
    """Two counters in global memory."""

    def __init__(self, sketch):
        shape, add = (ir.literal(2),), sketch.editor.add
        self._sketch, self._place = sketch, sketch.axis(ir.Variable, 2)
        self._parameter = Parameter("c", "c", "zeroed_scratch", rr.i32, 32, sizes=shape, strides=(ir.ONE,), shape=shape)
        self._user = add(ir.User("c", rr.i32, 32))
        add(ir.PassThrough((self._place.tag,), (self._user,)))
        add(ir.PassThrough((self._user,), (self._place.tag,)))

    def access(self, kind, place, **links):
        return statement(kind((0,), at=((self._place, place),)), USER=self._user, **links)

    def result(self, *statements):
        graph = self._sketch.graph(*statements)
        return rr.interpret(evolve(graph, parameters=(*graph.parameters, self._parameter)), X, 0)


def test_atomic_adds_take_turns(s):
    scratch = Scratch(s)
    found = scratch.result(scratch.access(ir.AtomicAdd, s.item % 2, TILE=s.x.tag, DEST=s.y.tag))
    assert np.array_equal(found, X.reshape(-1, 2).cumsum(0).ravel() - X)


def test_another_workgroup_sees_a_store_only_after_a_fence(s):
    scratch = Scratch(s)
    store = assign(s.y, as_i32(s.group) + 5), scratch.access(ir.StoreGlobal, s.group, TILE=s.y.tag)
    load = scratch.access(ir.LoadGlobal, ir.ONE - s.group, TILE=s.y.tag)
    assert np.array_equal(scratch.result(*store, statement(ir.Fence()), load), 6 - PLACES // LANES)
    with pytest.raises(InterpreterError, match="with no Fence"):
        scratch.result(*store, load)


def test_a_new_operation_is_taught_by_registering_a_rule(s):
    @frozen
    class Reverse(ir.Operation): ...

    reverse = statement(Reverse(), TILE=s.x.tag, DEST=s.y.tag)
    with pytest.raises(InterpreterError, match="no rule for Reverse"):
        result(s, reverse)

    @execute.register(Reverse, Lanes)
    def _reverse(_, machine, each):
        machine.write(each.links["DEST"], machine.read(each.links["TILE"]).each(lambda values: values[..., ::-1]))

    assert np.array_equal(result(s, reverse), X.reshape(-1, LANES)[:, ::-1].ravel())


def test_more_workgroups_than_run_at_once(s):
    x = np.arange(20_000, dtype=np.int32)
    assert np.array_equal(rr.interpret(s.graph(assign(s.y, s.x + s.n)), x, 3), x + 3)


def test_arguments_are_checked_and_empty_ones_work(s):
    graph = s.graph(assign(s.y, s.x))
    assert rr.interpret(graph, X[:0], 0).shape == (0,)
    with pytest.raises(ArgumentError, match="it holds f32, and the kernel takes i32"):
        rr.interpret(graph, X.astype(np.float32), 0)
    with pytest.raises(ArgumentError, match="make one with translate"):
        rr.interpret(s.command, X, 0)


def test_work_past_the_limits_is_refused_at_once(s):
    loop = statement(ir.ForLoopOp(s.count), COORDINATE=s.axis(ir.ForLoop, 1 << 30).tag)
    with pytest.raises(rr.LimitError, match="iterations of a loop"):
        rr.interpret(s.graph(loop), X, 1 << 29)
    with pytest.raises(rr.LimitError, match="lanes, and the grid is"):
        rr.interpret(evolve(s.graph(), grid=(ir.literal(1 << 20),)), X, 0)
    product = rr.trace(lambda a, b: a @ b, rr.Tensor(rr.f32, 2, strides=(0, 0)), rr.Tensor(rr.f32, 2, strides=(0, 0)))
    row = np.broadcast_to(np.float32(1), (1, 1 << 28))
    with pytest.raises(rr.LimitError, match="elements of a tensor"):
        rr.interpret(rr.translate(product, "gfx950"), row, row.T)
