"""Layouts as values: which element of a tile each register holds, and where each element lies in LDS.

An index is spelled in mixed-radix digits, so sides of 96 are as easy as sides of 64. Here four lanes with two slots
each hold a 2 x 4 tile. The row is `lane // 2`, and the column is `lane % 2` followed by `slot`:

             column 0    column 1    column 2    column 3
    row 0    lane 0[0]   lane 0[1]   lane 1[0]   lane 1[1]
    row 1    lane 2[0]   lane 2[1]   lane 3[0]   lane 3[1]

    TileLayout.of(digit("lane", 2, 2), digit("lane", 1, 2) + digit("slot", 1, 2))
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from math import prod
from typing import Any, TypeAlias
from typing import Literal as OneOf

from attrs import frozen

from rrfunc.ir.expressions import Expr
from rrfunc.ir.simplify import simplify

Hardware: TypeAlias = OneOf["wave", "lane", "workitem", "slot"]
Source: TypeAlias = "Hardware | int | Index"


@frozen(cache_hash=True)
class TileDigit:
    """`source // stride % size`. The source is a place in the hardware, an axis of another tile, or an index."""

    source: Source
    stride: int
    size: int

    def __str__(self) -> str:
        source = self.source
        name = (
            f"({_spelled(source)})"
            if isinstance(source, tuple)
            else f"axis{source}"
            if isinstance(source, int)
            else source
        )
        return f"{name}{f'//{self.stride}' * (self.stride > 1)}%{self.size}"


Index: TypeAlias = tuple[TileDigit, ...]
"""Its digits, the last one fastest. Joining two indices with + puts the second below the first."""


def digit(source: Source, stride: int, size: int) -> Index:
    return (TileDigit(source, stride, size),) if size > 1 else ()


def _spelled(index: Index) -> str:
    return " ".join(map(str, index)) or "0"


def extent(index: Index) -> int:
    return prod(each.size for each in index)


def part(index: Index, stride: int, size: int) -> Index:
    """`index // stride % size`, in the index's own digits unless that would cut one unevenly."""
    kept: Index = ()
    below = 1
    for each in reversed(index):
        low, high = max(stride, below), min(stride * size, below * each.size)
        if low < high:
            if low % below or high % low or below * each.size % high or low % stride:
                return digit(index, stride, size)
            kept = digit(each.source, each.stride * (low // below), high // low) + kept
        below *= each.size
    return kept if extent(kept) == size else digit(index, stride, size)


def cut(index: Index, *sizes: int) -> list[Index]:
    """A leading part, and then parts of these sizes."""
    strides = [prod(sizes[place:]) for place in range(len(sizes) + 1)]
    return [part(index, *each) for each in zip(strides, (-(-extent(index) // strides[0]), *sizes), strict=True)]


def value(index: Index, places: Mapping[Any, Any]) -> Any:
    """At these values of the sources, which may be integers, arrays or expressions."""
    total, below = 0, 1
    for each in reversed(index):
        source = value(each.source, places) if isinstance(each.source, tuple) else places[each.source]
        total = source // each.stride % each.size * below + total
        below *= each.size
    return total


def plain_digits(index: Index) -> Iterator[TileDigit]:
    """Those whose source is no index, however deep."""
    for each in index:
        yield from plain_digits(each.source) if isinstance(each.source, tuple) else (each,)


def substituted(index: Index, rule: Callable[[TileDigit], Index]) -> Index:
    """With what `rule` gives in place of each plain digit."""
    result: Index = ()
    for each in index:
        is_nested = isinstance(each.source, tuple)
        result += part(substituted(each.source, rule), each.stride, each.size) if is_nested else rule(each)  # type: ignore[arg-type]
    return result


def _joined(index: Index) -> Index:
    """Neighbouring digits of one source become one, so that equal layouts are spelled alike."""
    result: list[TileDigit] = []
    for each in index:
        if result and result[-1].source == each.source and result[-1].stride == each.stride * each.size:
            each = TileDigit(each.source, each.stride, result.pop().size * each.size)
        result.append(each)
    return tuple(result)


@frozen(cache_hash=True)
class TileLayout:
    """The index along each axis of a tile of `shape`. A place whose index is past the shape holds nothing.

    Places that differ only in what no digit reads hold copies. If the sources are the axes of another tile, the
    layout is a *view*, which says where in this tile each of that one's elements is.
    """

    shape: tuple[int, ...]
    axes: tuple[Index, ...]

    @staticmethod
    def of(*axes: Index, shape: tuple[int, ...] | None = None) -> "TileLayout":
        return TileLayout(shape or tuple(map(extent, axes)), tuple(map(_joined, axes)))

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} [{', '.join(map(_spelled, self.axes))}]"

    @property
    def digits(self) -> list[TileDigit]:
        return [each for axis in self.axes for each in plain_digits(axis)]

    @property
    def slots(self) -> int:
        return max((each.stride * each.size for each in self.digits if each.source == "slot"), default=1)

    def at(self, places: Mapping[Any, Any]) -> tuple[Any, ...]:
        return tuple(value(axis, places) for axis in self.axes)

    def mapped(self, rule: Callable[[TileDigit], Index]) -> "TileLayout":
        return TileLayout.of(*(substituted(axis, rule) for axis in self.axes), shape=self.shape)

    def through(self, view: "TileLayout | None") -> "TileLayout":
        """The layout of the same registers, as a part of the tile that `view` looks into."""
        if view is None:
            return self
        return view.mapped(lambda each: part(self.axes[each.source], each.stride, each.size))  # type: ignore[index]

    def renumbered(self, slot: Index) -> "TileLayout":
        """The layout in which the elements are where this one would have them in `slot`."""
        return self.mapped(lambda each: part(slot, each.stride, each.size) if each.source == "slot" else (each,))

    def of_first_lane(self, slot: int) -> tuple[int, ...]:
        return self.at({"wave": 0, "lane": 0, "workitem": 0, "slot": slot})

    def weighted(self, *sources: Hardware) -> list[tuple[int, int, TileDigit]] | None:
        """Each digit of these sources, with its axis and its weight in that. None if any digit is of an index."""
        if any(isinstance(each.source, tuple) for axis in self.axes for each in axis):
            return None
        found = ((n, extent(axis[i + 1 :]), each) for n, axis in enumerate(self.axes) for i, each in enumerate(axis))
        return [each for each in found if each[2].source in sources]

    def has_lanes_of(self, other: "TileLayout") -> bool:
        """Whether each lane holds the same elements in both, in whatever slots."""
        own = self.weighted("wave", "lane", "workitem")
        return own is not None and own == other.weighted("wave", "lane", "workitem")

    def within_wave(self, slots: int) -> "tuple[tuple[Index, ...], TileLayout] | None":
        """The leading digits of each axis, and the layout of the box that one wave holds in `slots` slots.

        None if those are no box.
        """
        outer, inner = [], []
        for axis in self.axes:
            digits = [piece for each in axis for piece in _split_at(each, slots)]
            count = len(list(takewhile(lambda each: not _is_within(each, slots), digits)))
            if any(isinstance(each.source, tuple) for each in digits) or not all(
                _is_within(d, slots) for d in digits[count:]
            ):
                return None
            outer.append(_joined(tuple(digits[:count])))
            inner.append(tuple(digits[count:]))
        box = TileLayout.of(*inner)
        return (tuple(outer), box) if box.slots == slots else None

    def by_waves(self, wave_size: int, waves: int) -> "TileLayout":
        """The same, with each workitem's number spelled as its wave and its lane."""
        workitem = digit("wave", 1, waves) + digit("lane", 1, wave_size)
        return self.mapped(lambda d: part(workitem, d.stride, d.size) if d.source == "workitem" else (d,))


def _split_at(each: TileDigit, slots: int) -> Index:
    is_across = each.source == "slot" and slots % each.stride == 0 and each.stride * each.size % slots == 0
    return tuple(piece for index in cut((each,), slots // each.stride) for piece in index) if is_across else (each,)


def _is_within(each: TileDigit, slots: int) -> bool:
    return each.source == "lane" or (each.source == "slot" and each.stride < slots)


def identity_view(shape: tuple[int, ...]) -> list[Index]:
    return [digit(axis, 1, size) for axis, size in enumerate(shape)]


def broadcast_view(shape: tuple[int, ...], source: tuple[int, ...]) -> TileLayout:
    """Each element of a tile of the shape `source` stands for a block of those of `shape`."""
    sides = enumerate(zip(shape, source, strict=True))
    return TileLayout.of(*(digit(axis, size // own, own) for axis, (size, own) in sides))


@frozen
class LDSLayout:
    """A matrix of `shape` in LDS, as lines that run `along` one of its axes.

    A line is cut into chunks of `chunk` elements, which take `chunk_bits` each. With a `span`, the first that many
    chunks of every line make one slab, the next make another, and so on. Within a line of a slab, each set bit i of
    the line's number flips the chunk's by masks[i]. (c, p) for `padding` leaves p bytes unused after every c.
    """

    shape: tuple[int, int]
    along: int
    chunk: int
    chunk_bits: int
    span: int = 0
    masks: tuple[int, ...] = ()
    padding: tuple[int, int] = (0, 0)

    @property
    def lines(self) -> int:
        return self.shape[1 - self.along]

    @property
    def line_bytes(self) -> int:
        return self.shape[self.along] // self.chunk * self.chunk_bits // 8

    @property
    def span_bytes(self) -> int:
        return self.span * self.chunk_bits // 8

    def slab_offset(self, line: Expr, byte: Expr) -> Expr:
        """In bytes and before the swizzle, which moves nothing in every eighth line."""
        span = self.span_bytes
        return simplify(byte // span * (self.lines * span) + line * span + byte % span)
