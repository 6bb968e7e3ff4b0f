"""The header of each entry point, and the numbers that the hardware gives each lane."""

from collections.abc import Sequence

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import (
    Function,
    hardware_index,
    module_text,
    pin_accumulator,
    read_argument,
    start_afresh,
    wave_value,
)
from rrfunc.codegen.llvm import QUICK_ALLOCATION
from rrfunc.codegen.manifest import CODE_OBJECT_VERSION, KernelArgument
from rrfunc.codegen.memory import SCOPES
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import FreeAxis, Lane, ThreadTile, Wavefront, Workgroup, Workitem
from rrfunc.ir.graph import SPILLS
from rrfunc.targets import Amd, Cdna, Target

_ARGUMENTS = "ptr addrspace(4)"
_AGPRS, _MOST_SHARED = 256, 96
_UNUSED_INPUTS = (
    *("dispatch-ptr", "dispatch-id", "queue-ptr", "implicitarg-ptr", "lds-kernel-id", "flat-scratch-init"),
    *("workitem-id-y", "workitem-id-z", "workgroup-id-z", "cluster-id-z"),
)


@module_text.register(Amd)
def _module(target: Amd, functions: Sequence[Function]) -> str:
    entries = "".join(_entry(target, each) for each in functions)
    return f'target triple = "amdgcn-amd-amdhsa"\n{entries}{SCOPES}{CODE_OBJECT_VERSION}'


def _entry(target: Amd, function: Function) -> str:
    graph = function.graph
    unused = _UNUSED_INPUTS + ("workgroup-id-y", "cluster-id-y") * (len(graph.grid) < 2)
    attributes = [f'"amdgpu-no-{name}"' for name in unused]
    attributes.append(f'"amdgpu-flat-work-group-size"="{graph.workgroup_size},{graph.workgroup_size}"')
    if isinstance(target, Cdna):
        attributes.append(f'"amdgpu-agpr-alloc"="{_AGPRS * bool(_tiles_in_agprs(function))}"')
    if SPILLS in graph.facts:
        attributes.append(QUICK_ALLOCATION)
    arguments = ", ".join(str(value) for _, value in function.arguments.values())
    lds = f"{function.lds} = internal addrspace(3) global [{function.lds_bytes} x i8] poison, align 16\n"
    return (
        lds * bool(function.lds_bytes)
        + f"define amdgpu_kernel void @{function.symbol}({arguments}) nounwind {' '.join(attributes)} {{\nentry:\n"
        + "\n".join(function.builder.lines)
        + "\n  ret void\n}\n"
    )


def _tiles_in_agprs(function: Function) -> set[int]:
    """The accumulators, if they are too many to share the 256 ordinary registers and a wave has more."""
    if function.uses.has_lanewise_sums:  # Only matrix instructions can compute in AGPRs.
        return set()
    tiles = {tag: function.graph.coordinates.node(tag, ThreadTile) for tag in function.uses.accumulators}
    results = sum(tile.slots * tile.dtype.bits // 32 for tile in tiles.values() if tile.dtype.bits >= 32)
    return set(tiles) if results > _MOST_SHARED and function.graph.workgroup_size <= 256 else set()


@pin_accumulator.register(Cdna)
def _keep_in_agprs(_: Cdna, tile: int, slots: Sequence[int], function: Function) -> None:
    """Left to itself, LLVM moves them all to ordinary registers at the loop's exit, and spills."""
    kept, registers = _tiles_in_agprs(function), function.registers
    if not kept:
        return
    held, room = registers.slots(tile), 32 * _AGPRS // len(kept) // registers.node(tile).dtype.bits
    for piece in dict.fromkeys(held[slot] for slot in slots if slot < room):
        if piece is not None and held[piece.start : piece.start + piece.length].count(piece) == piece.length:
            value = piece.value
            call = f'call {value.type} asm sideeffect "", "=a,0"({value})'
            registers.write(tile, piece.start, piece.length, function.builder.emit(call, value.element, value.width))


def _workitem(function: Function) -> Value:
    call = f"call range(i32 0, {function.graph.workgroup_size}) i32 @llvm.amdgcn.workitem.id.x()"
    return function.once(Workitem, lambda: function.builder.emit(call, "i32"))


@start_afresh.register(Amd)
def _hide_invariants(_: Amd, arguments_too: bool, function: Function) -> None:
    """LLVM would keep every argument, and all that follows from a lane's number, in registers for the whole loop."""
    builder, workitem = function.builder, _workitem(function)
    hidden = builder.emit(f'call i32 asm sideeffect "", "=v,0"({workitem})', "i32")
    most = integer((1 << (function.graph.workgroup_size - 1).bit_length()) - 1)
    if arguments_too or _ARGUMENTS not in function.index.known:
        block = builder.call("llvm.amdgcn.kernarg.segment.ptr", _ARGUMENTS, 1)
        block = builder.emit(f'call {_ARGUMENTS} asm sideeffect "", "=s,0"({block})', _ARGUMENTS)
    else:
        block = function.index.known[_ARGUMENTS]
    function.index.known = {Workitem: builder.binary("and", hidden, most), _ARGUMENTS: block}


@read_argument.register(Amd)
def _argument(_: Amd, argument: KernelArgument, value: Value, function: Function) -> Value:
    """After a fresh start, those that are needed are loaded again, all in one place so that they share one wait."""
    builder, block = function.builder, function.index.known.get(_ARGUMENTS)
    if block is None or argument.dtype.bits < 32:
        return value
    again = value._replace(name=f"{block.name}.{argument.offset}")
    place = builder.line_of(block)
    if f"{again.name} =" not in builder.lines[place]:
        builder.lines[place] += (
            f"\n  {again.name}.at = getelementptr i8, {block}, i64 {argument.offset}"
            f"\n  {again.name} = load {value.type}, {_ARGUMENTS} {again.name}.at, align 4"
        )
    return again


@hardware_index.register(FreeAxis, Target)
def _unset(axis: FreeAxis, _: Target, __: Function) -> Value:
    raise GraphError(f"{axis} is read where nothing has set it")


@hardware_index.register(Workitem, Amd)
def _workitem_index(_: Workitem, __: Amd, function: Function) -> Value:
    return _workitem(function)


@hardware_index.register(Lane, Amd)
def _lane(_: Lane, target: Amd, function: Function) -> Value:
    return function.builder.binary("and", _workitem(function), integer(target.wave_size - 1))


@hardware_index.register(Wavefront, Amd)
def _wavefront(_: Wavefront, target: Amd, function: Function) -> Value:
    return function.builder.binary("udiv", wave_value(target, _workitem(function), function), integer(target.wave_size))


@hardware_index.register(Workgroup, Amd)
def _workgroup(axis: Workgroup, _: Amd, function: Function) -> Value:
    return function.builder.call(f"llvm.amdgcn.workgroup.id.{'xyz'[axis.dim]}", "i32", 1)
