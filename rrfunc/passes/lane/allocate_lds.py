"""Places the LDS buffers in one arena.

a and b in the loop, d after it   ->   a at 0, b after a, d at 0
"""

from itertools import count

from attrs import evolve

from rrfunc.errors import ScheduleError
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import KernelGraph, Program
from rrfunc.ir.operations import DoWhileOp, ForLoopOp, LoadLDSTile
from rrfunc.passes.declaration import Property, declare_pass


def _is_allocated(graph: KernelGraph) -> bool:
    used = {tag for links in graph.mapper.values() for tag in links.values()}.intersection(
        graph.coordinates.tags_of(LDS)
    )
    return all(graph.coordinates.node(tag, LDS).offset is not None for tag in used)


@declare_pass(
    needs=("lower_lanes",),
    precedes=("add_barriers",),
    idempotent=True,
    leaves=Property("a place for every buffer in LDS", _is_allocated),
)
def allocate_lds(graph: KernelGraph) -> KernelGraph:
    """Buffers that are never in use at once share their space. Each takes the lowest place that is free."""
    lifetimes = _lifetimes(graph.program)
    lasting = [tag for tag in graph.coordinates.tags_of(LDS) if graph.coordinates.node(tag, LDS).asynchronous]
    if not lifetimes and not lasting:
        return graph
    editor = Editor(graph)
    lifetimes = dict.fromkeys(lasting, (0, 1 << 62)) | {tag: lifetimes[tag] for tag in lifetimes if tag not in lasting}
    taken: list[tuple[int, int, int]] = []
    for tag, (birth, death) in lifetimes.items():
        lds, offset = editor.node(tag, LDS), 0
        size = lds.size * lds.buffers
        for start, end, other in sorted(taken):
            if birth <= lifetimes[other][1] and lifetimes[other][0] <= death and start < offset + size:
                offset = max(offset, end + -end % (1024 if lds.asynchronous else 1))
        taken.append((offset, offset + size, tag))
        editor.nodes[tag] = evolve(lds, offset=offset)
    needed = max(end for _, end, _ in taken)
    if needed > graph.target.lds_bytes:
        raise ScheduleError(
            f"the kernel needs {needed} bytes of LDS and {graph.target} has {graph.target.lds_bytes}; "
            "shrink the tile or use fewer stages"
        )
    return editor.finish()


def _lifetimes(program: Program) -> dict[int, tuple[int, int]]:
    uses: dict[int, list[tuple[int, bool]]] = {}
    loops, clock = [], count()

    def visit(block: Program) -> None:
        for each in block:
            now = next(clock)
            if each.body or each.orelse:
                visit(each.body + each.orelse)
                if isinstance(each.operation, ForLoopOp | DoWhileOp):
                    loops.append((now, next(clock)))
            elif "LDS" in each.links:
                uses.setdefault(each.links["LDS"], []).append((now, isinstance(each.operation, LoadLDSTile)))

    visit(program)
    lifetimes = {}
    for tag, times in uses.items():
        birth, death = times[0][0], times[-1][0]
        for start, end in loops:
            inside = [is_read for time, is_read in times if start < time < end]
            # What one iteration leaves for another must last for the whole loop.
            if inside and (len(inside) < len(times) or inside[0]):
                birth, death = min(birth, start), max(death, end)
        lifetimes[tag] = birth, death
    return lifetimes
