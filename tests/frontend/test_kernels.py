"""Each feature of tracing and of `Command`, through to machine code."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc import ops
from tests.frontend import commands
from tests.frontend.commands import matrix
from tests.frontend.running import assert_gives, assert_like_numpy, integers, scales, spec_of

X, W, ROW, COLUMN = integers(19, 37), integers(37, 21), integers(21), integers(19)
SQUARE, BATCH = integers(21, 21), integers(3, 19, 37)
SMALL = rr.Schedule(tile=(32, 32, 128))

ELEMENT_WISE = {
    "copy": (lambda x: x, X),
    "transpose": (lambda x: x.T, X),
    "both orders of one input": (lambda x: x - 2 * x.T, SQUARE),
    "row, column and scalar": (lambda x, r, c, s: x * r + c[:, None] - s, X[:, :21], ROW, COLUMN, np.float32(2.5)),
    "outer product": (lambda c, r: c[:, None] * r, COLUMN, ROW),
    "axes of size 1": (lambda x, y: x + y, integers(3, 1, 5), integers(4, 1)),
    "rank 5": (lambda x: -x.transpose(3, 0, 4, 1, 2), integers(2, 3, 4, 5, 6)),
    "several outputs": (lambda x, y: (x + y, x > y, (x * y).astype(rr.f16.numpy), x), X, X[::-1].copy()),
    "one value twice": (lambda x: (x + 1,) * 2, ROW),
    "scalars alone": (lambda a, b: a * b + 1, np.float32(3), np.float32(4)),
    "negative zero as f16": (lambda x, s: (x * s).astype(np.float16), np.zeros((3, 9), np.float32), np.float32(-1)),
    "scalars as f16": (lambda x, s: x * (s * (s - s)).astype(np.float16), X.astype(np.float16), np.float32(-1)),
    "rank 0": (lambda x, s: x * s, ROW, np.array(3, np.float32)),
    "python float": (lambda x, s: x * s + 0.1, X.astype(np.float16), 0.3),
    "python floats together": (lambda x, s, u: x * (s / u), X.astype(rr.bf16.numpy), 0.3, 7),
    "python int and bool": (lambda x, n, b: rr.where(b, x // n, x), integers(50, dtype=rr.i8), -2, True),
    "comparison past the type": (lambda x, n: (x < n) & (x > -200), integers(50, dtype=rr.i8), 300),
    "signed with unsigned": (lambda x, y: (x < y, y <= x, x == y), *[integers(50, dtype=rr.i64).view(t) for t in "qQ"]),
    "wrapping i64": (lambda x: ((x << 62) * 4 // 4, x * (1 << 62) > 0), integers(50, dtype=rr.i64)),
    "mixed types": (lambda x, y: x / y + x, integers(50, dtype=rr.i16), integers(50, dtype=rr.f16, seed=1) + 5),
    "powers": (lambda x: x**2 + x**3 + abs(x) ** 0.5 + (x * x + 1) ** -1, ROW),
    "divmod": (lambda x: divmod(x, 2), ROW),
    "integer past 64 bits": (lambda x: x * 10**30, ROW),
    "zeroth power": (lambda x: x**0, ROW),
    "view": (lambda x: x.view(np.uint32) >> 23, ROW),
    "clip and relu": (lambda x: rr.clip(x, -1, 2) + rr.relu(x), X),
    "no elements": (lambda x: x + 1, integers(0, 5)),
}
PRODUCTS = {
    "bias": (lambda x, w, b: rr.relu(x @ w + b), X, W, ROW),
    "transposed result": (lambda x, w, c: (x @ w).T + c, X, W, COLUMN),
    "one input on both sides and after": (lambda s: s @ s.T + s, SQUARE),
    "two products": (lambda w, s: (w.T @ w) * (s @ s), W, SQUARE),
    "two outputs": (lambda x, w: (x @ w, x @ w > 0), X, W),
    "converted operands": (lambda x, w: x.astype(np.float32) @ w, X.astype(np.int8), W),
    "batch": (lambda x, w: x @ w, BATCH, W),
    "broadcast batches": (lambda x, w: x[:, None] @ w, BATCH, integers(2, 37, 5)),
    "matrix and vector": (lambda x, v, c: x @ v + c, X, integers(37), COLUMN),
    "vector and matrix": (lambda v, w: v @ w, integers(37), W),
    "two vectors": (lambda u, v: u @ v, ROW, ROW),
    "batch and vector": (lambda x, v: x @ v, BATCH, integers(37)),
    "depth of 1": (lambda c, r: c[:, None] @ r[None] + 1, COLUMN, ROW),
    "one row": (lambda x, w: x @ w + 1, integers(1, 37), W),
}


@pytest.mark.parametrize("case", ELEMENT_WISE)
def test_element_wise_functions(case):
    assert_like_numpy(*ELEMENT_WISE[case])


@pytest.mark.parametrize("case", PRODUCTS)
def test_products(case):
    function, *arguments = PRODUCTS[case]
    command = rr.trace(function, *map(spec_of, arguments))
    assert_gives(command, arguments, function(*arguments), "gfx942", rr.Schedule(tile=(32, 32, 16)))


def test_linear_loads_and_stores_of_any_stride():
    a, b = integers(300, dtype=rr.i32)[::3], integers(200, dtype=rr.i32)[::2]
    assert_gives(commands.vectors(), (a, b), -((a + b) ** 2))


def test_literal_sizes_and_strides_and_a_stride_of_zero():
    x, row = integers(5, 16)[:, :14:2], np.broadcast_to(integers(7), (5, 7))
    specs = rr.Tensor(rr.f32, 2, (5, 7), (16, 2)), matrix(strides=(0, 1))
    assert_gives(rr.trace(np.add, *specs), (x, row), x + row)


def test_an_output_in_another_order():
    command = rr.trace(lambda x: x + 1, matrix()).with_outputs([matrix(strides=(1, None))])
    assert rr.compile(command, "gfx950")(X, device="emulator:gfx950").flags.f_contiguous
    assert_gives(command, (X,), X + 1)


def test_scalars_by_value_and_by_pointer():
    command = rr.trace(rr.fma, matrix(), rr.Scalar(rr.bf16), rr.Scalar(rr.f16, by_pointer=True))
    assert_gives(command, (X, 1.5, np.array(0.25, np.float16)), X * 1.5 + 0.25)


def test_tiled_loads_without_a_product():
    operations = [matrix(), ops.LoadTiled(0), ops.Literal(2), ops.Execute("multiply", (1, 2)), matrix()]
    assert_gives(rr.Command([*operations, ops.StoreTiled(3, 4), ops.Scratch()]), (X,), X * 2)


def test_a_gemm_with_alpha_and_beta():
    c = integers(19, 21)
    assert_gives(commands.gemm(), (X, W, c, 2.0, 0.5), 2 * (X @ W) + 0.5 * c, schedule=rr.Schedule(tile=(32, 32, 16)))


def test_a_named_accumulator():
    half = matrix(rr.f16)
    operations = [half, ops.LoadTiled(0), half, ops.LoadTiled(2), ops.Product(1, 3, rr.f16), half, ops.StoreTiled(4, 5)]
    x, w = X.astype(np.float16), W.astype(np.float16)
    assert_gives(rr.Command(operations), (x, w), x @ w, "gfx1201", rr.Schedule(tile=(32, 32, 32)))


def dequantized(data, factors):
    return data.astype(np.float32) * np.repeat(factors.astype(np.float32), 32, axis=1)[:, : data.shape[1]]


def scaled_pair(depth=200, dtype=rr.fp8):
    """A and the transpose of B, each with its scales."""
    return [(integers(rows, depth, dtype=dtype), scales(rows, -(-depth // 32))) for rows in (40, 70)]


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
@pytest.mark.parametrize(
    "modes", ["separate separate", "separate none", "single separate", "none single", "single single"]
)
def test_single_and_separate_scales_on_either_operand(target, modes):
    def function(a, a_scale, b, b_scale):
        operands = zip((a, b), (a_scale, b_scale), modes.split(), strict=True)
        lhs, rhs = (x if mode == "none" else rr.block_scale(x, scale, axis=1) for x, scale, mode in operands)
        return lhs @ rhs.T

    arguments, values = [], []
    for (data, factors), mode in zip(scaled_pair(), modes.split(), strict=True):
        arguments += [data, factors if mode == "separate" else factors[0, 0]]
        factor = {"none": 1, "single": float(factors[0, 0])}.get(mode)
        values.append(dequantized(data, factors) if factor is None else data.astype(np.float32) * factor)
    assert_gives(rr.trace(function, *map(spec_of, arguments)), arguments, values[0] @ values[1].T + 0, target, SMALL)


def test_the_scaled_product_of_rocrollers_tests():
    (a, a_scale), (b, b_scale) = scaled_pair(dtype=rr.fp4)
    arguments = rr.Stored.of(a), a_scale, rr.Stored.of(b).T, b_scale.T
    expected = dequantized(a, a_scale) @ dequantized(b, b_scale).T + 0
    assert_gives(commands.product(scaled=True), arguments, expected, schedule=SMALL)


@pytest.mark.parametrize("target", ["gfx950", "gfx1201"])
@pytest.mark.parametrize("dtype", [rr.fp4, rr.fp6, rr.fp8], ids=str)
def test_a_scaled_argument_can_be_used_element_wise(target, dtype):
    (data, factors), _ = scaled_pair(72, dtype)
    command = rr.trace(lambda x: x.dequantize().T + 1, rr.ScaledTensor(matrix(dtype), matrix(rr.e8m0), axis=1))
    assert_gives(command, (rr.BlockScaled(data, factors, axis=1),), dequantized(data, factors).T + 1, target)


def test_a_single_scale_can_be_used_element_wise():
    assert_gives(rr.trace(lambda x: rr.block_scale(x, 0.5), matrix()), (X,), X * 0.5)


def test_pre_tiled_operands():
    command, loads = rr.Command(), []
    for tile, transposed in (((16, 32), True), ((32, 16), False)):
        command, tensor = command.add(matrix(rr.f16))
        command, tiled = command.add(ops.SubTileTranspose(tensor, tile, transposed))
        command, load = command.add(ops.LoadTiled(tiled))
        loads.append(load)
    command, product = command.add(ops.Product(*loads))
    command, output = command.add(matrix())
    command, _ = command.add(ops.StoreTiled(product, output))
    layout = rr.pre_tile(16, 32)
    arguments = rr.Stored.of(X.astype(np.float16), 1, layout), rr.Stored.of(W.astype(np.float16), 0, layout)
    assert_gives(command, arguments, X @ W, schedule=rr.Schedule(tile=(32, 32, 64)))


@pytest.mark.parametrize("pre_tiled", [False, True])
def test_pre_swizzled_scales(pre_tiled):
    operations, arguments, values = [], [], []
    swizzle = rr.pre_swizzle_scale(64, 4, 4)
    layout = rr.pre_tile(64, 4, swizzle) if pre_tiled else swizzle
    for first, (data, factors) in zip((0, 7), scaled_pair(), strict=True):
        tiling = ops.SubTileTranspose(first + 2, (64, 4), True) if pre_tiled else ops.Nop()
        operations += [matrix(rr.fp8), ops.LoadTiled(first), matrix(rr.e8m0, align=4), tiling]
        operations += [ops.LoadTiled(first + 2 + pre_tiled), ops.SubTileTranspose(first + 4, (64, 4, 4))]
        operations += [ops.BlockScale(first + 1, first + 5, axis=1)]
        arguments += [data, rr.Stored.of(factors, 1, layout)]
        values.append(dequantized(data, factors))
    command = rr.Command([*operations, ops.View(13, (1, 0)), ops.Product(6, 14), matrix(), ops.StoreTiled(15, 16)])
    assert_gives(command, arguments, values[0] @ values[1].T + 0, schedule=rr.Schedule(tile=(64, 64, 128)))


@pytest.mark.parametrize("merged", [True, False])
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((4, 5), (6, 7), (7,)), "axis 0 of w must equal axis 1 of x"),
        (((4, 5), (5, 7), (6,)), "axis 0 of bias must equal axis 1 of w"),
        (((4, 5), (5, 7), (1,)), "axis 0 of bias must equal axis 1 of w"),
    ],
)
def test_mismatched_shapes_are_refused_by_name(merged, shapes, message):
    command = rr.trace(lambda x, w, bias: x @ w + bias, matrix(), matrix(), rr.Tensor(rr.f32, 1))
    pipeline = rr.default_pipeline() if merged else rr.default_pipeline().without("identify_parallel_dimensions")
    kernel = rr.compile(command, "gfx942", schedule=rr.Schedule(tile=(32, 32, 16)), pipeline=pipeline)
    with pytest.raises(rr.ArgumentError, match=message):
        kernel(*[integers(*shape) for shape in shapes], device="emulator:gfx942")
    np.testing.assert_array_equal(kernel(X, W, ROW, device="emulator:gfx942"), X @ W + ROW)


def test_too_few_scales_are_refused_by_name():
    command = rr.trace(lambda x, factors: rr.block_scale(x, factors, 1), matrix(), matrix(rr.e8m0))
    with pytest.raises(rr.ArgumentError, match="axis 1 of factors must equal axis 1 of x divided by 32, rounded up"):
        rr.compile(command, "gfx950")(X, scales(19, 1), device="emulator:gfx950")


def test_a_python_integer_that_does_not_fit_is_refused():
    kernel = rr.compile(rr.trace(lambda x, n: x + n, rr.Tensor(rr.i8, 1), spec_of(1)), "gfx950")
    with pytest.raises(rr.ArgumentError, match=r"n: .* i8"):
        kernel(integers(4, dtype=rr.i8), 300, device="emulator:gfx950")
