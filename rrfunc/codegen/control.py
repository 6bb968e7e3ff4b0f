"""Emits assignments, loops and branches, with one phi for each fragment that they change."""

from itertools import pairwise

from rrfunc.codegen.builder import Value, element_type
from rrfunc.codegen.function import (
    Function,
    before_break,
    emit_operation,
    pin_accumulator,
    start_afresh,
    wave_value,
)
from rrfunc.codegen.indices import signed_bits
from rrfunc.errors import GraphError
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import ThreadTile
from rrfunc.ir.expressions import BitwiseNegate, Convert, DataFlowTag, Expr
from rrfunc.ir.graph import Statement, walk
from rrfunc.ir.indexing import coordinate_at
from rrfunc.ir.ranges import value_range
from rrfunc.ir.simplify import is_uniform
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import i64, u32
from rrfunc.targets import Target

_WIDEST = 8
"""LLVM splits vectors into registers anyway, and takes longer over wider ones."""


@emit_operation.register(ops.Assign, Target)
def _assign(assign: ops.Assign, target: Target, statement: Statement, function: Function) -> None:
    tile, expr, registers = statement.links["DEST"], assign.expression, function.registers
    is_tile = isinstance(registers.node(tile), ThreadTile)
    count = assign.count if is_tile else 1
    if isinstance(expr, DataFlowTag) and expr.step == 1 and isinstance(registers.node(expr.tag), ThreadTile):
        if expr.dtype.bits < 32:
            value = registers.carried(expr.tag, range(expr.slot, expr.slot + count))
            registers.write(tile, assign.slot, count, value, True)
            return
    elif count == 1 and _is_index(expr):
        registers.write(tile, assign.slot, 1, function.index(expr, expr.dtype.bits))
        return
    firsts = range(0, count, _WIDEST)
    values = [function.element(expr, min(_WIDEST, count - first), first) for first in firsts]
    for first, value in zip(firsts, values, strict=True):
        registers.write(tile, assign.slot + first, value.width, value)
    if tile in function.uses.accumulators:
        pin_accumulator(target, tile, range(assign.slot, assign.slot + count), function)


def _is_index(expr: Expr) -> bool:
    whole = expr.operand if isinstance(expr, Convert) and expr.dtype is u32 else expr
    return whole.dtype is i64 and not any(isinstance(leaf, DataFlowTag) for leaf in leaves(expr))


@emit_operation.register(ops.SetCoordinate, Target)
def _set_coordinate(setting: ops.SetCoordinate, target: Target, statement: Statement, function: Function) -> None:
    tag = statement.links["COORDINATE"]
    value = function.index(setting.value, signed_bits(coordinate_at(function.graph.coordinates, tag)))
    if not is_uniform(setting.value):
        words = function.builder.bitcast(value, "i32")
        shared = [wave_value(target, function.builder.extract(words, i), function) for i in range(words.width)]
        value = function.builder.bitcast(function.builder.vector(shared), value.element)
    outer, known = function.coordinates, function.index.known
    function.coordinates, function.index.known = outer | {tag: value}, {} if tag in outer else known.copy()
    function.emit(statement.body)
    function.coordinates, function.index.known = outer, known


@emit_operation.register(ops.AssertOp, Target)
def _assert(check: ops.AssertOp, _: Target, __: Statement, function: Function) -> None:
    function.where(BitwiseNegate(check.condition), lambda: function.builder.call_void("llvm.trap"))


