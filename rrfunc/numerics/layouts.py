"""Storage orders of pre-tiled and pre-swizzled matrices, as values that host code and the compiler both read."""

from math import prod
from typing import NamedTuple

from attrs import frozen

from rrfunc.errors import ArgumentError

TILE_LIMIT = 4096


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

    def position(self, row: int, k: int) -> int:
        """An element's position in its unit."""
        position = 0
        for axis, stride, size in self.digits:
            position = position * size + (row, k)[axis] // stride % size
        return position

    def padded_shape(self, rows: int, k: int) -> tuple[int, int]:
        return rows + -rows % self.unit[0], k + -k % self.unit[1]

    def stored_shape(self, rows: int, k: int) -> tuple[int, int]:
        """The lines and columns of the array that stores a matrix of rows x k."""
        return -(-rows // self.unit[0]) * self.lines, -(-k // self.unit[1]) * self.pitch


def pre_swizzle_scale(rows: int, blocks: int, blocks_per_instruction: int) -> Layout:
    """rocRoller's PreSwizzleScale: each lane's dword holds its scales for four instructions.

    The unit is 64 x 4 or 32 x 8. An instruction of 16x16x128 takes 4 blocks, and one of 32x32x64 takes 2.
    """
    if (rows, blocks) not in ((64, 4), (32, 8)) or blocks_per_instruction not in (2, 4):
        raise ArgumentError(
            "PreSwizzleScale takes a unit of 64 x 4 or 32 x 8 and 2 or 4 blocks for each instruction, "
            f"not {rows} x {blocks} and {blocks_per_instruction}"
        )
    depth, height = blocks_per_instruction, 64 // blocks_per_instruction
    stacked = rows // height
    line = Digit(1, 1, stacked), Digit(0, 1, height)
    column = Digit(1, stacked, depth // stacked), Digit(1, depth, blocks // depth), Digit(0, height, stacked)
    return Layout(f"PreSwizzleScale({rows}, {blocks}, {depth})", (rows, blocks), _significant(*line, *column), blocks)


def pre_swizzle_scale_gfx950() -> Layout:
    """AITER's and hipBLASLt's shuffle of scales, for 16x16x128. It is tiled already."""
    digits = Digit(1, 1, 4), Digit(0, 1, 16), Digit(1, 4, 2), Digit(0, 16, 2)
    return Layout("PreSwizzleScaleGFX950", (32, 8), digits, 256)


def pre_tile(rows: int, k: int, of: Layout | None = None) -> Layout:
    """Row-major tiles of rows x k, one after another. What is tiled is the matrix itself, or its layout `of`."""
    if not all(isinstance(size, int) and 1 <= size <= TILE_LIMIT for size in (rows, k)):
        raise ArgumentError(f"a tile's sides must be integers from 1 to {TILE_LIMIT}, not {rows!r} and {k!r}")
    if not isinstance(of, Layout | None):
        raise ArgumentError(f"what is tiled must be a Layout or None, not {of!r}")
    inner = of or Layout("", (1, 1), (), 1)
    height, width = inner.unit
    if inner.pitch != width:
        if inner.unit == (rows, k) and inner.lines == 1:
            return inner
        raise ArgumentError(f"{inner.name} is already in tiles of {height} x {width}, and cannot be tiled again")
    if rows % height or k % width:
        raise ArgumentError(f"a tile of {rows} x {k} must hold whole {height} x {width} units of {inner.name}")
    sizes = [digit.size for digit in inner.digits]
    split = next(count for count in range(len(sizes) + 1) if prod(sizes[count:]) == width)
    line = Digit(0, height, rows // height), *inner.digits[:split]
    column = Digit(1, width, k // width), *inner.digits[split:]
    name = f"PreTile({rows}, {k}, {of.name})" if of else f"PreTile({rows}, {k})"
    return Layout(name, (rows, k), _significant(*line, *column), rows * k)


def _significant(*digits: Digit) -> tuple[Digit, ...]:
    return tuple(digit for digit in digits if digit.size > 1)
