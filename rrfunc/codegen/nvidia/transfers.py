"""TMA's transfers, and the barriers of a ring."""

from attrs import evolve

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import Function, emit_operation
from rrfunc.codegen.nvidia.kernel import LANE, WORKITEM, cluster_size, elected, passed, tensor_map
from rrfunc.codegen.nvidia.ptx import operands, ptx
from rrfunc.codegen.nvidia.waves import order_lanes
from rrfunc.errors import GraphError
from rrfunc.ir import hopper as ops
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.expressions import ZERO, Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.simplify import simplify
from rrfunc.targets import Nvidia

_FULL, _FREE = 0, 8
"""Where each of a stage's barriers is."""


def lds_address(function: Function, tag: int, buffer: Expr, offset: Expr) -> Value:
    """In the shared window, as PTX's instructions take it."""
    builder, lds = function.builder, function.graph.coordinates.node(tag, LDS)
    arena = function.once(LDS, lambda: builder.emit(f"ptrtoint ptr addrspace(3) {function.lds} to i32", "i32"))
    return builder.binary("add", arena, function.index(simplify(offset + buffer * lds.size + (lds.offset or 0))))


def _barrier(function: Function, statement: Statement, buffer: Expr, which: int) -> Value:
    return lds_address(function, statement.links["BARRIER"], buffer, ZERO + which)


def _wait(function: Function, barrier: Value, parity: Expr) -> None:
    """Until the phase of this parity is over. A new barrier is in an even one."""
    text = "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1; @!over bra again; }"
    ptx(function.builder, text, barrier, function.index(parity))


@emit_operation.register(ops.OpenRing, Nvidia)
def _open(_: ops.OpenRing, target: Nvidia, statement: Statement, function: Function) -> None:
    graph, builder = function.graph, function.builder
    readers = graph.workgroup_size // target.wave_size * cluster_size(function)
    stages = graph.coordinates.node(statement.links["BARRIER"], LDS).buffers
    own = builder.binary("mul", WORKITEM, integer(ops.RING_BYTES))
    place = builder.binary("add", _barrier(function, statement, ZERO, 0), own)
    text = " ".join(f"@$0 mbarrier.init.shared::cta.b64 [$1 + {at}], {n};" for at, n in ((_FULL, 1), (_FREE, readers)))
    ptx(builder, text, builder.compare("icmp ult", WORKITEM, integer(stages)), place)


@emit_operation.register(ops.ClaimStage, Nvidia)
def _claim(claim: ops.ClaimStage, _: Nvidia, statement: Statement, function: Function) -> None:
    _wait(function, _barrier(function, statement, claim.buffer, _FREE), claim.phase ^ 1)
    if claim.size:
        full = _barrier(function, statement, claim.buffer, _FULL)
        ptx(function.builder, f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {claim.size};", full)


@emit_operation.register(ops.AwaitStage, Nvidia)
def _await(wait: ops.AwaitStage, _: Nvidia, statement: Statement, function: Function) -> None:
    _wait(function, _barrier(function, statement, wait.buffer, _FULL), wait.phase)


@emit_operation.register(ops.ReleaseStage, Nvidia)
def _release(release: ops.ReleaseStage, target: Nvidia, statement: Statement, function: Function) -> None:
    """Lane i tells workgroup i of the cluster."""
    builder, free = function.builder, _barrier(function, statement, release.buffer, _FREE)
    tells = builder.compare("icmp ult", LANE, integer(cluster_size(function)))
    order_lanes(target, function)
    if cluster_size(function) == 1:
        ptx(builder, "@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", tells, free)
    else:
        arrive = "@$0 mapa.shared::cluster.u32 far, $1, $2; @$0 mbarrier.arrive.shared::cluster.b64 _, [far];"
        ptx(builder, f"{{ .reg .b32 far; {arrive} }}", tells, free, LANE)


def _box(transfer: ops.BulkTransfer, statement: Statement, function: Function) -> list[Value]:
    """Its place in LDS, the tensor's map, and its origin."""
    tensor = transfer.tensor
    sizes, strides = (tuple(passed(function, expr) for expr in each) for each in (tensor.sizes, tensor.strides))
    held = tensor_map(function, evolve(tensor, sizes=sizes, strides=strides))
    place = lds_address(function, statement.links["LDS"], transfer.buffer, transfer.offset)
    return [place, held, *map(function.index, transfer.origin)]


@emit_operation.register(ops.BulkLoad, Nvidia)
def _load(load: ops.BulkLoad, _: Nvidia, statement: Statement, function: Function) -> None:
    if "BARRIER" not in statement.links:
        raise GraphError("the pipeline stops short of code generation: add_prefetch has not run")
    rank, everyone = len(load.origin), (1 << cluster_size(function)) - 1
    name = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    places = f"[$1], [$2, {operands(3, rank)}], [$0]"
    if load.shared:
        name, places = f"{name}.multicast::cluster", f"{places}, {everyone}"
    text = f"{name} {places};"
    if load.passing:
        policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        text = f"{{ {policy} {name}.L2::cache_hint {places}, policy; }}"
    ptx(function.builder, text, _barrier(function, statement, load.buffer, _FULL), *_box(load, statement, function))


@emit_operation.register(ops.BulkStore, Nvidia)
def _store(store: ops.BulkStore, target: Nvidia, statement: Statement, function: Function) -> None:
    builder, rank, box = function.builder, len(store.origin), _box(store, statement, function)
    ptx(builder, "fence.proxy.async.shared::cta;")
    order_lanes(target, function)
    copy = f"@$0 cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [$2, {operands(3, rank)}], [$1];"
    ptx(builder, f"{copy} cp.async.bulk.commit_group;", elected(function), *box)


@emit_operation.register(ops.AwaitStores, Nvidia)
def _await_stores(wait: ops.AwaitStores, target: Nvidia, _: Statement, function: Function) -> None:
    ptx(function.builder, f"cp.async.bulk.wait_group.read {wait.pending};")
    order_lanes(target, function)
