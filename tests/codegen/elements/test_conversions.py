"""Conversions in machine code give ml_dtypes' and NumPy's bits."""

import numpy as np
import pytest

from rrfunc.ir.expressions import Convert, DataFlowTag, Reinterpret, SRConvert
from rrfunc.numerics import dtypes as t
from tests.codegen.elements.harness import EMULATED, assert_same, check, corners, every_code, listing, run, samples

NARROW = [each for each in t.FLOATS if each.bits < 32]
ELEMENTS = (t.fp8, t.bf8, t.fp8_fnuz, t.bf8_fnuz, t.fp6, t.bf6, t.fp4, t.i8, t.u8)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def around_every_rounding(source):
    """Each value of each narrow type, each tie between two and past the largest, and their neighbours in `source`."""
    points = []
    for dtype in NARROW:
        values = np.unique(np.abs(every_code(dtype).astype(np.float64)))
        values = values[np.isfinite(values)]
        values = np.append(values, [2 * values[-1] - values[-2], 2 * values[-1]])
        both = np.stack([values[:-1], (values[:-1] + values[1:]) / 2])
        points.append(both if dtype.bits <= 8 else np.hstack([both[:, :20], both[:, ::251], both[:, -20:]]))
    points = np.unique(np.hstack(points).astype(source.numpy))
    near = np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])
    return np.concatenate([near, -near, corners(source)])


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize("source", [t.f32, t.f64], ids=str)
def test_narrowing_rounds_as_ml_dtypes_on_ties_overflow_nan_and_signed_zero(target, source):
    x, values = DataFlowTag(1, source), around_every_rounding(source)
    for dtype, actual in zip(NARROW, run(target, [Convert(x, each) for each in NARROW], {x: values}), strict=True):
        assert_same(actual, values.astype(dtype.numpy), f"{source} to {dtype}", values)


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize("width", [1, 5, 16])
def test_every_code_widens_as_in_ml_dtypes(target, width):
    inputs = {DataFlowTag(1, dtype): np.resize(every_code(dtype), 256) for dtype in (*ELEMENTS, t.e8m0)}
    exprs = [Convert(x, dtype) for x in inputs for dtype in (t.f32, t.f16, t.bf16)]
    for expr, actual in zip(exprs, run(target, exprs, inputs, width), strict=True):
        codes = inputs[expr.operand]
        assert_same(actual, codes.astype(np.float32).astype(expr.dtype.numpy), repr(expr), codes)


@pytest.mark.parametrize("target", EMULATED)
def test_every_16_bit_code_converts_as_in_ml_dtypes(target):
    inputs = {DataFlowTag(1, dtype): every_code(dtype) for dtype in (t.f16, t.bf16)}
    exprs = [Convert(x, dtype) for x in inputs for dtype in (t.f32, t.f16, t.bf16, t.fp8, t.bf8_fnuz)]
    for expr, actual in zip(exprs, run(target, exprs, inputs, 8), strict=True):
        codes = inputs[expr.operand]
        assert_same(actual, codes.astype(np.float32).astype(expr.dtype.numpy), repr(expr), codes)


@pytest.mark.parametrize(("index", "source"), list(enumerate(t.DTYPES)), ids=str)
def test_each_type_converts_and_reinterprets_to_each_other(index, source):
    x = DataFlowTag(1, source)
    same_size = [each for each in t.DTYPES if each.numpy.itemsize == source.numpy.itemsize]
    exprs = [Convert(x, each) for each in t.DTYPES] + [Reinterpret(x, each) for each in same_size]
    values = samples(source, 512)
    if source.is_float:  # What NaN becomes in a type without one depends on its sign, which is open.
        values = np.where(np.isnan(values), np.zeros_like(values), values)
    check(EMULATED[index % 4], exprs, {x: values}, width=2)


def test_widening_a_vector_of_five():
    x = DataFlowTag(1, t.f16)
    check("gfx942", [Convert(x, t.f32)], {x: samples(t.f16, 64)}, 5)


def test_narrowing_a_vector_that_llvm_finds_constant():
    x = DataFlowTag(1, t.u8)
    check("gfx950", [Convert(Convert(x ^ x, t.f32) + 2, t.f16)], {x: samples(t.u8, 64)})


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
@pytest.mark.parametrize("dtype", [t.f16, t.bf16, t.fp8], ids=str)
def test_narrowing_with_more_than_128_registers_live(target, dtype):
    x = DataFlowTag(1, t.f32)
    assert "v200" in listing(target, [Convert(x, dtype), x + 1], [x], 256).replace("v[200", "v200")


