"""The module's entry points, the roles of their waves, and the numbers that the hardware gives each lane."""

from math import prod

from attrs import Factory, define

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import Function, emit_operation, hardware_index, module_text
from rrfunc.codegen.memory import SCOPES
from rrfunc.codegen.nvidia.ptx import ptx
from rrfunc.ir.dimensions import Lane, Wavefront, Workgroup, Workitem
from rrfunc.ir.expressions import ZERO, AtLaunch, Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.hopper import Launch, Producer
from rrfunc.ir.hopper_layouts import TensorMap
from rrfunc.targets import Nvidia
from rrfunc.targets.nvidia import WARPGROUP

WORKITEM, LANE, WAVE = (Value(name, "i32") for name in ("%workitem", "%lane", "%wave"))
_PRODUCER_REGISTERS = 40
_ALL_REGISTERS = ' "nvvm.minctasm"="1"'


@define
class Entries:
    """What the rules have found that the module's header must say."""

    workgroup_size: int
    tensor_maps: list[TensorMap] = Factory(list)
    launches: list[tuple[Launch, list[str]]] = Factory(list)


def entries_of(function: Function) -> Entries:
    found: Entries = function.extensions.setdefault(Entries, Entries(function.graph.workgroup_size))
    return found


def cluster_size(function: Function) -> int:
    return prod(function.graph.schedule.cluster or ())


def passed(function: Function, expr: Expr) -> Expr:
    """Make the host compute it as an argument, where the driver can find it."""
    function.index(AtLaunch(expr))
    return AtLaunch(expr)


def _entry(function: Function, symbol: str, size: int, attributes: str, lines: list[str]) -> str:
    maps = [
        f'ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %map{number}'
        for number in range(len(entries_of(function).tensor_maps))
    ]
    arguments = ", ".join([*(str(value) for _, value in function.arguments.values()), *maps])
    body = "\n".join(lines)
    header = [
        f"{WORKITEM.name} = call range(i32 0, {size}) i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        f"{LANE.name} = and {WORKITEM}, 31",
        f"%own = lshr {WORKITEM}, 5",
    ]
    if symbol == function.symbol:
        prefetch = 'call void asm sideeffect "prefetch.tensormap [$0];", "l"(ptr %map{})'
        header += map(prefetch.format, range(len(maps)))
    if entries_of(function).launches:  # The next launch may be made ready meanwhile, and waits here for this one.
        header.append(
            'call void asm sideeffect "griddepcontrol.launch_dependents; griddepcontrol.wait;", "~{memory}"()'
        )
    if WAVE.name in body:  # The shuffle tells the assembler that a wave's lanes agree on it.
        header.append(f"{WAVE.name} = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %own, i32 0, i32 31)")
    return (
        f'define ptx_kernel void @{symbol}({arguments}) nounwind "nvvm.maxntid"="{size}"{attributes} {{\nentry:\n'
        + "".join(f"  {line}\n" for line in header)
        + f"{body}\n  ret void\n}}\n"
    )


@module_text.register(Nvidia)
def _module(_: Nvidia, function: Function) -> str:
    entries, size = entries_of(function), function.graph.workgroup_size
    attributes = _ALL_REGISTERS * (entries.workgroup_size > size)
    if attributes and cluster_size(function) > 1:
        attributes += f' "nvvm.cluster_dim"="{cluster_size(function)},1,1"'
    texts = [_entry(function, function.symbol, entries.workgroup_size, attributes, function.builder.lines)]
    launches: list[tuple[str, Expr, int]] = [(function.symbol, ZERO, entries.workgroup_size)]
    for number, (launch, lines) in enumerate(entries.launches):
        symbol = f"{function.symbol}_{number}"
        texts.append(_entry(function, symbol, size, _ALL_REGISTERS * launch.later, lines))
        launches.insert(len(launches) if launch.later else -1, (symbol, AtLaunch(launch.workgroups), size))
    function.manifest_fields |= {
        "workgroup_size": entries.workgroup_size,
        "tensor_maps": tuple(entries.tensor_maps),
        "launches": tuple(launches) if entries.launches else (),
    }
    return (
        'target triple = "nvptx64-nvidia-cuda"\n@lds = external addrspace(3) global [0 x i8], align 1024\n'
        + "".join(texts)
        + SCOPES
    )


hardware_index.register(Workitem, Nvidia)(lambda *_: WORKITEM)
hardware_index.register(Lane, Nvidia)(lambda *_: LANE)
hardware_index.register(Wavefront, Nvidia)(lambda *_: WAVE)


@hardware_index.register(Workgroup, Nvidia)
def _workgroup(axis: Workgroup, _: Nvidia, function: Function) -> Value:
    return function.builder.call(f"llvm.nvvm.read.ptx.sreg.ctaid.{'xyz'[axis.dim]}", "i32", 1)


@emit_operation.register(Launch, Nvidia)
def _launch(launch: Launch, target: Nvidia, statement: Statement, function: Function) -> None:
    builder, index, registers = function.builder, function.index, function.registers
    outer = builder.lines, builder.block, index.known, registers.tiles, function.coordinates
    builder.lines, builder.block, index.known, registers.tiles = [], "entry", {}, {}
    passed(function, launch.workgroups)
    function.coordinates = {statement.links["COORDINATE"]: _workgroup(Workgroup(launch.workgroups), target, function)}
    function.emit(statement.body)
    entries_of(function).launches.append((launch, builder.lines))
    builder.lines, builder.block, index.known, registers.tiles, function.coordinates = outer


@emit_operation.register(Producer, Nvidia)
def _producer(_: Producer, target: Nvidia, statement: Statement, function: Function) -> None:
    """One lane is enough. With several warpgroups, the producer is one too, so that it can give up its registers."""
    builder, waves = function.builder, function.graph.workgroup_size // target.wave_size
    groups = -(-waves // WARPGROUP)
    entries_of(function).workgroup_size += target.wave_size * (WARPGROUP if groups > 1 else 1)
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
