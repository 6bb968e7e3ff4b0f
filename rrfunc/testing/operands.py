"""Strategies for what a generated function is told of its tensors, and for the operands of its products."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from rrfunc.arrays.block_scaled import BLOCK
from rrfunc.arrays.views import Shape
from rrfunc.frontend import ScaledTensor, Tensor
from rrfunc.numerics import dtypes as t
from rrfunc.numerics.dtypes import DataType
from rrfunc.numerics.layouts import Layout, pre_swizzle_scale, pre_swizzle_scale_gfx950, pre_tile
from rrfunc.testing.chains import rarely

Operands = tuple[DataType, DataType, bool, bool]
"""The types of A and B, and whether each has block scales."""

OPERANDS: tuple[Operands, ...] = (
    *((a, a, False, False) for a in (t.f16, t.f32, t.bf16, t.f16, t.i8, t.fp8, t.fp8_fnuz, t.f64, t.fp4)),
    *((a, b, True, True) for a, b in [(t.fp4, t.fp4)] * 4 + [(t.fp8, t.fp8), (t.fp6, t.bf6), (t.bf8, t.fp4)]),
    (t.fp8, t.bf8, False, False),
    (t.fp4, t.fp8, True, False),
    (t.bf16, t.fp4, False, True),
)
"""Those that the targets have instructions for."""
_SCALE_LAYOUTS = {
    pre_swizzle_scale_gfx950(): "rr.pre_swizzle_scale_gfx950()",
    pre_swizzle_scale(64, 4, 4): "rr.pre_swizzle_scale(64, 4, 4)",
    pre_swizzle_scale(32, 8, 2): "rr.pre_swizzle_scale(32, 8, 2)",
}
_TILES = (16, 32), (16, 128), (5, 24), (512, 64)
LAYOUT_CODE = {**_SCALE_LAYOUTS, **{pre_tile(*tile): f"rr.pre_tile{tile}" for tile in _TILES}}
"""How to write each layout that is generated."""
_BLOCKS = st.sampled_from((16, 128, 1, 7, 48, 1000, 1 << 16)) | st.integers(1, 300)


@st.composite
def any_operands(draw: st.DrawFn) -> Operands:
    a = draw(st.sampled_from(t.DTYPES))
    b = draw(st.sampled_from(t.DTYPES) | st.just(a))
    scaled = [each.is_float and each.bits < 64 and each is not t.e8m0 and draw(rarely(3)) for each in (a, b)]
    return a, b, scaled[0], scaled[1]


def product_type(a: DataType, b: DataType) -> DataType:
    """As the manual states it, by NumPy's promotion and not by the front end's."""
    if a.is_float or b.is_float:
        return t.f64 if t.f64 in (a, b) else t.f32
    common = t.as_dtype(np.promote_types(a.numpy, b.numpy))
    return t.i32 if common.is_integer and common.bits < 32 else common


class Style(NamedTuple):
    """What all the tensors of one function share. A literal size of 1 broadcasts, and one given at launch does not."""

    aligned: bool
    literal_ones: bool
    tidy: bool = False

    def is_odd(self, draw: st.DrawFn, one_in: int) -> bool:
        return not self.tidy and draw(rarely(one_in))


@st.composite
def tensors(
    draw: st.DrawFn, dtype: DataType, shape: Shape, fast: int, style: Style, layout: Layout | None = None
) -> Tensor:
    """Assumptions that hold for this shape, with axis `fast` contiguous. With a layout, that axis is K."""
    rank, known = len(shape), draw(st.sampled_from(("nothing", "multiples", "nothing", "multiples", "sizes")))
    known = "multiples" if style.tidy else known
    is_loose = not (style.aligned or layout) and dtype.bits >= 8
    strided = is_loose and draw(rarely(8))
    return Tensor(
        dtype,
        rank,
        sizes=[size if (style.literal_ones if size == 1 else known == "sizes") else None for size in shape],
        strides=None if layout else [1 if axis == fast % rank and not strided else None for axis in range(rank)],
        align=max(16 if style.aligned else 1, dtype.bits // 8),
        multiples=[min(size & -size or 256, 256) for size in shape] if known == "multiples" else None,
        large=style.is_odd(draw, 16),
        layout=layout,
        k_axis=fast if layout else None,
        min_stride=128 // dtype.bits if is_loose and rank > 1 and not strided and draw(st.booleans()) else None,
    )


def blocks(style: Style) -> st.SearchStrategy[int]:
    return st.just(BLOCK) if style.tidy else rarely(4).flatmap(lambda is_odd: _BLOCKS if is_odd else st.just(BLOCK))


@st.composite
def scale_layouts(draw: st.DrawFn, style: Style, rank: int) -> Layout | None:
    return draw(st.sampled_from(list(_SCALE_LAYOUTS))) if rank == 2 and style.is_odd(draw, 5) else None


@st.composite
def operand_specs(
    draw: st.DrawFn, dtype: DataType, shape: Shape, k_axis: int, scaled: bool, style: Style
) -> Tensor | ScaledTensor:
    is_matrix = len(shape) == 2
    along_k = len(shape) < 2 or (not style.is_odd(draw, 6) if scaled or dtype.bits < 8 else draw(st.booleans()))
    tiles = None
    if along_k and is_matrix and style.is_odd(draw, 12):
        tiles = pre_tile(*draw(st.sampled_from((_TILES[dtype.bits <= 8],) * 2 + _TILES[2:])))
    data = draw(tensors(dtype, shape, k_axis if along_k else -3 - k_axis, style, tiles))
    if not scaled:
        return data
    layout = draw(scale_layouts(style, len(shape)))
    fast = -3 - k_axis if not layout and len(shape) > 1 and style.is_odd(draw, 6) else k_axis
    block = draw(blocks(style))
    scale_type = draw(st.sampled_from((t.f32, t.fp8, t.bf16))) if style.is_odd(draw, 10) else t.e8m0
    scales = draw(tensors(scale_type, scales_shape(shape, k_axis, block), fast, style, layout))
    return ScaledTensor(data, scales, k_axis, block)


def scales_shape(shape: Shape, axis: int, block: int) -> Shape:
    return tuple(-(-size // block) if each == axis % len(shape) else size for each, size in enumerate(shape))
