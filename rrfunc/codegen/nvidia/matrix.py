"""`wgmma` and `mma`."""

from rrfunc.codegen.builder import Value, element_type, integer
from rrfunc.codegen.function import Function, emit_operation
from rrfunc.codegen.matrix import multiply_lanewise
from rrfunc.codegen.nvidia.ptx import operands, ptx, scalars
from rrfunc.codegen.nvidia.transfers import lds_address
from rrfunc.errors import GraphError, TargetError
from rrfunc.ir import hopper as ops
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.expressions import ZERO, Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.hopper_layouts import Descriptor
from rrfunc.ir.operations import MatrixMultiply
from rrfunc.numerics.dtypes import bf8, bf16, f16, f32, fp8, i8, i32, u8
from rrfunc.targets import Nvidia

_TYPES = {f32: "f32", i32: "s32", f16: "f16", bf16: "bf16", fp8: "e4m3", bf8: "e5m2", i8: "s8", u8: "u8"}
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}


@emit_operation.register(MatrixMultiply, Nvidia)
def _lanewise(multiply: MatrixMultiply, target: Nvidia, statement: Statement, function: Function) -> None:
    if multiply.instruction.intrinsic:
        raise TargetError(f"{target} has no instruction {multiply.instruction}")
    multiply_lanewise(multiply, statement, function)


def _values(function: Function, tile: int, slots: range) -> list[Value]:
    return [function.registers.elements(tile, (slot,)) for slot in slots]


def _write(function: Function, tile: int, first: int, values: list[Value]) -> None:
    for slot, value in enumerate(values, first):
        function.registers.write(tile, slot, 1, value)


def _descriptor(function: Function, tag: int, buffer: Expr, operand: Descriptor) -> Value:
    """In units of 16 bytes: the start, the step from slab to slab, and that from eight lines to the next eight."""
    builder = function.builder

    def start() -> Value:
        address = builder.binary("and", lds_address(function, tag, ZERO, ZERO), integer(0x3FFFF))
        return builder.binary("lshr", address, integer(4))

    size = function.graph.coordinates.node(tag, LDS).size
    moved = function.index(operand.offset // 16 + buffer * (size // 16) + (max(operand.slab // 16, 1) << 16))
    low = builder.binary("add", function.once((Descriptor, tag), start), moved)
    high = integer(operand.span // 2 | _SWIZZLE_CODES[operand.span] << 30)
    return ptx(builder, "mov.b64 $0, {$1, $2};", low, high, outputs=["i64"], pure=True)[0]


@emit_operation.register(ops.GroupMultiply, Nvidia)
def _group_multiply(multiply: ops.GroupMultiply, _: Nvidia, statement: Statement, function: Function) -> None:
    if not multiply.asynchronous:
        raise GraphError("the pipeline stops short of code generation: add_prefetch has not run")
    links, count = statement.links, len(multiply.slots)
    total = function.registers.node(links["DEST"]).dtype
    a, b = (function.graph.coordinates.node(tag, LDS).dtype for tag in (links["LHS"], links["RHS"]))
    options = [
        not multiply.clears,
        *[1, 1] * a.is_float,
        *[multiply.lhs.slab > 0, multiply.rhs.slab > 0] * (a.bits > 8),
    ]
    text = (
        f"wgmma.mma_async.sync.aligned.m64n{multiply.width}k{256 // a.bits}.{_TYPES[total]}.{_TYPES[a]}.{_TYPES[b]} "
        f"{operands(0, count)}, ${count}, ${count + 1}, {', '.join(str(int(each)) for each in options)};"
    )
    lhs = _descriptor(function, links["LHS"], multiply.buffer, multiply.lhs)
    rhs = _descriptor(function, links["RHS"], multiply.buffer, multiply.rhs)
    if multiply.clears:
        sums = ptx(function.builder, text, lhs, rhs, outputs=[element_type(total)] * count)
    else:
        sums = ptx(function.builder, text, lhs, rhs, updated=_values(function, links["DEST"], multiply.slots))
    _write(function, links["DEST"], multiply.dest, sums)


@emit_operation.register(ops.BeginMultiplies, Nvidia)
def _begin(_: ops.BeginMultiplies, __: Nvidia, ___: Statement, function: Function) -> None:
    function.extensions[ops.BeginMultiplies] = True
    ptx(function.builder, "wgmma.fence.sync.aligned;")


@emit_operation.register(ops.AwaitMultiplies, Nvidia)
def _await(wait: ops.AwaitMultiplies, _: Nvidia, statement: Statement, function: Function) -> None:
    """The sums pass through it, so that nothing that reads them can move ahead of it."""
    tile, ends_a_batch = statement.links["DEST"], function.extensions.pop(ops.BeginMultiplies, False)
    text = "wgmma.commit_group.sync.aligned; " * ends_a_batch + f"wgmma.wait_group.sync.aligned {wait.pending};"
    _write(function, tile, 0, ptx(function.builder, text, updated=_values(function, tile, range(wait.slots))))


@emit_operation.register(ops.WaveMultiply, Nvidia)
def _wave_multiply(multiply: ops.WaveMultiply, _: Nvidia, statement: Statement, function: Function) -> None:
    builder, registers, links = function.builder, function.registers, statement.links
    upper, lower, rhs = (
        scalars(builder, registers.words(tile, range(first, first + 4)))
        for tile, first in zip((links["LHS"], links["LHS"], links["RHS"]), (*multiply.lhs, multiply.rhs), strict=True)
    )
    name, total = _TYPES[registers.node(links["LHS"]).dtype], operands(0, 4)
    text = (
        f"mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32 {total}, {operands(4, 4)}, {operands(8, 2)}, {total};"
    )
    sums = _values(function, links["DEST"], range(multiply.dest, multiply.dest + 4))
    sums = ptx(builder, text, upper[0], lower[0], upper[1], lower[1], *rhs, updated=sums)
    _write(function, links["DEST"], multiply.dest, sums)
