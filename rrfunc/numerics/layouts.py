"""Storage orders of pre-tiled and pre-swizzled matrices, as values that host code and the compiler both read."""

from typing import NamedTuple

from attrs import frozen


class Digit(NamedTuple):
    """`(index along axis // stride) % size`, where axis 0 counts rows and axis 1 runs along K."""

    axis: int
    stride: int
    size: int


@frozen
class Layout:
    """How a matrix of rows x K is stored. A row is one of A's rows or B's columns.

    The matrix is padded with zeros to whole units of `unit` (rows, K). An element's position in its unit is
    the number that `digits` spell, most significant first. Each unit is then written as lines of `pitch`
    elements into a row-major array in which units keep their places:

        line   = (row // unit[0]) * lines + position // pitch
        column = (k // unit[1]) * pitch + position % pitch
    """

    name: str
    unit: tuple[int, int]
    digits: tuple[Digit, ...]
    pitch: int

    @property
    def lines(self) -> int:
        """How many lines of the stored array one unit takes."""
        return self.unit[0] * self.unit[1] // self.pitch
