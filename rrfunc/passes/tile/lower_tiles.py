"""Cuts products into tiles for workgroups, waves and lanes."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import mul

from rrfunc.analysis.liveness import conditions_of_use
from rrfunc.analysis.products import after_products, needs_decoding, products
from rrfunc.analysis.tensors import STORES, output_view, views
from rrfunc.dispatch import Visitor, deferred
from rrfunc.errors import GraphError
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import MacroTileNumber
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement
from rrfunc.ir.signature import SIZE_LIMIT, SPAN_LIMIT
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import ALONG_M, ALONG_N, BATCH, IN_MATRIX, MOST_TILES, Grid, set_coordinates
from rrfunc.passes.tile.k_loop import KLoop
from rrfunc.passes.tile.lanes import LaneLowering, drop_tensor_level, is_straight, split_off_loads, split_off_scalars
from rrfunc.passes.tile.results import Results, results_for
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.code_size import ElementWork
from rrfunc.schedule.tiling import tiling_of
from rrfunc.targets import Instruction, Mma

_LEAST_ROOM = 112
"""Each batch frees registers for the next, so a few live values need not go in turns."""

place_results = Visitor[Results]("place_results")
"""(instruction, editor, tiling, the bits of the narrowest output)"""
place_results.register(Instruction)(lambda _, *arguments: results_for(*arguments))
place_results.register(Mma)(deferred("rrfunc.passes.tile.stores", "results_for"))
k_loop_for = Visitor[KLoop]("k_loop_for")
"""(instruction, then the arguments of `KLoop`)"""
k_loop_for.register(Instruction)(lambda _, *arguments: KLoop(*arguments))
k_loop_for.register(Mma)(deferred("rrfunc.passes.tile.mma_loop", "MmaLoop"))


@declare_pass(needs=("complete_schedule",), reorders_sums=True, idempotent=True)
def lower_tiles(graph: KernelGraph) -> KernelGraph:
    """Give each workgroup one tile of the output: a K loop for each product, then the element-wise work.

    Every lane loads its own fragments from global memory. Later passes find better ways.
    """
    found = products(graph)
    if not found:
        return graph
    editor, output = Editor(graph), output_view(graph)
    tilings = [tiling_of(graph.target, graph.schedule, product) for product in found]
    for product, tiling in zip(found, tilings, strict=True):
        if any(needs_decoding(each, tiling.instruction, not i) for i, each in enumerate(product.in_instruction_order)):
            raise GraphError(f"{graph.target} cannot multiply these operands; put decode_operands before lower_tiles")
    tiling = tilings[0]
    sides = zip(output.sizes[-2:], tiling.tile, graph.schedule.cluster or (1, 1), strict=False)
    matrix = [simplify(ceil_divide(size, tile * cluster) * cluster) for size, tile, cluster in sides]
    counts = [*output.sizes[:-2], *matrix]
    is_bounded = len(counts) == 2 and not output.user.large and graph.schedule.cluster is None
    most = _most_tiles(tiling.tile[0], tiling.tile[1]) if is_bounded else MOST_TILES
    grid = Grid(editor, reduce(mul, counts), prod(tiling.waves), tiling.instruction.lanes, most)
    numbers, values = _tile_numbers(editor, grid.flat, counts)
    results = place_results(tiling.instruction, editor, tiling, min(view.user.bits for view in views(graph, STORES)))
    loops = [
        k_loop_for(each.instruction, editor, product, each, results, numbers)
        for product, each in zip(found, tilings, strict=True)
    ]
    body = [each for loop in loops for each in loop.statements()]
    scalars, rest = split_off_scalars(graph)
    accumulators = {p.statement.links["DEST"]: loop.accumulator for p, loop in zip(found, loops, strict=True)}
    epilogue = after_products(rest, found)
    room = max(wave_registers(graph.target, prod(tiling.waves)) - tiling.result_slots * len(found), _LEAST_ROOM)
    work = ElementWork.of(graph, epilogue)
    body += _epilogue(editor, epilogue, results, accumulators, numbers, work.elements_at_once(room))
    drop_tensor_level(editor)
    prelude = [*(each for loop in loops for each in loop.prelude), *scalars]
    return work.noting_spills(grid.finish(prelude, set_coordinates(values, body)), room, tiling.result_slots)


def _most_tiles(height: int, width: int) -> int:
    """Of a matrix that is not large: whole tiles, and those on its two edges. So few need no test of their number."""
    return min(SPAN_LIMIT // (height * width) + SIZE_LIMIT // min(height, width) + 4, MOST_TILES)


def _tile_numbers(editor: Editor, flat: int, counts: Sequence[Expr]) -> tuple[list[int], list[tuple[int, Expr]]]:
    """A tile number for each axis of the output, and the values to set, in order."""
    *batch, rows, columns = counts

    def number(size: Expr, dim: int) -> int:
        return editor.add(MacroTileNumber(simplify(Minimum(size, literal(MOST_TILES))), dim))

    numbers = [number(size, dim) for dim, size in enumerate(batch, BATCH)]
    numbers += [number(rows, ALONG_M), number(columns, ALONG_N)]
    in_matrix, values = number(rows * columns, IN_MATRIX), list[tuple[int, Expr]]()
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
    accumulators: dict[int, int],
    numbers: Sequence[int],
    at_once: int,
) -> list[Statement]:
    """The element-wise work in batches that fit the registers, each batch's loads being issued a batch early."""
    slots = results.tiling.result_slots

    def position(chain: Chain, element: int) -> list[list[int]]:
        matrix = zip(numbers[-2:], results.position(chain, element), strict=True)
        return [[number] for number in numbers[:-2]] + [[number, *digits] for number, digits in matrix]

    lowering = LaneLowering(editor, slots, position, str(editor.graph.schedule.store).endswith("Buffer"))
    lowering.tiles = {tag: results.moved_tile(accumulator) for tag, accumulator in accumulators.items()}
    if is_straight(editor.graph, program):
        lowering.masks = conditions_of_use(editor.graph, program)
        loads, rest = split_off_loads(program)
        size = results.batch_slots(min(32, slots // 2) // max(len(loads), 1))
    else:
        loads, rest, size, at_once = (), program, slots, slots
    batches = results.batches(size)
    body = list(lowering.lower(loads, batches[0]))
    for batch, following in zip(batches, [*batches[1:], None], strict=True):
        body += lowering.lower(loads, following) if following else ()
        for tag, accumulator in accumulators.items():
            body += results.move(accumulator, lowering.tiles[tag], batch)
        body += lowering.lower_in_turns(rest, batch, at_once)
    return body
