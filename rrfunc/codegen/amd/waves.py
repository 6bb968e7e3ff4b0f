"""Waits, barriers and moves between lanes."""

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import Function, before_break, emit_operation, wave_value
from rrfunc.codegen.matrix import from_lane
from rrfunc.codegen.memory import device_scope, order_within_wave
from rrfunc.errors import TargetError
from rrfunc.ir import operations as ops
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import Statement
from rrfunc.targets import Amd, Cdna, Gfx12

device_scope.register(Amd)(lambda _: "agent")


@order_within_wave.register(Amd)
def _order(_: Amd, function: Function) -> None:
    function.builder.do('fence syncscope("wavefront") seq_cst')


@before_break.register(Amd)
def _keep_prefetches(_: Amd, function: Function) -> None:
    """Or LLVM moves them down past the branch."""
    function.builder.do('fence syncscope("singlethread") seq_cst')


@wave_value.register(Amd)
def _first_lane(_: Amd, value: Value, function: Function) -> Value:
    return function.builder.call("llvm.amdgcn.readfirstlane", "i32", 1, value)


@from_lane.register(Amd)
def _from_lane(_: Amd, value: Value, lane: Expr, function: Function) -> Value:
    return function.builder.call("llvm.amdgcn.ds.bpermute", "i32", 1, function.index(lane * 4), value)


@emit_operation.register(ops.Wait, Cdna)
def _wait(wait: ops.Wait, _: Cdna, __: Statement, function: Function) -> None:
    # Other loads count too, but those issued later only make the wait longer than it needs to be.
    loads = 63 if wait.copies is None else min(wait.copies, 62)
    counts = loads & 15 | 0x70 | (0 if wait.lds else 0xF00) | loads >> 4 << 14
    function.builder.call_void("llvm.amdgcn.s.waitcnt", integer(counts))


@emit_operation.register(ops.Wait, Gfx12)
def _wait_gfx12(wait: ops.Wait, _: Gfx12, __: Statement, function: Function) -> None:
    if wait.lds:
        function.builder.call_void("llvm.amdgcn.s.wait.dscnt", "i16 0")


@emit_operation.register(ops.Barrier, Amd)
def _barrier(barrier: ops.Barrier, target: Amd, _: Statement, function: Function) -> None:
    everyone = tuple(range(function.graph.workgroup_size // target.wave_size))
    if barrier.waves not in (None, everyone):
        raise TargetError(f"{target} has no barrier for only the waves {barrier.waves}")
    # To LLVM a bare barrier touches no memory, and a stronger fence would wait for every load.
    _order(target, function)
    function.builder.call_void("llvm.amdgcn.s.barrier")
    _order(target, function)


@emit_operation.register(ops.Exchange, Amd)
def _exchange(exchange: ops.Exchange, target: Amd, statement: Statement, function: Function) -> None:
    builder, registers, tile = function.builder, function.registers, statement.links["TILE"]
    bits = registers.node(tile).dtype.bits
    if not target.has_lane_swaps or bits not in (8, 32) or any(n not in (16, 32) for n, _, _ in exchange.swaps):
        raise TargetError(f"{target} cannot make the trades of Exchange {statement.tag}")
    if bits == 32:
        values = [registers.words(tile, (slot,)) for slot in exchange.slots]
    else:  # What lies above the low byte is never read, so it need not be cleared.
        found = [registers.byte_in_word(tile, slot) for slot in exchange.slots]
        values = [builder.binary("lshr", word, integer(8 * byte)) if byte else word for word, byte in found]
    for distance, i, j in exchange.swaps:
        pair = builder.call(
            f"llvm.amdgcn.permlane{distance}.swap", "{i32, i32}", 1, values[i], values[j], "i1 0", "i1 0"
        )
        values[i], values[j] = (builder.emit(f"extractvalue {pair}, {half}", "i32") for half in (0, 1))
    if bits == 32:
        registers.write(statement.links["DEST"], exchange.dest, len(values), builder.vector(values), True)
    else:
        for slot, value in enumerate(values, exchange.dest):
            registers.write(statement.links["DEST"], slot, 1, value, True)
