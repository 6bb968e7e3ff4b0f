"""Where a product's results sit in the lanes, and how they move so that each lane can store a wide run."""

from collections.abc import Sequence
from math import gcd

from attrs import evolve

from rrfunc.ir.chains import Chain, hardware
from rrfunc.ir.dimensions import LDS, Lane, ThreadTile, Wavefront
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.operations import Exchange, LoadLDSTile, StoreLDSTile
from rrfunc.schedule.tiling import WIDE_BITS, Tiling


class Results:
    """Results that stay where the instruction leaves them.

    A lane's slots count (jam along the slow side, unit, element), where a unit is one of the instruction's runs
    along the fast side. Dealing that side's rows out in another order makes `joined` units neighbours for free.
    """

    def __init__(self, editor: Editor, tiling: Tiling, joined: int) -> None:
        self.editor = editor
        self.tiling = tiling
        self.joined = joined
        self.line_slots = tiling.jams[tiling.fast] * tiling.instruction.result_slots
        self.lane, self.wave = hardware(editor, Lane), hardware(editor, Wavefront)

    def batch_slots(self, most: int) -> int:
        """How many slots to finish at a time."""
        least = max(self.tiling.instruction.result_slots, 2 * self.tiling.instruction.result_run)
        total = self.tiling.result_slots
        sizes = [n for n in range(least, max(most, least) + 1, least) if total % n == 0]
        return max(sizes, default=self.tiling.instruction.result_slots)

    def batches(self, size: int) -> list[range]:
        """In the order to finish them: down the columns, so that few edge masks are live at once."""
        firsts = range(0, self.tiling.result_slots, size)
        order = sorted(firsts, key=lambda first: 0 if self.line_slots % size else first % self.line_slots)
        return [range(first, first + size) for first in order]

    def operand_row(self, chain: Chain, side: int, jam: int, row: int) -> list[int]:
        """The digits of the row of the workgroup's tile that an instruction takes as its `row`."""
        wave, instruction = chain.digits(self.wave, self.tiling.waves[1])[side], self.tiling.instruction
        if side != self.tiling.fast or self.joined == 1:
            return [wave, jam, row]
        unit, group, element = chain.digits(row, instruction.groups, instruction.result_run)
        high, low = chain.digits(chain.number(jam, unit), self.joined)
        return [wave, high, group, low, element]

    def position(self, chain: Chain, element: int) -> list[list[int]]:
        """The digits of the row and of the column that `element` is, once it has been moved."""
        waves = chain.digits(self.wave, self.tiling.waves[1])
        slow, fast = self._within_wave(chain, element)
        within = (slow, fast) if self.tiling.fast else (fast, slow)
        return [[wave, *digits] for wave, digits in zip(waves, within, strict=True)]

    def _within_wave(self, chain: Chain, element: int) -> tuple[list[int], list[int]]:
        run = self.tiling.instruction.result_run * self.joined
        group, row = chain.digits(self.lane, self.tiling.instruction.m)
        jam, unit, within = chain.digits(element, self.line_slots // run, run)
        return [jam, row], [unit, group, within]

    def moved_tile(self, accumulator: int) -> int:
        return accumulator

    def move(self, accumulator: int, moved: int, slots: range) -> Sequence[Statement]:
        return ()


class _Moved(Results):
    def __init__(self, editor: Editor, tiling: Tiling) -> None:
        super().__init__(editor, tiling, 1)

    def moved_tile(self, accumulator: int) -> int:
        return self.editor.add(evolve(self.editor.node(accumulator, ThreadTile)))


class SwappedResults(_Moved):
    """Neighbouring groups of lanes trade units, which leaves the operands' rows in their natural order."""

    def _within_wave(self, chain: Chain, element: int) -> tuple[list[int], list[int]]:
        run = 2 * self.tiling.instruction.result_run
        half, odd, row = chain.digits(self.lane, 2, self.tiling.instruction.m)
        jam, pair, within = chain.digits(element, self.line_slots // run, run)
        return [jam, row], [pair, odd, half, within]

    def move(self, accumulator: int, moved: int, slots: range) -> Sequence[Statement]:
        run = self.tiling.instruction.result_run
        swaps = tuple((self.tiling.instruction.m, i, i + run) for i in range(run))
        return [
            statement(Exchange(tuple(range(first, first + 2 * run)), first, swaps), TILE=accumulator, DEST=moved)
            for first in slots[:: 2 * run]
        ]


class StagedResults(_Moved):
    """Each wave passes its results through LDS, a slice at a time, and reads them back line by line."""

    def __init__(self, editor: Editor, tiling: Tiling, vector: int) -> None:
        super().__init__(editor, tiling)
        instruction = tiling.instruction
        lanes = tiling.waves[0] * tiling.waves[1] * instruction.lanes
        room = editor.graph.target.lds_bytes * 4 // (lanes * instruction.accumulator.bits)
        self._slice = max(gcd(self.line_slots, 1 << min(room, 32).bit_length() - 1), instruction.result_slots)
        self._vector = gcd(vector, self._slice)
        self._width = self._slice * instruction.groups
        self._copies: dict[int, list[Statement]] = {}

    def batch_slots(self, most: int) -> int:
        return self._slice

    def _within_wave(self, chain: Chain, element: int) -> tuple[list[int], list[int]]:
        jam, part, within = chain.digits(element, self.line_slots // self._slice, self._slice)
        row, column = self._read_place(chain, within)
        return [jam, row], [part, column]

    def _read_place(self, chain: Chain, element: int) -> list[int]:
        turn, within = chain.digits(element, self._vector)
        return chain.digits(chain.number(turn, self.lane, within), self._width)

    def _write_place(self, chain: Chain, element: int) -> list[int]:
        group, row = chain.digits(self.lane, self.tiling.instruction.m)
        unit, within = chain.digits(element, self.tiling.instruction.result_run)
        return [row, chain.number(unit, group, within)]

    def move(self, accumulator: int, moved: int, slots: range) -> Sequence[Statement]:
        if accumulator not in self._copies:
            self._copies[accumulator] = self._copy(accumulator, moved)
        return [
            each.with_fields(slots=tuple(range(first, first + self._slice)))
            for first in slots[:: self._slice]
            for each in self._copies[accumulator]
        ]

    def _copy(self, accumulator: int, moved: int) -> list[Statement]:
        dtype, rows = self.tiling.instruction.accumulator, self.tiling.instruction.m
        pitch = self._width * dtype.bits + WIDE_BITS  # The padding puts neighbouring rows in different banks.
        waves = self.tiling.waves[0] * self.tiling.waves[1]
        lds = self.editor.add(LDS(dtype, waves * rows * pitch // 8, private=True))
        copy = []
        for kind, direction, tile, place in (
            (StoreLDSTile, FORWARD, accumulator, self._write_place),
            (LoadLDSTile, REVERSE, moved, self._read_place),
        ):
            chain = Chain(self.editor, direction)
            element = chain.element(self._slice)
            row, column = place(chain, element)
            chain.strided(lds, (self.wave, rows * pitch), (row, pitch), (column, dtype.bits))
            copy.append(statement(kind(()), LDS=lds, TILE=tile, ELEMENT=element))
        return copy


def results_for(editor: Editor, tiling: Tiling, output_bits: int) -> Results:
    instruction, vector = tiling.instruction, WIDE_BITS // output_bits
    if "ViaLDS" in str(editor.graph.schedule.store):
        return StagedResults(editor, tiling, vector)
    units = tiling.jams[tiling.fast] * instruction.result_slots // instruction.result_run
    joined = gcd(units, max(vector // instruction.result_run, 1))
    if editor.graph.target.has_lane_swaps:
        # Swizzled scales and transposing reads both need the rows in order.
        swappable = joined > 1 and instruction.accumulator.bits == 32
        return SwappedResults(editor, tiling) if swappable else Results(editor, tiling, 1)
    return Results(editor, tiling, joined)
