"""Strategies for small Python functions that both NumPy and `trace` can run, with their arguments' types and shapes."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from attrs import evolve, frozen
from hypothesis import strategies as st

from rrfunc.arrays.binding.samples import EXACT_LIMIT, SCALE_EXPONENT
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import Shape
from rrfunc.frontend import Command, Scalar, ScaledTensor, Spec, functions, trace
from rrfunc.numerics import dtypes as t
from rrfunc.numerics.dtypes import DataType
from rrfunc.testing.chains import ELEMENT_TYPES, Chain, Value, rarely, steps
from rrfunc.testing.operands import (
    OPERANDS,
    Operands,
    Style,
    any_operands,
    blocks,
    operand_specs,
    product_type,
    scale_layouts,
    scales_shape,
    tensors,
)
from rrfunc.testing.reference import on_numpy

_MOST_STEPS, _MOST_OUTPUTS = 5, 4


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

    @cached_property
    def command(self) -> Command:
        # Running the very text that a failure prints keeps the two from ever disagreeing.
        namespace: dict[str, Any] = {"rr": functions, "np": np}
        exec(self.source, namespace)
        return trace(namespace["f"], *self.specs)

    @property
    def product_type(self) -> DataType:
        return product_type(*(t.f32 if isinstance(each, ScaledTensor) else each.dtype for each in self.specs[:2]))

    def expected(self, *arguments: Any) -> Any:
        """What NumPy computes. A product or a sum is exact only for exactly summable arguments."""
        values = [
            each.dequantize() if isinstance(each, BlockScaled) else each.unpack() if isinstance(each, Stored) else each
            for each in arguments
        ]
        values[: self.operands] = (each.astype(self.product_type.numpy) for each in values[: self.operands])
        with np.errstate(all="ignore"):
            return on_numpy(self.source)(*values)


def _sizes(limit: int, round_to: int, is_round: st.SearchStrategy[bool]) -> st.SearchStrategy[int]:
    """Spread over the whole range, which hypothesis's own integers are not, and often a round number."""
    parts = st.integers(0, limit // round_to - 1), st.integers(1, round_to), is_round
    return st.builds(lambda whole, part, rounded: whole * round_to + (round_to if rounded else part), *parts)


class Writer:
    """The function so far."""

    def __init__(self, draw: st.DrawFn, shape: Shape, style: Style) -> None:
        self._draw, self._shape, self._style = draw, shape, style
        self.arguments: dict[str, tuple[Spec, Shape]] = {}

    def declare(self, kind: str, dtype: DataType) -> str:
        name, shape = f"x{len(self.arguments)}", self._shape
        if kind == "number":
            self.arguments[name] = Scalar(t.f64 if dtype.is_float else t.i64, weak=True), ()
            # Every type holds each of these.
            return self._draw(st.sampled_from(("abs({0} % 4)", "({0} * {0} % 4)", "({0} > 1)"))).format(name)
        if kind == "scalar":
            self.arguments[name] = Scalar(dtype, by_pointer=self._draw(rarely(4))), ()
            return name
        if kind == "column" and len(shape) > 1:
            self.arguments[name] = self._draw(tensors(dtype, shape[-2:-1], -1, self._style)), shape[-2:-1]
            return f"{name}[:, None]"
        shape = shape[-1:] if kind == "row" else shape
        fast = -2 if len(shape) > 1 and self._draw(rarely(5)) else -1
        self.arguments[name] = self._draw(tensors(dtype, shape, fast, self._style)), shape
        return name

    def scale_apart(self, shape: Shape) -> str:
        """`a` times one more argument: a scalar, or scales of which any axis may be broadcast."""
        if not self._style.is_odd(self._draw, 2):
            self.arguments["s"] = Scalar(t.e8m0), ()
            return "rr.block_scale(a, s)"
        block = self._draw(blocks(self._style))
        shape = tuple(self._draw(st.sampled_from((size, 1))) for size in scales_shape(shape, -1, block))
        layout = self._draw(scale_layouts(self._style, len(shape)))
        scales = tensors(t.e8m0, shape, -1, self._style._replace(literal_ones=True), layout)
        self.arguments["s"] = self._draw(scales), shape
        return f"rr.block_scale(a, s, -1, {block})"

    def finish(
        self, lines: list[str], first: Value, runs: int, problem: tuple[int, int, int] | None, **options: bool
    ) -> Computation:
        chain = Chain(first, self.declare, **options)
        # One list has too few steps to come upon the pattern that a pass looks for.
        least = [0] * (runs - 1) + [int(not lines)]
        drawn = [self._draw(st.lists(steps, min_size=size, max_size=_MOST_STEPS)) for size in least]
        for step in itertools.chain(*drawn):
            chain.add(step)
        if self._style.is_odd(self._draw, 4 if problem else 12):
            chain.convert_result(self._draw(st.integers(0, len(t.DTYPES) - 1)))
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
        Writer(draw, shape, Style(draw(st.booleans()), draw(st.booleans()))),
        draw(st.sampled_from(dtypes)),
    )
    first = Value(writer.declare("full", dtype), dtype)
    return writer.finish([], first, 3, None, exact_sums=exact_sums, approximate=approximate)


