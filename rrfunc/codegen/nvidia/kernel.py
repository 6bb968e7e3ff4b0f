"""The module's entry points, the roles of their waves, and the numbers that the hardware gives each lane."""

from collections.abc import Sequence
from math import prod

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import Function, emit_operation, hardware_index, module_text
from rrfunc.codegen.memory import SCOPES
from rrfunc.codegen.nvidia.ptx import ptx
from rrfunc.errors import LimitError
from rrfunc.ir.dimensions import Lane, Wavefront, Workgroup, Workitem
from rrfunc.ir.expressions import AtLaunch, Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.hopper import Producer
from rrfunc.ir.hopper_layouts import TensorMap
from rrfunc.targets import Nvidia
from rrfunc.targets.nvidia import WARPGROUP

WORKITEM, LANE, WAVE = (Value(name, "i32") for name in ("%workitem", "%lane", "%wave"))
_PRODUCER_REGISTERS = 40
_ALL_REGISTERS = ' "nvvm.minctasm"="1"'
_MAP_BYTES, _MAP_ALIGNMENT, _PARAMETER_BYTES = 128, 64, 4352
"""The last is the most that an entry point takes in PTX 8.0."""
_AFTER_EARLIER_LAUNCHES = (
    'call void asm sideeffect "griddepcontrol.launch_dependents; griddepcontrol.wait;", "~{memory}"()'
)
"""The next launch may be made ready meanwhile. Every thread waits before it touches memory, the producer too.

A wait covers only the launch just before. That one cannot end until its own wait has, so all the earlier are covered.
"""


def cluster_size(function: Function) -> int:
    return prod(function.graph.schedule.cluster or ())


def passed(function: Function, expr: Expr) -> Expr:
    """Make the host compute it as an argument, where the driver can find it."""
    function.index(AtLaunch(expr))
    return AtLaunch(expr)


def tensor_map(function: Function, tensor: TensorMap) -> Value:
    """The argument that holds it."""
    maps = function.shared.tensor_maps
    if tensor not in maps:
        maps.append(tensor)
    function.extensions.setdefault(TensorMap, set()).add(number := maps.index(tensor))
    return Value(f"%map{number}", "ptr")


def _entry(function: Function, is_alone: bool) -> str:
    size, has_producer = function.launched_size, function.launched_size > function.graph.workgroup_size
    attributes = _ALL_REGISTERS * (has_producer or function.place > function.shared.main)
    if has_producer and cluster_size(function) > 1:
        attributes += f' "nvvm.cluster_dim"="{cluster_size(function)},1,1"'
    maps = [
        f'ptr byval([{_MAP_BYTES} x i8]) align {_MAP_ALIGNMENT} "nvvm.grid_constant" %map{number}'
        for number in range(len(function.shared.tensor_maps))
    ]
    arguments = ", ".join([*(str(value) for _, value in function.arguments.values()), *maps])
    body = "\n".join(function.builder.lines)
    prefetch = 'call void asm sideeffect "prefetch.tensormap [$0];", "l"(ptr %map{})'
    header = [
        f"{WORKITEM.name} = call range(i32 0, {size}) i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        f"{LANE.name} = and {WORKITEM}, 31",
        f"%own = lshr {WORKITEM}, 5",
        *map(prefetch.format, sorted(function.extensions.get(TensorMap, ()))),  # The host made these, and no launch.
        *[_AFTER_EARLIER_LAUNCHES] * (not is_alone),
    ]
    if WAVE.name in body:  # The shuffle tells the assembler that a wave's lanes agree on it.
        header.append(f"{WAVE.name} = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %own, i32 0, i32 31)")
    return (
        f"{function.lds} = external addrspace(3) global [0 x i8], align 1024\n"
        f'define ptx_kernel void @{function.symbol}({arguments}) nounwind "nvvm.maxntid"="{size}"{attributes} {{\n'
        + "entry:\n"
        + "".join(f"  {line}\n" for line in header)
        + f"{body}\n  ret void\n}}\n"
    )


@module_text.register(Nvidia)
def _module(_: Nvidia, functions: Sequence[Function]) -> str:
    shared = functions[0].shared
    end = max((each.offset + each.dtype.bits // 8 for each, _ in shared.arguments.values()), default=0)
    if (size := end + -end % _MAP_ALIGNMENT + _MAP_BYTES * len(shared.tensor_maps)) > _PARAMETER_BYTES:
        raise LimitError(
            f"the kernel's arguments and tensor maps take {size} bytes, and the limit is {_PARAMETER_BYTES}; "
            "split the function"
        )
    entries = "".join(_entry(each, len(functions) == 1) for each in functions)
    return f'target triple = "nvptx64-nvidia-cuda"\n{entries}{SCOPES}'


hardware_index.register(Workitem, Nvidia)(lambda *_: WORKITEM)
hardware_index.register(Lane, Nvidia)(lambda *_: LANE)
hardware_index.register(Wavefront, Nvidia)(lambda *_: WAVE)


@hardware_index.register(Workgroup, Nvidia)
def _workgroup(axis: Workgroup, _: Nvidia, function: Function) -> Value:
    return function.builder.call(f"llvm.nvvm.read.ptx.sreg.ctaid.{'xyz'[axis.dim]}", "i32", 1)


@emit_operation.register(Producer, Nvidia)
def _producer(_: Producer, target: Nvidia, statement: Statement, function: Function) -> None:
    """One lane is enough. With several warpgroups, the producer is one too, so that it can give up its registers."""
    builder, waves = function.builder, function.graph.workgroup_size // target.wave_size
    groups = -(-waves // WARPGROUP)
    function.launched_size += target.wave_size * (WARPGROUP if groups > 1 else 1)
    at_launch = target.registers // (groups + 1) // 8 * 8
    registers = (at_launch * (groups + 1) - _PRODUCER_REGISTERS) // groups // 8 * 8
    if cluster_size(function) > 1:
        ptx(builder, "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
    ptx(builder, "fence.proxy.async.shared::cta; bar.sync 0;")
    others, producing, done, consuming = map(builder.fresh, ("others", "producer", "done", "consumers"))
    builder.do(f"br {builder.compare('icmp ult', WAVE, integer(waves))}, label %{consuming}, label %{others}")
    builder.begin(others)
    if groups > 1:
        ptx(builder, f"setmaxnreg.dec.sync.aligned.u32 {_PRODUCER_REGISTERS};")
    leads = builder.binary("and", builder.compare("icmp eq", WAVE, integer(waves)), elected(function))
    builder.do(f"br {leads}, label %{producing}, label %{done}")
    builder.begin(producing)
    known, tiles = function.index.known.copy(), {tile: slots.copy() for tile, slots in function.registers.tiles.items()}
    function.emit(statement.body)
    function.index.known, function.registers.tiles = known, tiles
    builder.do(f"br label %{done}")
    builder.begin(done)
    builder.do("ret void")
    builder.begin(consuming)
    if groups > 1:
        ptx(builder, f"setmaxnreg.inc.sync.aligned.u32 {registers};")


def elected(function: Function) -> Value:
    """True in one lane of the wave, always the same."""
    return ptx(function.builder, "elect.sync _|$0, -1;", outputs=["i1"])[0]
