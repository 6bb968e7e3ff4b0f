"""Makes a pipeline of each main loop, whatever else its body holds: what depends on no carried value is fetched early.

    for i: fetch(i); use(i)   ->   fetch(0); for i: fetch(i + 1); use(i)

Where the waves make the copies, each iteration fetches for later ones, and `add_barriers` counts the waits. Where TMA
makes them, a producer wave runs ahead of the others, and they hand the stages over through barriers in LDS.
"""

from rrfunc.analysis.loops import Loop, is_main_loop
from rrfunc.dispatch import deferred
from rrfunc.errors import ScheduleError
from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import KernelGraph, Program, Statement, walk
from rrfunc.ir.operations import Accumulate, Assign, EngineLoad
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.passes.lane.prefetching import Prefetcher

_with_producer = deferred("rrfunc.passes.lane.producer", "with_producer")


def _has_producer(graph: KernelGraph) -> bool:
    return all("BARRIER" in graph.mapper[tag] for tag in graph.control.tags_of(EngineLoad))


@declare_pass(
    needs=("split_accesses",),
    precedes=("add_prefetch", "interleave", "unroll_loops", "narrow_edges", "allocate_lds"),
    reorders_sums=True,
    leaves=Property("a ring of stages for each load by TMA", _has_producer),
    left_out={"prefetch": False, "prefetch_scale": False, "stages": 1},
)
def add_prefetch(graph: KernelGraph) -> KernelGraph:
    loops = {each.tag: Loop(graph, each) for each in walk(graph.program) if each.body and is_main_loop(each)}
    if not loops or not (graph.schedule.prefetch or (graph.schedule.stages or 1) > 1):
        return graph
    editor = Editor(graph)
    for loop in loops.values():
        _check_staging(loop)
    by_tma = {tag: loop for tag, loop in loops.items() if any(editor.node(t, LDS).asynchronous for t in loop.staged)}

    def pipelined(block: Program) -> Program:
        result: list[Statement] = []
        for each in block:
            if each.tag in loops and each.tag not in by_tma:
                clearing: list[Statement] = []
                while result and _clears(editor, result[-1], loops[each.tag]):
                    clearing.insert(0, result.pop())
                result += Prefetcher(editor, loops[each.tag]).run(clearing)
            else:
                result.append(
                    each._replace(body=pipelined(each.body), orelse=pipelined(each.orelse)) if each.body else each
                )
        return tuple(result)

    program = pipelined(graph.program)
    return editor.finish(_with_producer(editor, program, by_tma) if by_tma else program)


def _check_staging(loop: Loop) -> None:
    """A tile in LDS gets a buffer for each stage, so all that touches it must be able to follow those."""
    for place, (each, (reads, writes)) in enumerate(zip(loop.block, loop.effects, strict=True)):
        if place not in loop.fetches and any(tag in loop.staged for tag, _ in reads + writes):
            inner = [
                it for it in walk([each]) if any(tag in loop.staged for places in effects(it) for tag, _ in places)
            ]
            if not all(isinstance(it.operation, Accumulate) for it in inner):
                raise ScheduleError(
                    f"the loop cannot prefetch: {type(inner[0].operation).__name__} {inner[0].tag} moves a staged "
                    "tile, and depends on what the loop computes; use prefetch=False and stages=1"
                )


def _clears(editor: Editor, each: Statement, loop: Loop) -> bool:
    """Whether it gives a carried tile a constant start."""
    if not isinstance(each.operation, Assign) or effects(each).reads:
        return False
    return (
        isinstance(editor.nodes[tag := each.links["DEST"]], ThreadTile) and tag in loop.exposed and tag in loop.writers
    )
