"""NumPy's answer to D = alpha A B + beta C, and how far from it a right result may be, element by element."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rrfunc.arrays.views import Array
from rrfunc.numerics.dtypes import DataType, as_dtype
from rrfunc.tuning.samples import significant_bits


class Comparison(NamedTuple):
    elements: int = 0
    exact: int = 0
    """How many elements have only one right value."""
    wrong: int = 0
    first_wrong: str = ""
    largest_error: float = 0.0
    """From NumPy's result rounded to D's type."""
    squared_error: float = 0.0
    squared_size: float = 0.0

    @property
    def rnorm(self) -> float:
        """The relative error in the Frobenius norm, which is what rocRoller judges by."""
        return math.sqrt(self.squared_error / self.squared_size) if self.squared_size else self.squared_error


def combined(parts: Iterable[Comparison]) -> Comparison:
    total = Comparison()
    for part in parts:
        total = Comparison(
            total.elements + part.elements,
            total.exact + part.exact,
            total.wrong + part.wrong,
            total.first_wrong or part.first_wrong,
            float(np.maximum(total.largest_error, part.largest_error)),
            total.squared_error + part.squared_error,
            total.squared_size + part.squared_size,
        )
    return total


def compare(
    d: Array,
    a: Array,
    b: Array,
    c: Array,
    alpha: float,
    beta: float,
    accumulator: DataType,
    origin: tuple[int, int] = (0, 0),
) -> Comparison:
    """Judge `d`, the block of D at `origin`, given as f64 the rows of A and the columns of B that make it."""
    with np.errstate(all="ignore"):
        low, middle, high = (each.astype(np.float64) for each in _bounds(a, b, c, alpha, beta, accumulator, d.dtype))
        actual = d.astype(np.float64)
        same = (actual == middle) | (np.isnan(actual) & np.isnan(middle))
        wrong = ~(same | ((low <= actual) & (actual <= high)))
        error = np.where(same, 0.0, abs(actual - middle))
    first = ""
    if wrong.any():
        i, j = np.unravel_index(wrong.argmax(), wrong.shape)
        first = f"D[{origin[0] + i}, {origin[1] + j}] is {actual[i, j]:.9g}, not {middle[i, j]:.9g}"
    size = np.square(middle[np.isfinite(middle)]).sum()
    exact = int((low == high).sum())
    largest, squared = float(error.max(initial=0)), float(np.square(error).sum())
    return Comparison(d.size, exact, int(wrong.sum()), first, largest, squared, float(size))


def _bounds(
    a: Array, b: Array, c: Array, alpha: float, beta: float, accumulator: DataType, dtype: "np.dtype[Any]"
) -> list[Array]:
    """The least right result, NumPy's own, and the greatest."""
    product, slack = _product(a, b, accumulator)
    if as_dtype(dtype).is_integer:
        return [(int(alpha) * product.astype(np.int64) + int(beta) * c.astype(np.int64)).astype(dtype)] * 3
    scaled, added = alpha * product, beta * c.astype(np.float64) if beta else np.zeros_like(product)
    # Either of those two products may be rounded before they are added.
    working = np.finfo(np.float32 if accumulator.is_float and accumulator.bits < 64 else np.float64)
    unrounded = (scaled.astype(working.dtype) == scaled) & (added.astype(working.dtype) == added)
    if working.bits == 64:
        unrounded &= all(abs(math.frexp(factor)[0]) in (0, 0.5) for factor in (alpha, beta))
    rounding = float(working.eps) * (abs(scaled) + abs(added)) + float(working.smallest_subnormal)
    slack = abs(alpha) * slack + np.where(unrounded, 0, rounding)
    return [(scaled + added + side * slack).astype(working.dtype).astype(dtype) for side in (-1, 0, 1)]


def _product(a: Array, b: Array, accumulator: DataType) -> tuple[Array, Array]:
    """A B, and the most that rounding the sums can move each element: 0 where no partial sum needs rounding."""
    product, magnitude = a @ b, abs(a) @ abs(b)
    if accumulator.is_integer:
        return product, np.zeros_like(product)
    precision, depth = 2.0 ** significant_bits(accumulator), a.shape[1]
    summable = magnitude <= precision * np.outer(_grain(a), _grain(b.T))
    # The worst case of `depth` roundings would pass nearly anything in a long sum; errors add as a random walk.
    roundings = min(depth + 1, 8 * math.sqrt(depth))
    return product, np.where(summable | (magnitude == 0), 0, 2 * roundings * magnitude / precision)


def _grain(rows: Array) -> Array:
    """For each row, the largest power of two that divides all of it."""
    fractions, exponents = np.frexp(np.where(np.isfinite(rows), rows, 0))
    digits = np.ldexp(fractions, 53).astype(np.int64)
    lowest = np.ldexp((digits & -digits).astype(np.float64), exponents - 53)
    grain: Array = lowest.min(axis=1, where=digits != 0, initial=np.inf)
    return grain
