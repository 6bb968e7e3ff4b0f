"""Barriers and moves between lanes."""

from rrfunc.codegen.builder import Value
from rrfunc.codegen.function import Function, emit_operation, wave_value
from rrfunc.codegen.matrix import from_lane
from rrfunc.codegen.memory import device_scope, order_within_wave
from rrfunc.codegen.nvidia.ptx import ptx
from rrfunc.errors import TargetError
from rrfunc.ir import operations as ops
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import Statement
from rrfunc.targets import Nvidia

device_scope.register(Nvidia)(lambda _: "device")
wave_value.register(Nvidia)(lambda _, value, __: value)
emit_operation.register(ops.Wait, Nvidia)(lambda *_: None)  # A barrier completes the stores before it.


@order_within_wave.register(Nvidia)
def order_lanes(_: Nvidia, function: Function) -> None:
    ptx(function.builder, "bar.warp.sync -1;")


@from_lane.register(Nvidia)
def _from_lane(_: Nvidia, value: Value, lane: Expr, function: Function) -> Value:
    source = function.index(lane)
    return function.builder.call("llvm.nvvm.shfl.sync.idx.i32", "i32", 1, "i32 -1", value, source, "i32 31")


@emit_operation.register(ops.Barrier, Nvidia)
def _barrier(barrier: ops.Barrier, target: Nvidia, _: Statement, function: Function) -> None:
    """It counts the lanes, since a producer takes no part."""
    size = function.graph.workgroup_size
    if barrier.waves not in (None, tuple(range(size // target.wave_size))):
        raise TargetError(f"on {target}, rrfunc has no barrier for only the waves {barrier.waves}")
    ptx(function.builder, f"bar.sync 1, {size};")


@emit_operation.register(ops.Fence, Nvidia)
def _fence(_: ops.Fence, __: Nvidia, ___: Statement, function: Function) -> None:
    ptx(function.builder, "fence.acq_rel.gpu;")
