"""The error bounds that docs/functions.md states, for AMD's instructions and for the expansions of any target."""

import math

import numpy as np
import pytest

from rrfunc.codegen.elements import transcendentals
from rrfunc.frontend.elements import apply
from rrfunc.frontend.promotion import Operand
from rrfunc.ir import expressions as e
from rrfunc.ir.evaluate import evaluate
from rrfunc.numerics import dtypes as t
from tests.codegen.elements.harness import EMULATED, assert_same, corners, every_code, run, samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _inner(x):
    return np.sqrt(8 / np.longdouble(math.pi)) * (x + 0.044715 * x**3)


def _normal_cdf(x):
    return np.vectorize(math.erfc)((-x / np.sqrt(np.longdouble(2))).astype(float)) / 2


# The function, and its bound in ulps.
BOUNDS = {
    "exp": (np.exp, lambda x: 2),
    "exp2": (np.exp2, lambda x: 2),
    "log": (np.log, lambda x: 3),
    "tanh": (np.tanh, lambda x: 4),
    "sigmoid": (_sigmoid, lambda x: 4 + 2 * np.maximum(-x, 0)),
    "silu": (lambda x: x * _sigmoid(x), lambda x: 4 + 2 * np.maximum(-x, 0)),
    "gelu": (lambda x: x * _normal_cdf(x), lambda x: 8 + 2 * np.minimum(x, 0) ** 2),
    "gelu_tanh": (lambda x: x * _sigmoid(_inner(x)), lambda x: 4 + 4 * np.maximum(-_inner(x), 0)),
}
# These may take a subnormal sigmoid or tail as 0.
FLUSHED = ("sigmoid", "silu", "gelu", "gelu_tanh")


def arguments(dtype):
    random = np.random.default_rng(0)
    spreads = [random.uniform(-limit, limit, 2048) for limit in (1e-3, 1, 4, 16, 0.85 * dtype.bias, 1.1 * dtype.bias)]
    near_one = 1 + random.normal(0, 1e-3, 512)
    return np.concatenate([corners(dtype), samples(dtype, 2048), *spreads, near_one]).astype(dtype.numpy)


def assert_within_bound(name, actual, values):
    function, bound = BOUNDS[name]
    wide, info = values.astype(np.longdouble), np.finfo(values.dtype)
    exact = function(wide)
    rounded = exact.astype(values.dtype)
    settled = ~np.isfinite(rounded) | ~np.isfinite(values) | (values == 0)
    assert_same(actual[settled], rounded[settled], name, values[settled])
    ulp = np.spacing(np.minimum(np.abs(rounded), info.max / 2)).astype(np.longdouble) * (
        1 + (abs(rounded) > info.max / 2)
    )
    allowed = bound(wide) * ulp + (name in FLUSHED) * info.smallest_normal * np.maximum(np.abs(wide), 1)
    excess = np.where(settled, 0, np.abs(actual - exact) / allowed)
    assert excess.max() <= 1, f"{name}({values[excess.argmax()]}) is off by {excess.max()} of its bound"


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize("dtype", [t.f32, t.f64], ids=str)
def test_each_function_is_within_its_bound(target, dtype):
    x, values = e.DataFlowTag(1, dtype), arguments(dtype)
    results = run(target, [apply(name, (Operand(x),)).expr for name in BOUNDS], {x: values}, 2)
    for name, actual in zip(BOUNDS, results, strict=True):
        assert_within_bound(name, actual, values)


@pytest.mark.parametrize("dtype", [t.f32, t.f64], ids=str)
def test_evaluate_is_within_the_bounds_too(dtype):
    values = arguments(dtype)
    for name in BOUNDS:
        expr = apply(name, (Operand(e.DataFlowTag(1, dtype)),)).expr
        assert_within_bound(name, evaluate(expr, lambda _: values), values)


def test_the_expansions_for_targets_without_instructions_are_within_the_bounds():
    x, values = e.DataFlowTag(1, t.f32), arguments(t.f32)
    exprs = {
        "exp": transcendentals.exponential(e.Exponential(x)),
        "exp2": transcendentals.exponential2(e.Exponential2(x)),
        "log": transcendentals.logarithm(e.Logarithm(x)),
    }
    for name, actual in zip(exprs, run("gfx942", list(exprs.values()), {x: values}), strict=True):
        assert_within_bound(name, actual, values)


@pytest.mark.parametrize("dtype", [t.f16, t.bf16, t.fp8], ids=str)
def test_narrow_floats_are_off_by_one_code_at_most(dtype):
    x, values = e.DataFlowTag(1, dtype), every_code(dtype)[:: 1 if dtype.bits == 8 else 7]
    exprs = [apply(name, (Operand(x),)).expr for name in BOUNDS]
    for name, actual in zip(BOUNDS, run("gfx950", exprs, {x: values}), strict=True):
        exact = BOUNDS[name][0](values.astype(np.float64).astype(np.longdouble)).astype(np.float64)
        expected = exact.astype(dtype.numpy)
        assert (np.isnan(actual) == np.isnan(expected)).all(), name
        distance = np.abs(actual.view(f"u{actual.itemsize}").astype(int) - expected.view(f"u{actual.itemsize}"))
        assert (distance[(np.abs(exact) > 2.0**-119) & ~np.isnan(expected)] <= 1).all(), name
