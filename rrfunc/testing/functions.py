"""Strategies for small Python functions that both NumPy and `trace` can run, with their arguments' types and shapes."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from hypothesis import strategies as st

from rrfunc.binding.samples import EXACT_LIMIT, SCALE_EXPONENT
from rrfunc.frontend import Command, Scalar, ScaledTensor, Spec, Tensor, functions, trace
from rrfunc.numerics import dtypes as t
from rrfunc.numerics.block_scaled import BLOCK, BlockScaled
from rrfunc.numerics.dtypes import DataType
from rrfunc.numerics.layouts import Layout, pre_swizzle_scale, pre_swizzle_scale_gfx950, pre_tile
from rrfunc.numerics.stored import Stored
from rrfunc.numerics.views import Shape
from rrfunc.testing.chains import ELEMENT_TYPES, Chain, Value, rarely, steps

Operands = tuple[DataType, DataType, bool, bool]
"""The types of A and B, and whether each has block scales."""

OPERANDS: tuple[Operands, ...] = (
    *((a, a, False, False) for a in (t.f16, t.f32, t.bf16, t.f16, t.i8, t.fp8, t.fp8_fnuz, t.f64, t.fp4)),
    *((a, b, True, True) for a, b in [(t.fp4, t.fp4)] * 4 + [(t.fp8, t.fp8), (t.fp6, t.bf6), (t.bf8, t.fp4)]),
    (t.fp8, t.bf8, False, False),
    (t.fp4, t.fp8, True, False),
    (t.bf16, t.fp4, False, True),
)
_SCALE_LAYOUTS = {
    pre_swizzle_scale_gfx950(): "rr.pre_swizzle_scale_gfx950()",
    pre_swizzle_scale(64, 4, 4): "rr.pre_swizzle_scale(64, 4, 4)",
    pre_swizzle_scale(32, 8, 2): "rr.pre_swizzle_scale(32, 8, 2)",
}
LAYOUT_CODE = {**_SCALE_LAYOUTS, **{pre_tile(16, k): f"rr.pre_tile(16, {k})" for k in (32, 128)}}
"""How to write each layout that is generated."""
_MOST_STEPS, _MOST_OUTPUTS = 5, 4
_HOST = SimpleNamespace(**{name: getattr(functions, name) for name in functions.__all__} | {"block_scale": np.multiply})


@frozen(slots=False)
class Computation:
    """The function `f` in `source`, what the kernel is told of its arguments, and one shape for each.

    `problem` is the M, N and K of its product, and the first `operands` arguments are multiplied.
    """

    source: str
    specs: tuple[Spec, ...]
    shapes: tuple[Shape, ...]
    problem: tuple[int, int, int] | None = None
    operands: int = 0

    def _function(self, library: object) -> Callable[..., Any]:
        # Running the very text that a failure prints keeps the two from ever disagreeing.
        namespace: dict[str, Any] = {"rr": library}
        exec(self.source, namespace)
        return namespace["f"]  # type: ignore[no-any-return]

    @cached_property
    def command(self) -> Command:
        return trace(self._function(functions), *self.specs)

    def expected(self, *arguments: Any) -> Any:
        """What NumPy computes. A product is exact only for exactly summable arguments."""
        values = [
            each.dequantize() if isinstance(each, BlockScaled) else each.unpack() if isinstance(each, Stored) else each
            for each in arguments
        ]
        values[: self.operands] = (
            each.astype(accumulator_of(each.dtype.name).numpy) for each in values[: self.operands]
        )
        with np.errstate(all="ignore"):
            return self._function(_HOST)(*values)


def accumulator_of(operand: object) -> DataType:
    return {t.i8: t.i32, t.f64: t.f64}.get(t.as_dtype(operand), t.f32)


class _Style(NamedTuple):
    """What all the tensors of one function share. A literal size of 1 broadcasts, and one given at launch does not."""

    aligned: bool
    literal_ones: bool
    tidy: bool = False

    def is_odd(self, draw: st.DrawFn, one_in: int) -> bool:
        return not self.tidy and draw(rarely(one_in))


def _sizes(limit: int, round_to: int, is_round: st.SearchStrategy[bool]) -> st.SearchStrategy[int]:
    """Spread over the whole range, which hypothesis's own integers are not, and often a round number."""
    parts = st.integers(0, limit // round_to - 1), st.integers(1, round_to), is_round
    return st.builds(lambda whole, part, rounded: whole * round_to + (round_to if rounded else part), *parts)


@st.composite
def _tensors(
    draw: st.DrawFn, dtype: DataType, shape: Shape, fast: int, style: _Style, layout: Layout | None = None
) -> Tensor:
    """Assumptions that hold for this shape, with axis `fast` contiguous. With a layout, that axis is K."""
    rank, known = len(shape), draw(st.sampled_from(("nothing", "multiples", "nothing", "multiples", "sizes")))
    known = "multiples" if style.tidy else known
    strided = not (style.aligned or layout) and dtype.bits >= 8 and draw(rarely(8))
    return Tensor(
        dtype,
        rank,
        sizes=[size if (style.literal_ones if size == 1 else known == "sizes") else None for size in shape],
        strides=None if layout else [1 if axis == fast % rank and not strided else None for axis in range(rank)],
        align=max(16 if style.aligned else 1, dtype.bits // 8),
        multiples=[min(size & -size, 256) for size in shape] if known == "multiples" else None,
        large=style.is_odd(draw, 16),
        layout=layout,
        k_axis=fast if layout else None,
    )


class _Writer:
    """The function so far."""

    def __init__(self, draw: st.DrawFn, shape: Shape, style: _Style) -> None:
        self._draw, self._shape, self._style = draw, shape, style
        self.arguments: dict[str, tuple[Spec, Shape]] = {}

    def declare(self, kind: str, dtype: DataType) -> str:
        name, shape = f"x{len(self.arguments)}", self._shape
        if kind == "scalar":
            self.arguments[name] = Scalar(dtype, by_pointer=self._draw(rarely(4))), ()
            return name
        if kind == "column" and len(shape) > 1:
            self.arguments[name] = self._draw(_tensors(dtype, shape[-2:-1], -1, self._style)), shape[-2:-1]
            return f"{name}[:, None]"
        shape = shape[-1:] if kind == "row" else shape
        fast = -2 if len(shape) > 1 and self._draw(rarely(5)) else -1
        self.arguments[name] = self._draw(_tensors(dtype, shape, fast, self._style)), shape
        return name

    def finish(
        self, lines: list[str], first: Value, runs: int, problem: tuple[int, int, int] | None, **options: bool
    ) -> Computation:
        chain = Chain(first, self.declare, **options)
        # One list has too few steps to come upon the pattern that a pass looks for.
        least = [0] * (runs - 1) + [int(not problem)]
        drawn = [self._draw(st.lists(steps, min_size=size, max_size=_MOST_STEPS)) for size in least]
        for step in itertools.chain(*drawn):
            chain.add(step)
        results = dict.fromkeys([*chain.returned[-_MOST_OUTPUTS + 1 :], chain.values[-1].name])
        body = "".join(f"    {line}\n" for line in [*lines, *chain.lines, f"return {', '.join(results)}"])
        operands = sum(name in "abc" for name in self.arguments)
        specs, shapes = zip(*self.arguments.values(), strict=True)
        return Computation(f"def f({', '.join(self.arguments)}):\n{body}", specs, shapes, problem, operands)


@st.composite
def elementwise(
    draw: st.DrawFn,
    dtypes: Sequence[DataType] = ELEMENT_TYPES,
    *,
    exact_sums: bool = False,
    approximate: bool = True,
) -> Computation:
    """A chain of element operations on arrays of rank 1 to 3, scalars, rows and columns.

    With `exact_sums`, no sum of exactly summable arguments rounds, in whatever order it is taken. `approximate`
    allows functions such as exp, which a compiled kernel computes only to within a bound.
    """
    outer = draw(st.lists(st.integers(1, 5), max_size=2))
    shape = (*outer, draw(_sizes(48 if outer else 320, 8, st.booleans())))
    writer, dtype = (
        _Writer(draw, shape, _Style(draw(st.booleans()), draw(st.booleans()))),
        draw(st.sampled_from(dtypes)),
    )
    first = Value(writer.declare("full", dtype), dtype)
    return writer.finish([], first, 3, None, exact_sums=exact_sums, approximate=approximate)


@st.composite
def _operands(draw: st.DrawFn, dtype: DataType, shape: Shape, k_axis: int, scaled: bool, style: _Style) -> Spec:
    along_k = not style.is_odd(draw, 6) if scaled or dtype.bits < 8 else draw(st.booleans())
    tiles = (
        pre_tile(16, 128 if dtype.bits <= 8 else 32) if along_k and len(shape) == 2 and style.is_odd(draw, 16) else None
    )
    data = draw(_tensors(dtype, shape, k_axis if along_k else -3 - k_axis, style, tiles))
    if not scaled:
        return data
    layout = draw(st.sampled_from(list(_SCALE_LAYOUTS))) if len(shape) == 2 and style.is_odd(draw, 5) else None
    fast = -3 - k_axis if not layout and style.is_odd(draw, 6) else k_axis
    scales = draw(_tensors(t.e8m0, scales_shape(shape, k_axis, BLOCK), fast, style, layout))
    return ScaledTensor(data, scales, k_axis)


def scales_shape(shape: Shape, axis: int, block: int) -> Shape:
    return tuple(-(-size // block) if each == axis % len(shape) else size for each, size in enumerate(shape))


@st.composite
def products(
    draw: st.DrawFn,
    operands: Sequence[Operands] = OPERANDS,
    *,
    tidy: bool = False,
    exact_sums: bool = False,
    approximate: bool = True,
) -> Computation:
    """A matrix product or two, plain or block-scaled, in any layout, perhaps batched, and then an `elementwise` chain.

    `tidy` ones have aligned rows and round sizes, and the kernel is told so. The fastest paths need that.
    """
    a, b, *scaled = draw(st.sampled_from(operands))
    deep = max(a.bits, b.bits) <= 8
    ranges = (96, 16), (96, 16), (1024, 128) if deep else (192, 32)
    m, n, k = (draw(_sizes(limit, round_to, st.just(True) if tidy else st.booleans())) for limit, round_to in ranges)
    batches = draw(st.sampled_from([((), ())] * 10 + [((2,), (2,)), ((3,), ())]))
    style = _Style(tidy or not draw(rarely(4)), draw(st.booleans()), tidy)
    writer = _Writer(draw, (*batches[0], m, n), style)
    for name, dtype, shape, k_axis, has_scales in (
        ("a", a, (*batches[0], m, k), -1, scaled[0]),
        ("b", b, (*batches[1], k, n), -2, scaled[1]),
    ):
        writer.arguments[name] = draw(_operands(dtype, shape, k_axis, has_scales, style)), shape
    lhs, twice = "a", draw(rarely(10))
    if twice:
        writer.arguments["c"] = writer.arguments["b"]
    if deep and a.is_float and not scaled[0] and draw(rarely(6)):
        writer.arguments["s"] = Scalar(t.e8m0), ()
        lhs, scaled[0] = "rr.block_scale(a, s)", True
    spread = 2.0 ** (SCALE_EXPONENT * sum(scaled))
    first = Value("t0", accumulator_of(a), EXACT_LIMIT**2 * k * spread * (1 + twice), 1 / spread)
    line = f"t0 = {lhs} @ b" + f" - {lhs} @ c" * twice
    return writer.finish([line], first, 1, (m, n, k), exact_sums=exact_sums, approximate=approximate)


def computations(*, exact_sums: bool = False, approximate: bool = True) -> st.SearchStrategy[Computation]:
    """Either kind. It shrinks to element-wise work."""
    options = {"exact_sums": exact_sums, "approximate": approximate}
    return st.one_of(elementwise(**options), products(**options))  # type: ignore[arg-type]
