"""How results leave the lanes: straight, through the copy engine, or turned in LDS so that lanes store neighbours."""

from collections.abc import Sequence
from math import gcd

from attrs import evolve

from rrfunc.analysis.tensors import STORES, View, views
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.operations import LoadLDSTile, StoreLDSTile
from rrfunc.numerics.dtypes import DataType
from rrfunc.passes.tile.fragments import WAVE_ROWS, MmaResults, first_side, own_places
from rrfunc.schedule.hopper.tma import WIDEST_SPAN, is_storable, slabs_of
from rrfunc.schedule.tiling import Tiling
from rrfunc.targets import Mma

STAGED_COLUMNS = 32
"""A wave's results go through LDS in multiples of this."""
STAGING_BYTES = 2 * WAVE_ROWS * WIDEST_SPAN
"""What each wave needs for that, for each output."""


def stores_in_bulk(outputs: Sequence[View], second: int) -> bool:
    return all(is_storable(view) and view.fast_axis == second - 2 for view in outputs)


def results_for(instruction: Mma, editor: Editor, tiling: Tiling, _output_bits: int) -> MmaResults:
    """`add_bulk_stores` comes later, and takes the results as the instruction leaves them."""
    graph, second = editor.graph, 1 - first_side(instruction.shape, tiling.waves)
    is_turned = "ViaLDS" in str(graph.schedule.store) and not stores_in_bulk(views(graph, STORES), second)
    return (_TurnedResults if is_turned else MmaResults)(instruction, editor, tiling)


class _TurnedResults(MmaResults):
    """Each wave passes its results through LDS, a slice at a time, and reads them back row by row."""

    def __init__(self, instruction: Mma, editor: Editor, tiling: Tiling) -> None:
        super().__init__(instruction, editor, tiling)
        self._slice = gcd(self.line_slots, 32)
        self._copies: dict[DataType, list[Statement]] = {}

    def batch_slots(self, most: int) -> int:
        return self._slice

    def _within_rows(self, chain: Chain, element: int) -> tuple[list[int], list[int]]:
        part, within = chain.digits(element, self._slice)
        row, column = self._read_place(chain, within)
        return row, [part, *column]

    def _read_place(self, chain: Chain, element: int) -> tuple[list[int], list[int]]:
        row, turn = chain.digits(element, self._slice // WAVE_ROWS)
        return [row], [turn, self.lane]

    def moved_tile(self, accumulator: int) -> int:
        return self.editor.add(evolve(self.editor.node(accumulator, ThreadTile)))

    def move(self, accumulator: int, moved: int, slots: range) -> Sequence[Statement]:
        dtype = self.editor.node(accumulator, ThreadTile).dtype
        if dtype not in self._copies:
            self._copies[dtype] = self._copy(dtype)
        return [
            each.with_fields(slots=tuple(range(first, first + self._slice)))._replace(
                links=each.links.set("TILE", tile)
            )
            for first in slots[:: self._slice]
            for each, tile in zip(self._copies[dtype], (accumulator, moved), strict=True)
        ]

    def _copy(self, dtype: DataType) -> list[Statement]:
        slabs = slabs_of(self.tiling.waves[0] * self.tiling.waves[1] * WAVE_ROWS, self._slice * dtype.bits // 4)
        lds, copy = self.editor.add(LDS(dtype, slabs.size, private=True)), []
        for kind, direction, place in ((StoreLDSTile, FORWARD, own_places), (LoadLDSTile, REVERSE, self._read_place)):
            chain = Chain(self.editor, direction)
            element = chain.element(self._slice)
            row, column = place(chain, element)
            slabs.index(chain, lds, dtype.bits, [self.wave, *row], column)
            copy.append(statement(kind(()), LDS=lds, ELEMENT=element))
        return copy
