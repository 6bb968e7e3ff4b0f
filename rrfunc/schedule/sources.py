"""The tensors that a main loop reads."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

from rrfunc.analysis.products import Operand, Product
from rrfunc.analysis.tensors import TensorView
from rrfunc.ir.expressions import ONE, ZERO
from rrfunc.ir.ranges import value_range
from rrfunc.schedule.tiling import WIDE_BITS


class Source(NamedTuple):
    """A tensor that the K loop reads: its name in the `Schedule`, and how many of K each element covers."""

    name: str
    operand: Operand
    view: TensorView
    block: int
    along_k: bool
    aligned_bits: int
    widest_bits: int
    """Of one load, if any alignment would do."""

    @property
    def side(self) -> int:
        return self.operand.side

    @property
    def is_scale(self) -> bool:
        return self.view is self.operand.scales

    def is_cut(self, tile: Sequence[int]) -> bool:
        return self.operand.is_cut(self.view, tile)

    def stored_tile(self, tile: Sequence[int]) -> tuple[int, int]:
        """The lines of its tile in memory, and their width."""
        shape = tile[self.side], tile[2] // gcd(self.block, tile[2])
        if (layout := self.view.user.layout) is not None:
            return layout.stored_shape(*shape)
        return shape if self.along_k else shape[::-1]


def sources(loop: Sequence[Product]) -> list[Source]:
    """What its products share comes once."""
    return list({(each.name, each.view.user, each.view.axes): each for it in loop for each in _sources(it)}.values())


def _sources(product: Product) -> Iterator[Source]:
    def source(name: str, operand: Operand, view: TensorView, block: int) -> Source:
        row, k = view.axes[operand.row_axis], view.axes[operand.k_axis]
        along_k = row.stride is not ONE or row.size is ONE or k.stride is ONE
        aligned = view.aligned_bits(operand.k_axis if along_k else operand.row_axis)
        # A vector can run past the end of a row only if the next row lies after it.
        is_padded = along_k or (k.stride is not ZERO and k.size is not ONE)
        aligned, bits = aligned if is_padded else 0, view.user.bits
        has_room = along_k or value_range(k.stride)[0] * bits >= WIDE_BITS
        return Source(name, operand, view, block, along_k, aligned, WIDE_BITS if has_room else max(aligned, bits))

    for operand in product.operands:
        yield source(operand.name, operand, operand.data, 1)
        if operand.scales is not None:
            yield source(f"scale_{operand.name}", operand, operand.scales, operand.block)