def test_long_integers_round_once():
    x = DataFlowTag(1, t.i64)
    values = np.array([sign * ((1 << 60) + (1 << 52) + extra) for sign in (1, -1) for extra in (-1, 0, 1)])
    (actual,) = run("gfx942", [Convert(x, t.bf16)], {x: values})
    assert (actual.astype(np.float64) / 2.0**60).tolist() == [1, 1, 1 + 2**-7, -1, -1, -1 - 2**-7]


@pytest.mark.parametrize("target", EMULATED)
def test_floats_saturate_as_integers_and_nan_is_zero(target):
    x, values = DataFlowTag(1, t.f32), np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.9, -0.9], np.float32)
    results = run(target, [Convert(x, each) for each in t.INTEGERS], {x: values})
    for actual in results:
        limits = np.iinfo(actual.dtype)
        assert actual.tolist() == [0, limits.max, limits.min, limits.max, limits.min, 2, 0]


def _decoding(x, scale, dtype):
    product = Convert(x, t.f32) * Convert(scale, t.f32)
    return product if dtype is t.f32 else Convert(product, dtype)


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize("source", ELEMENTS, ids=str)
def test_every_code_decodes_with_every_scale(target, source):
    x, scale = DataFlowTag(1, source), DataFlowTag(2, t.e8m0, 0, 0)
    codes = np.resize(np.random.default_rng(0).permutation(every_code(source)), max(1 << source.bits, 16))
    inputs = {x: np.tile(codes, 256), scale: np.repeat(every_code(t.e8m0), len(codes))}
    exprs = [_decoding(x, scale, dtype) for dtype in (t.bf16, t.f16, t.f32)]
    exact = inputs[x].astype(np.float32) * inputs[scale].astype(np.float32)
    for expr, actual in zip(exprs, run(target, exprs, inputs, 16), strict=True):
        assert_same(actual, exact.astype(expr.dtype.numpy), repr(expr), *inputs.values())


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize(("width", "step"), [(4, 0), (8, 1), (24, 0), (32, 0)])
def test_decoding_at_other_widths_and_with_a_scale_for_each_element(target, width, step):
    scale = DataFlowTag(2, t.e8m0, 0, step)
    inputs = {DataFlowTag(1, each): samples(each, 1024) for each in (t.fp4, t.fp6, t.fp8)}
    exprs = [_decoding(x, scale, t.bf16) for x in inputs]
    check(target, exprs, inputs | {scale: np.repeat(samples(t.e8m0, 1024), 1 if step else width)[:1024]}, width)


@pytest.mark.parametrize("target", EMULATED)
def test_stochastic_rounding_gives_the_same_bits_on_every_target(target):
    x, random = DataFlowTag(1, t.f32), DataFlowTag(2, t.u32)
    values = around_every_rounding(t.f32)
    bits = np.random.default_rng(0).choice([0, 1, 1 << 31, (1 << 32) - 1, *samples(t.u32, 12, 1)], len(values))
    exprs = [SRConvert(x, random, each) for each in (t.fp8, t.bf8, t.fp8_fnuz, t.bf8_fnuz)]
    check(target, exprs, {x: values, random: bits.astype(np.uint32)})


@pytest.mark.parametrize(
    ("target", "source", "scaled", "dtype", "most"),
    [
        ("gfx950", t.f32, False, t.bf16, 0.5),
        ("gfx950", t.f32, False, t.f16, 0.5),
        ("gfx950", t.fp4, True, t.bf16, 0.5),
        ("gfx950", t.fp6, True, t.bf16, 1 / 32),
        ("gfx950", t.i8, False, t.f16, 1.25),
        ("gfx942", t.fp4, True, t.bf16, 2.5),
        ("gfx942", t.fp6, True, t.bf16, 4),
        ("gfx942", t.fp8, True, t.bf16, 5),
        ("gfx942", t.fp8, False, t.f16, 3),
        ("gfx942", t.fp8_fnuz, False, t.bf16, 1),
    ],
)
def test_instructions_for_each_element(target, source, scaled, dtype, most):
    x, scale, addressing = DataFlowTag(1, source), DataFlowTag(2, t.e8m0, 0, 0), 16
    expr = _decoding(x, scale, dtype) if scaled else Convert(x, dtype)
    assert listing(target, [expr], [x, scale], 32).count("\tv_") <= 32 * most + addressing
