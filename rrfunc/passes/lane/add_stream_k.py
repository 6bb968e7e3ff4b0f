"""Shares the K loops of all tiles evenly among a fixed number of workgroups."""

from collections.abc import Callable, Sequence

from rrfunc.errors import ScheduleError
from rrfunc.ir.chains import variable
from rrfunc.ir.dimensions import ForLoop, MacroTileNumber, Workgroup
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, ZERO, Conditional, Expr, Maximum, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, walk
from rrfunc.ir.indexing import coordinate_of
from rrfunc.ir.operations import ForLoopOp
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.partial_sums import PartialSums
from rrfunc.passes.tile.grid import FLAT, MOST_TILES, is_k_loop, set_coordinates, tile_setter


@declare_pass(needs=("lower_tiles",), precedes=("add_stream_k", "remap_xcc", "mask_edges"), reorders_sums=True)
def add_stream_k(graph: KernelGraph) -> KernelGraph:
    """Number all (tile, K trip) pairs, and give each workgroup a run of them, which it takes a tile at a time.

    The two-tile modes share only the last round or two of tiles in this way, and deal out the rest whole.
    """
    mode, workers = graph.schedule.stream_k, graph.schedule.workgroups
    if mode is None or workers is None:
        return graph
    loops, setter = [each for each in walk(graph.program) if is_k_loop(each)], tile_setter(graph, FLAT)
    if len(loops) != 1 or setter is None:
        raise ScheduleError(f"stream_k needs a kernel with exactly one product, and this one has {len(loops)}")
    editor, (loop,), flat = Editor(graph), loops, setter.links["COORDINATE"]
    assert isinstance(loop.operation, ForLoopOp)
    editor.remove(graph.coordinates.tags_of(Workgroup))
    tiles, trips = editor.node(flat, MacroTileNumber).size, simplify(Maximum(loop.operation.stop, ONE))
    whole_rounds = ZERO if mode == "standard" else simplify(Maximum(tiles // workers - 1, ZERO))
    shared_tiles = simplify(Maximum(tiles - whole_rounds * workers, ZERO))
    items = simplify(Minimum(shared_tiles * trips, literal(MOST_TILES)))
    share = simplify(Maximum(ceil_divide(items, workers), ONE))

    settings: list[tuple[int, Expr]] = []

    def let(value: Expr, most: Expr | int = MOST_TILES) -> Expr:
        settings.append((variable(editor, ONE + most), value))
        return editor.coordinate(settings[-1][0])

    worker = let(editor.coordinate(editor.add(Workgroup(literal(workers)))), workers - 1)
    begin, end = let(Minimum(worker * share, items)), let(Minimum((worker + 1) * share, items))
    first_tile = let(begin // trips)
    segments = let(Conditional(begin < end, ceil_divide(end, trips) - first_tile, ZERO))
    outer, settings = settings, []

    counter = editor.add(ForLoop(literal(2 * MOST_TILES)))
    turn: Expr = editor.coordinate(counter)
    if mode == "two_tile_dp_first":
        is_shared, segment, whole_round = whole_rounds <= turn, turn - whole_rounds, turn
    else:
        is_shared, segment, whole_round = (
            turn < (segments if mode == "two_tile" else 2 * MOST_TILES),
            turn,
            turn - segments,
        )
    settings.append((flat, Conditional(is_shared, first_tile + segment, shared_tiles + whole_round * workers + worker)))
    start = let(Conditional(is_shared, editor.coordinate(flat) * trips, ZERO))
    k_begin = let(Conditional(is_shared, Maximum(begin - start, ZERO), ZERO), trips)
    k_count = let(Conditional(is_shared, Minimum(end - start, trips), trips) - k_begin, trips)
    first_worker = let(start // share, workers - 1)
    parts = let(Conditional(is_shared, (start + trips - 1) // share - first_worker + 1, ONE), workers)

    # A workgroup has two places for partial sums: one for the first tile of its run and one for the last.
    sums = PartialSums(editor, loop, parts, first_worker, lambda w: w * 2 + Conditional(w * share < start, ONE, ZERO))
    editor.nodes[loop.links["COORDINATE"]] = ForLoop(trips)
    old_trip = graph.coordinates.node(loop.links["COORDINATE"], ForLoop)
    shifted = Reindexer(
        values={
            coordinate_of(loop.links["COORDINATE"], old_trip): k_begin + editor.coordinate(loop.links["COORDINATE"])
        }
    )
    part_of_loop = loop.with_fields(stop=k_count)._replace(body=shifted(loop.body))
    body = _around_loop(setter.body, lambda rest: [part_of_loop, *sums.combined(worker, rest)])
    work = statement(ForLoopOp(simplify(segments + whole_rounds)), *set_coordinates(settings, body), COORDINATE=counter)
    fits = Assumption(
        simplify(shared_tiles * trips <= MOST_TILES), f"Stream-K shares at most {MOST_TILES} trips of the K loop"
    )
    return editor.finish(
        (*graph.program[:-1], *set_coordinates(outer, [work])),
        grid=(literal(workers),),
        parameters=graph.parameters + sums.parameters,
        assumptions=(*graph.assumptions, fits),
    )


def _around_loop(block: Program, replace: Callable[[Program], Sequence[Statement]]) -> Program:
    """Replace the K loop and all that follows it by what `replace` makes of the latter."""
    for i, each in enumerate(block):
        if is_k_loop(each):
            return (*block[:i], *replace(block[i + 1 :]))
    return tuple(each._replace(body=_around_loop(each.body, replace)) for each in block)
