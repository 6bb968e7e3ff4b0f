"""Floating-point arithmetic that NumPy lacks: fused multiply-add, ordered zeros, and the small formats."""

from fractions import Fraction
from functools import cache

import numpy as np

from rrfunc.emulator.bits import Array, unsigned
from rrfunc.numerics.dtypes import DataType, e8m0


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _sum_rounded_to_odd(a: Array, b: Array) -> Array:
    """A sum that a second, narrower rounding turns into the correctly rounded one."""
    total, error = _two_sum(a, b)
    nudge = (np.abs(error) > 0) & (unsigned(total) & 1 == 0)
    return np.where(nudge, np.nextafter(total, error * np.inf), total) if nudge.any() else total


def _split(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def fma(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, rounded once."""
    if a.itemsize < 8:
        return _sum_rounded_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(a.dtype)
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _two_sum(c, product)
    multiplies = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(multiplies, total + _sum_rounded_to_odd(total_error, product_error), total)
    result = np.where(multiplies & np.isinf(c), c, result)
    # The error terms are exact only away from overflow and underflow.
    extreme = multiplies & np.isfinite(c) & (~np.isfinite(result) | (np.abs(product) < 2.0**-900))
    result[extreme] = [_exact_fma(*terms) for terms in zip(a[extreme], b[extreme], c[extreme], strict=True)]
    return result


def _exact_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return np.inf if exact > 0 else -np.inf


def minimum(a: Array, b: Array, choose: np.ufunc = np.minimum) -> Array:
    """With -0 below +0. `np.fmin` as `choose` prefers a number to a NaN."""
    return np.where(a == b, (unsigned(a) | unsigned(b)).view(a.dtype), choose(a, b))


def maximum(a: Array, b: Array, choose: np.ufunc = np.maximum) -> Array:
    return np.where(a == b, (unsigned(a) & unsigned(b)).view(a.dtype), choose(a, b))


def is_in_class(values: Array, classes: Array) -> Array:
    """Bits 0 and 1 are signalling and quiet NaN; bits 2 to 9 run from -infinity to +infinity."""
    info, size = np.finfo(values.dtype), np.abs(values)
    rank = (size > 0).astype(np.int64) + (size >= info.smallest_normal) + np.isinf(size)
    quiet = (unsigned(values) >> info.nmant - 1 & 1).astype(np.int64)
    bit = np.where(np.isnan(values), quiet, np.where(np.signbit(values), 5 - rank, 6 + rank))
    return np.asarray(classes.astype(np.int64) >> bit & 1 != 0)


def fix_quotient(quotient: Array, denominator: Array, numerator: Array) -> Array:
    """The last step of a division.

    The hardware rescales extreme operands on the way and so reaches the IEEE quotient. Here they go through
    unscaled, and this step supplies that quotient for them; ordinary operands keep the computed one.
    """
    exact = numerator / denominator
    limit = np.float64(2.0 ** (np.finfo(exact.dtype).maxexp * 0.7))
    ordinary = np.ones(exact.shape, np.bool_)
    for size in map(np.abs, (exact, denominator, numerator)):
        ordinary &= (size < limit) & (size > 1 / limit)
    return np.where(ordinary, np.copysign(quotient, exact), exact)


def without_overflow(result: Array, *sources: Array) -> Array:
    """The largest number in place of an infinity that came from finite sources, none of them a pole at zero."""
    overflowed = np.isinf(result) & (sources[0] != 0)
    for source in sources:
        overflowed &= np.isfinite(source)
    return np.where(overflowed, np.nextafter(result, result.dtype.type(0)), result)


def to_integer(values: Array, dtype: type[np.integer]) -> Array:
    """Truncate and saturate; NaN gives 0."""
    info = np.iinfo(dtype)
    wide = values.astype(np.float64)
    return np.where(np.isnan(wide), 0, wide).clip(info.min, info.max).astype(dtype)


def _largest_code(dtype: DataType) -> int:
    ones = (1 << dtype.bits - 1) - 1
    return {"ieee": ones - (1 << dtype.mantissa_bits), "nan": ones - 1}.get(dtype.specials, ones)


@cache
def values_of(dtype: DataType) -> Array:
    """The value of each code of a float of at most 16 bits."""
    codes = np.arange(1 << dtype.bits)
    if dtype is e8m0:
        return np.append(np.ldexp(1.0, codes[:-1] - 127), np.nan)
    sign, one = 1 << dtype.bits - 1, 1 << dtype.mantissa_bits
    magnitude = codes & sign - 1
    exponent, fraction = np.divmod(magnitude, one)
    values: Array = np.ldexp(fraction / one + (exponent > 0), np.maximum(exponent, 1) - dtype.bias)
    values[magnitude > _largest_code(dtype)] = np.nan
    if dtype.specials == "ieee":
        values[magnitude == _largest_code(dtype) + 1] = np.inf
    if dtype.specials == "fnuz":
        values[sign] = np.nan
    return np.where(codes & sign, -values, values)


def encode(values: Array, dtype: DataType, random: Array | None = None, saturates: bool = False) -> Array:
    """Round to nearest even, or stochastically by the top bits of `random`.

    Unless it `saturates`, overflow gives the first that the format has of infinity, NaN and its largest value.
    """
    sign, largest, lowest = 1 << dtype.bits - 1, _largest_code(dtype), 1 - dtype.bias
    size = np.fmin(np.abs(values.astype(np.float64)), 2.0**200)
    exponent = np.frexp(np.maximum(size, 2.0**lowest))[1] - 1
    steps = np.ldexp(size, dtype.mantissa_bits - exponent)
    rounded = np.rint(steps) if random is None else np.floor(steps + random * 2.0**-32)
    codes = (exponent - lowest << dtype.mantissa_bits) + rounded.astype(np.int64)
    codes = np.minimum(codes, largest + ((dtype.specials != "none") & (np.isnan(values) | (not saturates))))
    if dtype.specials == "ieee":
        codes = np.where(np.isnan(values), codes | 1 << dtype.mantissa_bits - 1, codes)
    negative = np.signbit(values) & (codes != 0) if dtype.specials == "fnuz" else np.signbit(values)
    return np.asarray((codes | negative * sign).astype(np.uint32))