@st.composite
def products(
    draw: st.DrawFn,
    operands: Sequence[Operands] | None = None,
    *,
    tidy: bool = False,
    exact_sums: bool = False,
    approximate: bool = True,
) -> Computation:
    """A matrix product or two, plain or block-scaled, in any layout, perhaps batched, and then an `elementwise` chain.

    Unless `operands` are given, a few have any types at all. A few are broadcast, or have scales that are.
    `tidy` ones have aligned rows and round sizes, and the kernel is told so. The fastest paths need that.
    """
    style = Style(tidy or not draw(rarely(4)), draw(st.booleans()), tidy)
    is_any = operands is None and style.is_odd(draw, 4)
    a, b, *scaled = draw(any_operands() if is_any else st.sampled_from(operands or OPERANDS))
    deep = max(a.bits, b.bits) <= 8 and not is_any
    ranges = (96, 16), (96, 16), (1024, 128) if deep else (192, 32)
    sizes = [draw(_sizes(limit, round_to, st.just(True) if tidy else st.booleans())) for limit, round_to in ranges]
    m, n, k = (1 if style.is_odd(draw, 24) else size for size in sizes)
    batches = draw(st.sampled_from([((), ())] * 10 + [((2,), (2,)), ((3,), ()), ((2,), (1,))]))
    shapes = (*batches[0], m, k), (*batches[1], k, n)
    lone = [((1, k), (k, n)), ((m, k), (k, 1)), ((1, k), (k, 1)), ((k,), (k, n)), ((k,), (k,))]
    is_broadcast = not batches[0] and style.is_odd(draw, 6)
    if is_broadcast:
        shapes = draw(st.sampled_from(lone))
    own_style = style._replace(literal_ones=True) if is_broadcast or batches[1] == (1,) else style
    writer = Writer(draw, (*batches[0], m, n), own_style)
    for name, dtype, shape, k_axis, has_scales in zip("ab", (a, b), shapes, (-1, -2), scaled, strict=True):
        writer.arguments[name] = (
            draw(operand_specs(dtype, shape, max(k_axis, -len(shape)), has_scales, own_style)),
            shape,
        )
    dtype = product_type(a, b)
    lhs, twice = "a", dtype is not t.bool_ and draw(rarely(10))
    if twice:
        writer.arguments["c"] = writer.arguments["b"]
    if a.is_float and a.bits <= 16 and not scaled[0] and draw(rarely(6)):
        lhs, scaled[0] = writer.scale_apart(shapes[0]), True
    spread = 2.0 ** (SCALE_EXPONENT * (sum(scaled) + (a, b).count(t.e8m0)))
    line = f"t0 = {lhs} @ b" + f" - {lhs} @ c" * twice + (f" + {writer.declare('full', dtype)}" if is_broadcast else "")
    first = Value("t0", dtype, EXACT_LIMIT**2 * k * spread * (1 + twice) + EXACT_LIMIT * is_broadcast, 1 / spread)
    return writer.finish([line], first, 1, (m, n, k), exact_sums=exact_sums, approximate=approximate)


@st.composite
def crowded(draw: st.DrawFn, functions: st.SearchStrategy[Computation], most: int = 400) -> Computation:
    """The same functions, with up to `most` values that are all live at once before the last result."""
    old, count = draw(functions), draw(st.integers(2, most))
    *lines, last = old.source.splitlines()
    name = last.split()[-1]
    lines += [
        f"    live = [{name}.astype('float32') * (i + 0.5) for i in range({count})]",
        f"    {name} = live[0]",
        "    for each in live:",
        f"        {name} = rr.maximum({name}, each)",
        "    for each in live:",
        f"        {name} = {name} - each",
    ]
    return evolve(old, source="\n".join([*lines, last, ""]))
