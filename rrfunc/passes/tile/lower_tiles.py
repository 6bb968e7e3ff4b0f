"""Cuts a kernel with products into one tile of the output for each workgroup.

    store(f(a @ b))   ->   total = 0
                           for k: total += load(a, m, k) @ load(b, n, k)
                           in batches: store(f(change_layout(total)), m, n)

Every lane loads its own fragments from global memory. Later passes find better ways.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import mul

from rrfunc.analysis.liveness import conditions_of_use
from rrfunc.analysis.products import after_products, in_loops, needs_decoding, products
from rrfunc.analysis.tensors import LOADS, output_view
from rrfunc.errors import GraphError
from rrfunc.ir.chains import Chain, prune
from rrfunc.ir.dimensions import ColumnTileNumber, MacroTileNumber, MatrixTileNumber, RowTileNumber
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement
from rrfunc.ir.signature import SIZE_LIMIT, SPAN_LIMIT
from rrfunc.ir.simplify import simplify
from rrfunc.ir.tiles import EARLY_LOADS, ChangeLayout, InBatches
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.passes.tile.elementwise import TileWork, add_tile, is_straight, split_off_scalars
from rrfunc.passes.tile.grid import MOST_TILES, Grid, set_coordinates
from rrfunc.passes.tile.products import ProductLoop
from rrfunc.passes.tile.results import Results, place_results
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.code_size import EASY_LENGTH, ElementWork
from rrfunc.schedule.tiling import Tiling, tiling_of
from rrfunc.targets import Mma

_LEAST_ROOM = 112
"""Each batch frees registers for the next, so a few live values need not go in turns."""
_LOADED_SLOTS, _LEAST_TMA_SLOTS = 32, 16


@declare_pass(
    needs=("complete_schedule",),
    reorders_sums=True,
    idempotent=True,
    leaves=Property("no product of whole tensors", lambda graph: not products(graph)),
)
def lower_tiles(graph: KernelGraph) -> KernelGraph:
    found = products(graph)
    if not found:
        return graph
    editor, output, target = Editor(graph), output_view(graph), graph.target
    loops = [(group, tiling_of(target, graph.schedule, group[0])) for group in in_loops(found, graph.schedule)]
    for (product, *_), tiling in loops:
        if any(needs_decoding(each, tiling.instruction, not i) for i, each in enumerate(product.in_instruction_order)):
            raise GraphError(f"{target} cannot multiply these operands; put decode_operands before lower_tiles")
    tiling = loops[0][1]
    sides = zip(output.sizes[-2:], tiling.tile, graph.schedule.cluster or (1, 1), strict=False)
    matrix = [simplify(ceil_divide(size, tile * cluster) * cluster) for size, tile, cluster in sides]
    counts = [*output.sizes[:-2], *matrix]
    is_bounded = len(counts) == 2 and not output.user.large and graph.schedule.cluster is None
    most = _most_tiles(tiling.tile[0], tiling.tile[1]) if is_bounded else MOST_TILES
    grid = Grid(editor, reduce(mul, counts), prod(tiling.waves), tiling.instruction.lanes, most)
    numbers, values = _tile_numbers(editor, grid.flat, counts)

    results, body = place_results(graph, tiling), list[Statement]()
    accumulators: dict[int, tuple[ProductLoop, int]] = {}
    for group, own in loops:
        loop = ProductLoop(editor, group[0], own, results, numbers)
        accumulators |= {product.statement.links["DEST"]: (loop, loop.multiply(product)) for product in group}
        body += loop.statements()
    scalars, rest = split_off_scalars(graph)
    epilogue = after_products(rest, found)
    room = max(wave_registers(target, prod(tiling.waves)) - tiling.result_slots * len(found), _LEAST_ROOM)
    work = ElementWork.of(graph, epilogue)
    finishing = _epilogue(editor, epilogue, results, accumulators, numbers)
    if is_straight(graph, epilogue):
        firsts, size = _batches(graph, tiling, results, epilogue)
        at_once, rolled = work.elements_at_once(room), work.length * tiling.result_slots > EASY_LENGTH
        at_once = min(at_once, EASY_LENGTH // (2 * work.length)) if rolled else at_once
        finishing = (statement(InBatches(firsts, size, at_once, rolled), *finishing),)
    lowered = prune(grid.finish(scalars, set_coordinates(values, [*body, *finishing])))
    return work.noting_spills(lowered, room, tiling.result_slots)


def _most_tiles(height: int, width: int) -> int:
    """Of a matrix that is not large: whole tiles, and those on its two edges. So few need no test of their number."""
    return min(SPAN_LIMIT // (height * width) + SIZE_LIMIT // min(height, width) + 4, MOST_TILES)


def _tile_numbers(editor: Editor, flat: int, counts: Sequence[Expr]) -> tuple[list[int], list[tuple[int, Expr]]]:
    """A tile number for each axis of the output, and the values to set, in order."""
    *batch, rows, columns = counts

    def number(kind: type[MacroTileNumber], size: Expr) -> int:
        return editor.add(kind(simplify(Minimum(size, literal(MOST_TILES)))))

    numbers = [number(MacroTileNumber, size) for size in batch]
    numbers += [number(RowTileNumber, rows), number(ColumnTileNumber, columns)]
    in_matrix, values = number(MatrixTileNumber, rows * columns), list[tuple[int, Expr]]()
    rest: Expr = editor.coordinate(flat)
    for tag, size in [(in_matrix, rows * columns), *zip(numbers[-3::-1], batch[::-1], strict=True)]:
        is_outermost = len(values) == len(batch)
        values.append((tag, rest if is_outermost else rest % size))
        rest //= size
    place = editor.coordinate(in_matrix)
    return numbers, [*values, (numbers[-2], place // columns), (numbers[-1], place % columns)]


def _epilogue(
    editor: Editor,
    program: Program,
    results: Results,
    accumulators: dict[int, tuple[ProductLoop, int]],
    numbers: Sequence[int],
) -> Program:
    def position(_: Chain, axes: Sequence[int]) -> list[list[int]]:
        return [*([number] for number in numbers[:-2]), *map(list, zip(numbers[-2:], axes, strict=True))]

    work, moves = TileWork(editor, results.stored, position, results.path), []
    mending: list[Statement] = []
    for value, (loop, tile) in accumulators.items():
        work.tiles[value] = tile
        if results.stored != results.computed or results.through_lds:
            work.tiles[value] = add_tile(editor, tile, results.stored)
            moves.append(statement(ChangeLayout(through_lds=results.through_lds), TILE=tile, DEST=work.tiles[value]))
        statements, work.tiles[value] = loop.result(work.tiles[value])
        mending += statements
    if is_straight(editor.graph, program):
        work.masks = conditions_of_use(editor.graph, program)
    return (*moves, *mending, *work.lower(program))


def _batches(graph: KernelGraph, tiling: Tiling, results: Results, epilogue: Program) -> tuple[tuple[int, ...], int]:
    """The first slot of each, in order, and their size."""
    loads = min(sum(isinstance(each.operation, LOADS) for each in epilogue), EARLY_LOADS)
    most, has_tma = min(_LOADED_SLOTS, tiling.result_slots // 2) // max(loads, 1), isinstance(tiling.instruction, Mma)
    # Under split_k each batch has a workgroup of its own, so there should be many.
    most = 0 if (graph.schedule.split_k or 1) > 1 else max(most, _LEAST_TMA_SLOTS * has_tma)
    size = max(each for each in results.sizes if each <= max(most, results.sizes[0]))
    firsts, line = range(0, tiling.result_slots, size), tiling.line_slots
    # Down the columns few edge masks are live at once, but TMA takes its boxes line by line.
    return tuple(firsts if has_tma or line % size else sorted(firsts, key=lambda first: first % line)), size