class _Merge:
    """The fragments that a loop or a branch may change, and their values on each way into a block."""

    def __init__(self, function: Function, statement: Statement) -> None:
        self._function = function
        self._registers = registers = function.registers
        self._before = {tile: slots.copy() for tile, slots in registers.tiles.items()}
        self._known = function.index.known
        function.index.known = self._known.copy()
        written, read = function.uses.within(statement)
        self.fragments = []
        for tile, ranges in sorted(written.items()):
            held, needed_after = registers.slots(tile), read[tile] < function.uses.reads[tile]
            edges = sorted({edge for each in ranges for edge in each})
            for start, stop in pairwise(edges):
                is_written = (start, stop) in ranges or any(first <= start < last for first, last in ranges)
                if is_written and (needed_after or len(held) == 1 or None not in held[start:stop]):
                    self.fragments.append((tile, range(start, stop)))

    def values(self) -> tuple[str, list[Value]]:
        """The block that is being left, and the fragments as they are in it."""
        registers, values = self._registers, []
        for tile, slots in self.fragments:
            dtype = registers.node(tile).dtype
            if None not in registers.slots(tile)[slots.start : slots.stop]:
                values.append((registers.carried if dtype.bits < 32 else registers.elements)(tile, slots))
            elif dtype.bits < 32:
                values.append(Value("poison", "i32", -(-len(slots) * dtype.bits // 32)))
            else:
                values.append(Value("poison", element_type(dtype), len(slots)))
        return self._function.builder.block, values

    def enter(self, block: str, values: list[Value] | None = None) -> None:
        """Begin a block that knows nothing from inside, except these values of the fragments."""
        self._function.builder.begin(block)
        self._function.index.known = self._known.copy()
        self._registers.tiles = {tile: slots.copy() for tile, slots in self._before.items()}
        for (tile, slots), value in zip(self.fragments, values or (), strict=False):
            self._registers.write(tile, slots.start, len(slots), value, True)

    def placeholders(self, like: list[Value]) -> list[Value]:
        return [value._replace(name=self._function.builder.fresh()) for value in like]

    def join(self, block: str, ways: list[tuple[str, list[Value]]]) -> None:
        merged = self.placeholders(ways[0][1])
        self.enter(block, merged)
        self._function.builder.lines += _phis(merged, ways)


def _phis(merged: list[Value], ways: list[tuple[str, list[Value]]]) -> list[str]:
    return [
        f"  {phi.name} = phi {phi.type} " + ", ".join(f"[{values[i].name}, %{block}]" for block, values in ways)
        for i, phi in enumerate(merged)
    ]


@emit_operation.register(ops.ConditionalOp, Target)
def _conditional(branch: ops.ConditionalOp, _: Target, statement: Statement, function: Function) -> None:
    builder, condition = function.builder, function.index(branch.condition, 1)
    merge, (taken, skipped, after) = _Merge(function, statement), map(builder.fresh, ("then", "else", "endif"))
    builder.do(f"br {condition}, label %{taken}, label %{skipped}")
    ways = []
    for label, block in ((taken, statement.body), (skipped, statement.orelse)):
        merge.enter(label)
        function.emit(block)
        ways.append(merge.values())
        builder.do(f"br label %{after}")
    merge.join(after, ways)


@emit_operation.register((ops.ForLoopOp, ops.DoWhileOp), Target)
def _loop(loop: ops.ForLoopOp | ops.DoWhileOp, target: Target, statement: Statement, function: Function) -> None:
    builder, outer = function.builder, function.coordinates
    head, after = builder.fresh("loop"), builder.fresh("endloop")
    counter: list[Value] = []
    if isinstance(loop, ops.ForLoopOp):
        bits = signed_bits(loop.start, loop.stop + loop.step)
        start, stop, step = (function.index(each, bits) for each in (loop.start, loop.stop, loop.step))
        goes_on = "icmp sgt" if value_range(loop.step)[1] < 0 else "icmp slt"
        counter, runs = [start], builder.compare(goes_on, start, stop)
    merge = _Merge(function, statement)
    block, values = entry = merge.values()
    may_skip = isinstance(loop, ops.ForLoopOp) and value_range((loop.stop - loop.start) * loop.step)[0] <= 0
    exits = [entry] * may_skip
    builder.do(f"br {runs}, label %{head}, label %{after}" if may_skip else f"br label %{head}")
    carried = merge.placeholders(values + counter)
    merge.enter(head, carried)
    place_of_phis = len(builder.lines)
    if counter:
        function.coordinates = outer | {statement.links["COORDINATE"]: carried[-1]}
    multiplies = not function.uses.accumulators.isdisjoint(function.uses.within(statement).written)
    is_outer = multiplies and any(isinstance(each.operation, ops.ForLoopOp) for each in walk(statement.body))
    if is_outer:
        start_afresh(target, True, function)
    function.outer_loops += is_outer
    for each in statement.body:
        if isinstance(each.operation, ops.Break):
            stays = builder.fresh("stay")
            condition = function.index(each.operation.condition, 1)
            exits.append(merge.values())
            before_break(function.graph.target, function)
            builder.do(f"br {condition}, label %{after}, label %{stays}")
            builder.begin(stays)
        else:
            function.emit((each,))
    if isinstance(loop, ops.ForLoopOp):
        following = [builder.binary("add nsw", carried[-1], step)]
        again = builder.compare(goes_on, following[0], stop)
    else:
        following, again = [], function.index(loop.condition, 1)
    exits.append(merge.values())
    builder.do(f"br {again}, label %{head}, label %{after}")
    ways = [(block, values + counter), (exits[-1][0], exits[-1][1] + following)]
    builder.lines[place_of_phis:place_of_phis] = _phis(carried, ways)
    function.coordinates = outer
    merge.join(after, exits)
    function.outer_loops -= is_outer
    if function.outer_loops:
        start_afresh(target, multiplies, function)


@emit_operation.register(ops.Break, Target)
def _stray_break(_: ops.Break, __: Target, statement: Statement, ___: Function) -> None:
    raise GraphError(f"Break {statement.tag} is not directly inside a loop")
