"""Loads straight into LDS, sparing registers and instructions.

part = load(tensor); store(lds, part)   ->   copy(tensor, lds)
"""

from rrfunc.errors import ScheduleError
from rrfunc.ir.dimensions import User
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import KernelGraph, Statement, walk
from rrfunc.ir.operations import LoadGlobal, LoadTileDirect2LDS, StoreLDSTile
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.main_loops import rewrite_main_loops
from rrfunc.schedule.left_out import without_direct_loads


@declare_pass(
    needs=("split_accesses",),
    precedes=("add_prefetch", "interleave", "narrow_edges"),
    idempotent=True,
    left_out=without_direct_loads,
)
def add_direct_to_lds(graph: KernelGraph) -> KernelGraph:
    """For operands whose path is BufferToLDS."""
    editor = Editor(graph)

    def is_direct(each: Statement) -> bool:
        return isinstance(each.operation, StoreLDSTile) and each.operation.direct

    def fused(loop: Statement) -> list[Statement]:
        stores = {
            (each.links["TILE"], each.operation.slots): each
            for each in loop.body
            if is_direct(each) and isinstance(each.operation, StoreLDSTile)
        }
        parts = {tile for tile, _ in stores}
        for each in walk(loop.body) if parts else ():
            is_copy = isinstance(each.operation, LoadGlobal) or is_direct(each)
            if not is_copy and any(tag in parts for places in effects(each) for tag, _ in places):
                raise ScheduleError(
                    f"{type(each.operation).__name__} {each.tag} uses a tile on its way to LDS, and under "
                    "'BufferToLDS' that is never in registers; use 'BufferToLDSViaVGPR'"
                )
        body = []
        for each in loop.body:
            if isinstance(each.operation, LoadGlobal) and each.links["TILE"] in parts:
                body.append(_fuse(editor, each, stores.get((each.links["TILE"], each.operation.slots))))
            elif not is_direct(each):
                body.append(each)
        editor.remove(parts)
        return [loop._replace(body=tuple(body))]

    return rewrite_main_loops(editor, fused)


def _fuse(editor: Editor, load: Statement, store: Statement | None) -> Statement:
    assert isinstance(load.operation, LoadGlobal)
    user = editor.node(load.links["USER"], User)
    if store is None or not load.operation.buffered:
        label = next(each.label for each in editor.graph.parameters if each.name == user.parameter)
        raise ScheduleError(
            f"for {label}, 'BufferToLDS' needs a tensor under 2 GiB with a contiguous axis and rows aligned to "
            f"{max(editor.graph.target.direct_to_lds_bytes)} bytes; give the Tensor an `align`, or use "
            "'BufferToLDSViaVGPR'"
        )
    assert isinstance(store.operation, StoreLDSTile) and user.parameter
    links = load.links.discard("TILE").set("LDS", store.links["LDS"])
    return Statement(LoadTileDirect2LDS(load.operation, store.operation), links)
