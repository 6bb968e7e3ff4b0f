"""Cuts a kernel with no product into one tile for each workgroup: a run of vectors along the output's fastest axis.

store(f(x))        ->   store(f(load(x, tile)), tile)
store(f(sum(x)))   ->   total = 0
                        for k: total += load(x, tile, k)
                        store(f(reduce(total)), tile)
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import TYPE_CHECKING

from rrfunc.analysis.tensors import LOADS, TensorView, output_view, views
from rrfunc.dispatch import deferred
from rrfunc.ir.chains import Chain, prune
from rrfunc.ir.dimensions import Storage
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, DataFlowTag, ceil_divide
from rrfunc.ir.graph import KernelGraph, Statement, statement
from rrfunc.ir.layouts import TileLayout, digit
from rrfunc.ir.operations import MERGES, Assign
from rrfunc.ir.simplify import simplify
from rrfunc.ir.tiles import InBatches, Path, ReduceTile
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.passes.tile.elementwise import Position, TileWork, add_tile, is_straight, split_off_scalars
from rrfunc.passes.tile.grid import MOST_TILES, Grid
from rrfunc.passes.tile.reduction_loop import ReductionLoop
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.code_size import ElementWork

if TYPE_CHECKING:
    from rrfunc.analysis.reductions import Reduction

reduction_of = deferred("rrfunc.analysis.reductions", "reduction_of")
_SECTOR_BITS = 256


@declare_pass(
    needs=("complete_schedule", "lower_tiles"),
    reorders_sums=True,
    idempotent=True,
    leaves=Property("a grid of workgroups", lambda graph: bool(graph.workgroup_size)),
)
def lower_linear(graph: KernelGraph) -> KernelGraph:
    if graph.workgroup_size:
        return graph
    schedule, output, editor, found = graph.schedule, output_view(graph), Editor(graph), reduction_of(graph)
    assert schedule.vector and schedule.waves
    vector, waves, turns = schedule.vector, prod(schedule.waves), schedule.unroll or 1
    lanes = waves * graph.target.wave_size
    if found:
        layouts = _reducing_layouts(graph, found, lanes)
    else:
        layouts = [TileLayout.of(digit("slot", vector, turns) + digit("workitem", 1, lanes), digit("slot", 1, vector))]
    layout, counts = layouts[0], list(output.sizes or (ONE,))
    fast = len(counts) + (output.fast_axis or -1)
    counts[fast] = simplify(ceil_divide(counts[fast], vector))
    inner = _innermost_axis(graph, output, fast, vector)
    order = sorted(range(len(counts)), key=lambda axis: (axis == inner, axis == fast))
    # Unless the output is large it has under 2**31 elements, so a vector's number fits in 32 bits.
    most = MOST_TILES if output.user.large and not output.is_scratch else min((1 << 31) // layout.shape[0], MOST_TILES)
    grid = Grid(editor, ceil_divide(reduce(mul, counts), layout.shape[0]), waves, graph.target.wave_size, most)

    def position(chain: Chain, axes: Sequence[int]) -> Sequence[Sequence[int]]:
        number = chain.number(grid.flat, axes[0])
        digits = chain.digits(number, *(counts[axis] for axis in order[1:])) if order[1:] else [number]
        return [[digits[order.index(axis)], *[axes[1]] * (axis == fast)] for axis in range(len(counts))]

    scalars, rest = split_off_scalars(graph)
    path = Path(not str(schedule.store).endswith("Global"))
    lowering, body = TileWork(editor, layout, position, path), list[Statement]()
    lowering.scratch_vector = vector
    if found:
        rest = found.after(rest)
        body, lowering.tiles[found.result] = _reduced(editor, found, layout, layouts[1], position, path)
    work, room = ElementWork.of(graph, rest), wave_registers(graph.target, waves)
    finishing = lowering.lower(rest)
    if is_straight(graph, rest):
        finishing = (statement(InBatches((0,), layout.slots, work.elements_at_once(room)), *finishing),)
    return work.noting_spills(prune(grid.finish(scalars, [*body, *finishing])), room, layout.slots)


def _innermost_axis(graph: KernelGraph, output: TensorView, fast: int, vector: int) -> int:
    """The axis along which neighbouring lanes lie. If each writes whole sectors, they may as well follow the loads."""
    axes = {view.fast_axis for view in views(graph, LOADS) if view.axes[view.fast_axis or -1].block == 1}
    follows = vector * output.user.bits >= _SECTOR_BITS and graph.schedule.unroll and len(axes) == 1
    return len(output.axes) + axis if follows and (axis := axes.pop()) is not None else fast


def _reducing_layouts(graph: KernelGraph, found: "Reduction", lanes: int) -> list[TileLayout]:
    """That of the results, and that of what the loop loads, whose last axis is the one to be merged."""
    assert graph.schedule.tile
    vectors, vector, depth = graph.schedule.tile
    sharing = lanes // vectors
    slots, run = depth // sharing, min(found.run, depth // sharing)
    # Neighbouring lanes take whichever axis is contiguous in memory.
    rows = digit("workitem", sharing if found.is_contiguous else 1, vectors)
    group = digit("workitem", 1 if found.is_contiguous else vectors, sharing)
    along = digit("slot", vector * run, slots // run) + group + digit("slot", 1, run)
    return [TileLayout.of(rows, digit("slot", 1, vector)), TileLayout.of(rows, digit("slot", run, vector), along)]


def _reduced(
    editor: Editor, found: "Reduction", finished: TileLayout, layout: TileLayout, position: Position, path: Path
) -> tuple[list[Statement], int]:
    """The loop and what merges its lanes' totals, and the tile that this gives."""
    loop, merge = ReductionLoop(editor, found.operation.size, layout.shape[-1]), found.operation.merge

    def deeper(chain: Chain, axes: Sequence[int]) -> Sequence[Sequence[int]]:
        kept = list(position(chain, axes))
        kept = [[chain.zero(axes[0])]] * (found.operation.rank - 1 - len(kept)) + kept
        return [[loop.tile, axes[2]], *kept[1 - found.operation.rank :]]

    work, dtype = TileWork(editor, layout, deeper, path, loop.at), editor.node(found.result, Storage).dtype
    loop.body += work.lower(found.work)
    source = found.statement.links["TILE"]
    values = work.tiles.get(source) or loop.assign(DataFlowTag(source, dtype), layout)
    if merge != "add" or not found.keeps_zeros:
        values = loop.without_overhang(values, merge)
    total = loop.carry(dtype, layout, merge)
    merged = MERGES[merge](DataFlowTag(total, dtype), DataFlowTag(values, dtype))
    loop.body.append(statement(Assign(merged, 0, layout.slots), DEST=total))
    result = add_tile(editor, total, finished)
    mending, finished_tile = loop.result(result)
    return [*loop.statements(), statement(ReduceTile(merge), TILE=total, DEST=result), *mending], finished_tile
