"""Each element function on each type, in machine code, against NumPy and ml_dtypes."""

import math

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.errors import CommandError
from rrfunc.frontend.elements import apply
from rrfunc.frontend.promotion import Operand, constant
from rrfunc.ir import expressions as e
from rrfunc.ir.evaluate import evaluate
from rrfunc.numerics import dtypes as t
from tests.codegen.elements.harness import EMULATED, assert_same, check, corners, listing, run, samples

UNARY = ["negative", "absolute", "invert", "square", "isnan", "sqrt", "logical_not"]
BINARY = [
    *["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "minimum", "maximum"],
    *["left_shift", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_xor"],
    *["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"],
]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pairs(dtype, count=1024):
    """Each two corners, then other samples."""
    first, second = (each.ravel()[:: 1 + each.size // 600] for each in np.meshgrid(corners(dtype), corners(dtype)))
    return [
        np.concatenate([start, np.random.default_rng(seed).permutation(samples(dtype, count, seed))])[:count]
        for seed, start in enumerate((first, second))
    ]


def defined_on(operands):
    found = {}
    for name in UNARY + BINARY:
        try:
            found[name] = apply(name, tuple(map(Operand, operands[: 1 + (name in BINARY)]))).expr
        except CommandError:
            continue
    return found


def numpy_result(name, lhs, rhs):
    """With no NaN made in a type that has none, since what it becomes depends on its sign."""
    operands = (lhs, rhs)[: 1 + (name in BINARY)]
    dtype, result = t.as_dtype(lhs.dtype), getattr(np, name)(*operands)
    if not dtype.is_float or result.dtype == bool:
        return result, np.ones(len(lhs), bool)
    wide = getattr(np, name)(*[each.astype(np.float64 if dtype is t.f64 else np.float32) for each in operands])
    two_zeros = (lhs == 0) & (rhs == 0) & (name in ("minimum", "maximum"))
    # ml_dtypes' own floor_divide and remainder differ from NumPy's at zeros and infinities.
    result = wide.astype(lhs.dtype) if name in ("floor_divide", "remainder") else result
    return result, ~two_zeros & ~(np.isnan(wide) & (dtype.specials == "none"))


@pytest.mark.parametrize("dtype", t.DTYPES, ids=str)
@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_each_function_gives_numpys_bits(target, dtype):
    tags, (lhs, rhs) = (e.DataFlowTag(1, dtype), e.DataFlowTag(2, dtype)), pairs(dtype)
    exprs, inputs = defined_on(tags), dict(zip(tags, (lhs, rhs), strict=True))
    assert len(exprs) >= 20
    for (name, expr), actual in zip(exprs.items(), run(target, list(exprs.values()), inputs, 2), strict=True):
        expected, settled = numpy_result(name, lhs, rhs)
        for judged in (actual, evaluate(expr, inputs.__getitem__)):
            assert_same(judged[settled], expected[settled], name, lhs[settled], rhs[settled])


@pytest.mark.parametrize("dtype", [t.f64, t.f32, t.f16, t.bf16, t.i8, t.i32, t.u64], ids=str)
@pytest.mark.parametrize("target", ["gfx90a", "gfx950"])
def test_the_other_targets_agree_at_an_odd_width(target, dtype):
    tags = e.DataFlowTag(1, dtype), e.DataFlowTag(2, dtype)
    exprs = [expr for name, expr in defined_on(tags).items() if name not in ("remainder", "floor_divide")]
    check(target, exprs, dict(zip(tags, pairs(dtype, 768), strict=True)), 3)


@pytest.mark.parametrize("dtype", [t.i8, t.i32, t.i64, t.u16, t.u64], ids=str)
def test_constant_divisors_and_counts(dtype):
    x, values = e.DataFlowTag(1, dtype), samples(dtype, 256)
    numbers = [0, 1, 8, 7, 100] + [-1, -4, -7] * dtype.is_signed
    cases = [(name, each) for name in ("floor_divide", "remainder", "left_shift", "right_shift") for each in numbers]
    exprs = [apply(name, (Operand(x), constant(number))).expr for name, number in cases]
    for (name, number), actual in zip(cases, run("gfx950", exprs, {x: values}, 1), strict=True):
        assert_same(actual, getattr(np, name)(values, number), f"{name} {number}", values)


@pytest.mark.parametrize("dtype", [t.u32, t.i32, t.i64], ids=str)
def test_division_of_values_that_are_known_to_fit_24_bits(dtype):
    x, y = e.DataFlowTag(1, dtype), e.DataFlowTag(2, t.u8)
    dividends = np.arange(12_918_000, 12_918_000 + 4096).astype(dtype.numpy)
    masked, divisor = x & 0xFFFFFF, e.Convert(y, dtype)
    inputs = {x: dividends, y: np.resize(np.array([7, 3, 11, 13, 255], np.uint8), 4096)}
    check("gfx942", [masked // 7, masked % 7, masked // divisor, masked % divisor], inputs, 1)


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize("dtype", [t.f64, t.f32, t.f16], ids=str)
def test_only_fma_is_fused(target, dtype):
    tags = [e.DataFlowTag(tag, dtype) for tag in (1, 2, 3)]
    tiny = 2.0**-dtype.mantissa_bits
    inputs = {x: np.array([value], dtype.numpy) for x, value in zip(tags, (1 + tiny, 1 - tiny, -1), strict=True)}
    fused, plain = run(target, [e.MultiplyAdd(*tags), tags[0] * tags[1] + tags[2]], inputs)
    assert (fused[0], plain[0]) == (-tiny * tiny, 0)
    check(target, [e.MultiplyAdd(*tags)], {x: samples(dtype, 512, x.tag)[:: (-1) ** x.tag] for x in tags})


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize(("width", "step"), [(1, 1), (3, 1), (4, 1), (4, 0)])
def test_a_product_that_is_converted_keeps_the_sign_of_zero(target, width, step):
    x, y = e.DataFlowTag(1, t.f16, 0, step), e.DataFlowTag(2, t.f32, 0, step)
    inputs = {x: np.array([-0.0, 0.0] * 6, np.float16), y: np.array([3, -3] * 6, np.float32)}
    (actual,) = run(target, [e.Convert(e.Convert(x, t.f32) * y, t.f16)], inputs, width)
    assert np.signbit(actual).all()


@pytest.mark.parametrize("target", EMULATED)
def test_negative_zero_is_the_lesser(target):
    x, y = e.DataFlowTag(1, t.f32), e.DataFlowTag(2, t.f32)
    inputs = {x: np.array([-0.0, 0.0], np.float32), y: np.array([0.0, -0.0], np.float32)}
    least, greatest = run(target, [e.Minimum(x, y), e.Maximum(x, y)], inputs)
    assert np.signbit(least).all() and not np.signbit(greatest).any()
    check(target, [e.Minimum(x, y), e.Maximum(x, y)], inputs)


@pytest.mark.parametrize("target", EMULATED)
def test_the_shift_register_steps_as_rocrollers(target):
    x = state = e.DataFlowTag(1, t.u32)
    exprs = [state := e.RandomNumber(state) for _ in range(4)]
    inputs = {x: np.array([0xC0000001, 0], np.uint32)}
    assert np.transpose(run(target, exprs, inputs)).tolist() == [[0x800000C7, 0x14B, 0x296, 0x52C], [0] * 4]
    check(target, exprs, inputs)


@pytest.mark.parametrize("dtype", [t.f64, t.f32, t.f16, t.bf16, t.fp8, t.fp4, t.i8, t.u64], ids=str)
def test_every_operation_compiles_for_gfx1250_which_is_not_emulated(dtype):
    tags = [e.DataFlowTag(1, dtype), e.DataFlowTag(2, dtype)]
    exprs = [*defined_on(tags).values(), *[e.Convert(tags[0], each) for each in t.DTYPES]]
    exprs += [apply(name, (Operand(tags[0]),)).expr for name in ("exp", "exp2", "log", "tanh", "silu", "gelu")]
    assert listing("gfx1250", exprs, tags, 2).count("global_store") >= len(exprs)


def test_a_deep_expression_needs_no_recursion():
    x = total = e.DataFlowTag(1, t.i32)
    for step in range(1500):
        total = total ^ step if step % 2 else total + x
    inputs = {x: samples(t.i32, 64)}
    assert_same(run("gfx950", [total], inputs, 1)[0], evaluate(total, inputs.__getitem__), "the chain")


def test_evaluate_takes_indices():
    size = e.Argument("size", 0, 1 << 44, 1)
    expr = e.BitLength(e.AtLaunch(e.ceil_divide(size, 32)))
    sizes = [0, 1, 33, 1 << 44]
    assert evaluate(expr, lambda _: sizes).tolist() == [math.ceil(each / 32).bit_length() for each in sizes]


def test_bf16_literals_round_as_ml_dtypes():
    values = [0.1, -0.0, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-40, -(2.0**-134), 1e-40, 3.4e38, -math.inf, math.nan]
    for value, expected in zip(values, np.array(values).astype(t.bf16.numpy), strict=True):
        assert_same(evaluate(e.literal(value, t.bf16), None), expected, value)
        assert_same(e.literal(value, t.bf16).value, float(expected), value)


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1201"])
def test_a_product_of_bytes_is_not_mistaken_for_a_dot_product(target):
    def rounded_square(x):
        square = x.astype(np.int32) * x.astype(np.int32)
        return square + (square >> 28)

    x = np.arange(-128, 128).astype(np.int8)
    np.testing.assert_array_equal(rr.jit(rounded_square, device=f"emulator:{target}")(x), rounded_square(x))


@pytest.mark.parametrize("target", ["gfx90a", "gfx950", "gfx1201"])
@pytest.mark.parametrize("dtype", [rr.f64, rr.f32, rr.f16, rr.bf16], ids=str)
def test_taking_from_zero_is_no_negation(dtype, target):
    def signs(x, y):
        fused = rr.fma(x, -1.0, 0.0) if dtype is not rr.bf16 else x
        return (
            fused * y,
            (0.0 - x) * y,
            (-x + 0.0) * y,
            y / (0 - x),
            (x * -1.0 + 0.0) * y,
            (-0.0 - x) * y,
            (0.0 - x * y) * y,
        )

    x, y = np.array([[0.0, -0.0, 2.0, 0.0], [1.0, 1.0, 1.0, -2.0]]).astype(dtype.numpy)
    with np.errstate(divide="ignore"):
        expected = tuple(each.astype(dtype.numpy) for each in signs(x, y))

    rr.testing.assert_same_bits(rr.jit(signs, f"emulator:{target}")(x, y), expected)
