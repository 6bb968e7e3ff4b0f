"""How a tile is shared among the waves and lanes that use the tensor cores."""

from math import gcd

from attrs import frozen

from rrfunc.ir.chains import Chain, hardware
from rrfunc.ir.dimensions import Lane
from rrfunc.ir.editor import Editor
from rrfunc.passes.tile.results import Results
from rrfunc.schedule.tiling import Tiling
from rrfunc.targets import Mma

WAVE_ROWS = 16
"""Of the first operand, in one instruction."""
UNIT_SLOTS = 4
"""A lane's results for eight rows of the second operand."""
_LONGEST_RUN = 16
"""With more neighbours along K in each lane, the reads of a 16-bit operand would meet in the banks of LDS."""


def first_side(shape: tuple[int, int, int], waves: tuple[int, int]) -> int:
    """Which operand the instruction takes first: 0 for A and 1 for B."""
    if shape[:2] == (64, 64):
        return int(waves[0] % 4 != 0)
    return int(shape[0] != (64 if 64 in shape[:2] else WAVE_ROWS))


@frozen
class MmaTiling(Tiling):
    """`fast` is the side of the second operand."""

    @property
    def jams(self) -> tuple[int, int]:
        """The groups of eight rows that one wave has."""
        return self.tile[0] // (8 * self.waves[0]), self.tile[1] // (8 * self.waves[1])


def mma_tiling(tiling: Tiling) -> MmaTiling:
    run, first = gcd(tiling.runs[0], _LONGEST_RUN), first_side(tiling.instruction.shape, tiling.waves)
    return MmaTiling(tiling.instruction, tiling.tile, tiling.waves, (run, run), 1 - first)


def own_places(chain: Chain, element: int) -> tuple[list[int], list[int]]:
    """The digits of the row and the column of a result among a wave's 16 rows, where the instruction leaves it."""
    unit, half, within = chain.digits(element, 2, 2)
    row, pair = chain.digits(hardware(chain.editor, Lane), 4)
    return [half, row], [unit, pair, within]


class MmaResults(Results):
    """A lane's slots count (jam of the first operand, unit of the second, half of the wave's rows, element).

    Waves count fastest along the first operand, where a warpgroup's waves take its rows in turn.
    """

    def __init__(self, instruction: Mma, editor: Editor, tiling: Tiling) -> None:
        self.first = first_side(instruction.shape, tiling.waves)
        super().__init__(editor, mma_tiling(tiling), 1)
        self.instruction = instruction
        self.line_slots = self.tiling.jams[1 - self.first] * UNIT_SLOTS

    def batches(self, size: int) -> list[range]:
        """Line by line, as the copy engine takes them."""
        return [range(first, first + size) for first in range(0, self.tiling.result_slots, size)]

    def batch_slots(self, most: int) -> int:
        """Under split_k each batch has a workgroup of its own, so there should be many."""
        most = UNIT_SLOTS if self.editor.graph.schedule.split_k != 1 else max(most, 16)
        return gcd(self.line_slots, 1 << most.bit_length() - 1)

    def _wave(self, chain: Chain, side: int) -> int:
        return chain.digits(self.wave, self.tiling.waves[self.first])[side == self.first]

    def operand_row(self, chain: Chain, side: int, jam: int, row: int) -> list[int]:
        return [self._wave(chain, side), jam, row]

    def position(self, chain: Chain, element: int) -> list[list[int]]:
        jam, within = chain.digits(element, self.line_slots)
        row, column = self._within_rows(chain, within)
        group, member = chain.digits(self._wave(chain, self.first), self.instruction.waves)
        sides = [[group, jam, member, *row], [self._wave(chain, 1 - self.first), *column]]
        return sides[::-1] if self.first else sides

    def _within_rows(self, chain: Chain, element: int) -> tuple[list[int], list[int]]:
        return own_places(chain, element)
