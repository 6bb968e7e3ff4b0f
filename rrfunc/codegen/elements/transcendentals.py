"""Transcendental functions of f32 and f64, from range reductions and polynomials."""

import math

from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements.primitives import equals, exceeds, expand, fma, polynomial, times, where
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, like
from rrfunc.numerics.dtypes import f32, f64
from rrfunc.targets import Target

_LOG2_E = math.log2(math.e)
_LN2_PARTS = {f32: (0.693145751953125, 1.4286068203094173e-06), f64: (0.6931471803691238, 1.9082149292705877e-10)}
"""The first part is so short that its product with any exponent is exact."""
_EXP_DEGREE = {f32: 7, f64: 13}
_LOG_TERMS = {f32: 4, f64: 10}

# Chebyshev interpolants of tail(z) * exp(z * z / 2) / t in u = 1 - 2t, where t = 4 / (z + 4) and tail is the
# normal distribution's. They cover each z whose tail the type can hold.
# fmt: off
_NORMAL_TAIL = {
    f32: (0.000110551427, 0.000404987989, -0.000919080489, -0.00189755687, 0.0151091721, -0.0466275375, 0.0967836496,
          -0.151974301, 0.188821291),
    f64: (-2.413356355057126e-10, 1.8173863697566723e-11, 3.4810059983754273e-09, 3.644648336759115e-09,
          -1.9095205133726126e-08, -3.856580134192769e-08, 6.592062144101906e-08, 2.549512129533793e-07,
          -1.56283026011967e-07, -1.479723182940809e-06, 1.7875139898040247e-07, 8.786045289440243e-06,
          -4.769666329153394e-07, -5.777370457984405e-05, 3.333606350476228e-05, 0.0004077046104725899,
          -0.0008699230905606333, -0.0018850472413982648, 0.015099143722674867, -0.04663046448992354,
          0.09678435018555472, -0.15197416049297294, 0.18882128260393788),
}
# fmt: on


def _nearest_integer(x: Expr) -> tuple[Expr, Expr]:
    """As a float and as an integer. Adding a large constant leaves it in the low bits."""
    magic, signed = like(x, 1.5 * 2**x.dtype.mantissa_bits), p.SIGNED[x.dtype.bits]
    shifted = x + magic
    return shifted - magic, e.Reinterpret(shifted, signed) - e.Reinterpret(magic, signed)


def _power_of_two(x: Expr, exponent: Expr) -> Expr:
    return e.Reinterpret((exponent + x.dtype.bias) << x.dtype.mantissa_bits, x.dtype)


def _small_expm1(x: Expr) -> Expr:
    """For |x| up to log(2) / 2."""
    terms = [1 / math.factorial(power) for power in range(_EXP_DEGREE[x.dtype], 1, -1)]
    return fma(x * x, polynomial(x, terms), x)


def _reduced_expm1(x: Expr) -> tuple[Expr, Expr]:
    """(q, n), such that exp(x) is (1 + q) * 2**n."""
    whole, exponent = _nearest_integer(times(x, _LOG2_E))
    high, low = _LN2_PARTS[x.dtype]
    return _small_expm1(fma(whole, -low, fma(whole, -high, x))), exponent


def _scaled(fraction: Expr, exponent: Expr) -> Expr:
    """Two steps reach both the subnormals and infinity."""
    half = exponent >> 1
    return (fraction + 1) * _power_of_two(fraction, half) * _power_of_two(fraction, exponent - half)


def _clamped(x: Expr) -> Expr:
    """To where exp and exp2 have long since reached 0 or infinity. NaN stays."""
    limit = 1.25 * x.dtype.bias
    return where(exceeds(e.Absolute(x), limit), p.CopySign(like(x, limit), x), x)


@expand.register(e.Exponential, Target)
def exponential(expr: e.Exponential, *_: object) -> Expr:
    return _scaled(*_reduced_expm1(_clamped(expr.operand)))


@expand.register((e.Exponential2, p.QuickExponential2), Target)
def exponential2(expr: e.Unary, *_: object) -> Expr:
    x = _clamped(expr.operand)
    whole, exponent = _nearest_integer(x)
    return _scaled(_small_expm1(times(x - whole, math.log(2))), exponent)


@expand.register(p.Reciprocal, Target)
def reciprocal(expr: p.Reciprocal, *_: object) -> Expr:
    return e.Divide(like(expr, 1), expr.operand)


@expand.register(e.Logarithm, Target)
def logarithm(expr: e.Logarithm, *_: object) -> Expr:
    x, dtype, signed = expr.operand, expr.dtype, p.SIGNED[expr.dtype.bits]
    subnormal = x < like(x, 2.0 ** (1 - dtype.bias))
    bits = e.Reinterpret(where(subnormal, times(x, 2.0**dtype.bits), x), signed)
    exponent = (bits - e.Reinterpret(like(x, math.sqrt(0.5)), signed)) >> dtype.mantissa_bits
    fraction = e.Reinterpret(bits - (exponent << dtype.mantissa_bits), dtype) - 1
    whole = e.Convert(e.Convert(where(subnormal, exponent - dtype.bits, exponent), p.SIGNED[32]), dtype)
    # With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s * (f - 2s^2/3 - 2s^4/5 - ...).
    ratio = e.Divide(fraction, fraction + 2)
    series = polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(_LOG_TERMS[dtype], 0, -1)])
    high, low = _LN2_PARTS[dtype]
    result = fma(whole, high, fma(ratio, fma(ratio * ratio, series, e.Negate(fraction)), times(whole, low)) + fraction)
    special = where(equals(x, 0), -math.inf, where(x < 0, math.nan, x))
    return where(exceeds(x, 0) & (x < like(x, math.inf)), result, special)


@expand.register(e.Tanh, Target)
def _tanh(expr: e.Tanh, *_: object) -> Expr:
    """With g = exp(2|x|) - 1, it is g / (g + 2), which is 1 - 2 / (g + 2)."""
    size = e.Absolute(expr.operand)
    fraction, exponent = _reduced_expm1(where(exceeds(size, 20), 40, size + size))
    power = _power_of_two(size, exponent)
    growth = fma(fraction, power, power - 1)
    inverse = p.Reciprocal(growth + 2)
    return p.CopySign(where(exceeds(growth, 2), fma(inverse, -2, 1), growth * inverse), expr.operand)


def _quick_exp(x: Expr, factor: float) -> Expr:
    """exp(x * factor), with an error that grows with the exponent."""
    return p.QuickExponential2(times(x, factor * _LOG2_E)) if x.dtype is f32 else e.Exponential(times(x, factor))


expand.register(e.Sigmoid, Target)(lambda expr, *_: p.Reciprocal(_quick_exp(expr.operand, -1) + 1))


@expand.register(e.NormalCdf, Target)
def _normal_cdf(expr: e.NormalCdf, *_: object) -> Expr:
    x = expr.operand
    quarter = p.Reciprocal(e.Absolute(x) + 4)
    tail = polynomial(fma(quarter, -8, 1), [4 * each for each in _NORMAL_TAIL[x.dtype]]) * quarter
    tail = tail * _quick_exp(x * x, -0.5)
    return where(x < 0, tail, like(x, 1) - tail)
