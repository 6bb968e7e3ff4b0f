"""Axes of size 1, any block length, any output type, and padding that holds anything."""

from itertools import product

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.numerics.dtypes import DTYPES
from rrfunc.targets import TARGETS
from rrfunc.testing import assert_same_bits

EMULATED = ("gfx90a", "gfx942", "gfx950", "gfx1201")


def whole(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def run(function, target, *arguments):
    """The machine code where it can be emulated, and otherwise the lowered graph."""
    if target in EMULATED:
        return rr.jit(function, f"emulator:{target}")(*arguments)
    variant, _ = rr.jit(function, "emulator").variant(*arguments)
    assert rr.compile(variant.command, target, variant.schedule).code_object
    return rr.interpret(rr.default_pipeline()(rr.translate(variant.command, target, variant.schedule)), *arguments)


BROADCASTS = {
    "one column": (lambda x, w: x * (x @ w), (20, 40), (40, 1)),
    "one row": (lambda v, w, c: v @ w + c, (1, 24), (24, 19), (35, 19)),
    "a vector": (lambda v, w, c: v @ w + c, (24,), (24, 19), (35, 19)),
    "one number": (lambda v: (v @ v) * v, (40,)),
    "one batch": (lambda a, b, c: a @ b + c, (1, 5, 8), (8, 7), (3, 5, 7)),
    "beside a whole product": (lambda x, u, w: x @ u + x @ w, (18, 8), (8, 1), (8, 21)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BROADCASTS)
def test_a_product_broadcasts(name, target):
    function, *shapes = BROADCASTS[name]
    arguments = [whole(*shape) for shape in shapes]

    assert_same_bits(run(function, target, *arguments), function(*(each.astype(np.float32) for each in arguments)))


@pytest.mark.parametrize("target", ["gfx950", "gfx942", "sm_90a"])
@pytest.mark.parametrize("shape", [(1, 3), (20, 1), (1, 1)])
def test_scales_broadcast(shape, target):
    a, b = whole(20, 96, dtype=rr.fp8.numpy), whole(96, 24, dtype=rr.fp8.numpy)
    scales = 2.0 ** whole(*shape, dtype=np.float32)
    spread = np.repeat(np.broadcast_to(scales, (20, 3)), 32, axis=1)

    found = run(lambda a, s, b: rr.block_scale(a, s, 1) @ b, target, a, scales.astype(rr.e8m0.numpy), b)

    assert_same_bits(found, (a.astype(np.float32) * spread) @ b.astype(np.float32))


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize("shape", [(1, 3), (52, 1), (1, 1)])
def test_swizzled_scales_broadcast(shape, target):
    a, b = whole(52, 96, dtype=rr.fp8.numpy), whole(96, 24, dtype=rr.fp8.numpy)
    scales = 2.0 ** whole(*shape, dtype=np.float32)
    stored = rr.Stored.of(scales.astype(rr.e8m0.numpy), 1, rr.pre_swizzle_scale(64, 4, 4))
    scaled = a.astype(np.float32) * np.repeat(np.broadcast_to(scales, (52, 3)), 32, axis=1)

    assert_same_bits(run(lambda a, s: rr.block_scale(a, s, 1) * 1, target, a, stored), scaled)
    assert_same_bits(run(lambda a, s, b: rr.block_scale(a, s, 1) @ b, target, a, stored, b), scaled @ b.astype("f4"))


def test_a_scaled_column_broadcasts_along_its_blocks():
    column, x = rr.quantize(whole(5, 1, dtype=np.float32), rr.fp8, axis=1), whole(5, 7, dtype=np.float32)

    assert_same_bits(run(lambda s, x: s + x, "gfx950", column, x), column.dequantize() + x)


@pytest.mark.parametrize(("block", "target"), list(product((1, 7, 1000, 4096), ("gfx950", "gfx1201", "sm_90a"))))
def test_any_block_length(block, target):
    depth = block + 3
    scales = (2.0 ** whole(4, -(-depth // block), dtype=np.float32)).astype(rr.e8m0.numpy)
    a = rr.BlockScaled(whole(4, depth, dtype=rr.fp8.numpy), scales, 1, block=block)

    assert_same_bits(run(lambda a: a @ a.T, target, a), a.dequantize() @ a.dequantize().T)


@pytest.mark.parametrize(("target", "columns"), [*product(TARGETS, [18]), ("sm_90a", 64), ("gfx950", 64)])
def test_any_type_is_a_products_output(target, columns):
    a, b = np.abs(whole(70, 2)), np.abs(whole(2, columns))
    for dtype in DTYPES:
        found = run(lambda a, b, dtype=dtype: (a @ b + 1).astype(dtype), target, a, b)

        assert_same_bits(found, (a.astype(np.float32) @ b + 1).astype(dtype.numpy))


def poisoned(rows, depth, layout):
    """Ones, amid the largest values and NaN scales."""
    data = np.full((64, 256), 0xFF, np.uint8)[:rows, : depth // 2]
    data[:] = 0x22
    scales = np.full(layout.padded_shape(rows, depth // 32) if layout else (64, 16), 0xFF, np.uint8)
    scales[:rows, : depth // 32] = 127
    stored = rr.apply_layout(scales, layout) if layout else scales[:rows, : depth // 32]
    return rr.BlockScaled(data, stored, dtype=rr.fp4, scale_layout=layout)


@pytest.mark.parametrize("target", ["gfx950", "gfx942", "sm_90a"])
@pytest.mark.parametrize("layout", [None, rr.pre_swizzle_scale_gfx950(), rr.pre_swizzle_scale(64, 4, 4)], ids=str)
def test_padding_never_reaches_the_result(layout, target):
    assert (run(lambda a, b: a @ b.T, target, poisoned(5, 352, layout), poisoned(40, 352, layout)) == 352).all()


def test_gfx90a_flushes_halves_but_nothing_that_we_decode():
    ones = np.full((64, 16), 1024, np.float16)

    assert not run(np.matmul, "gfx90a", np.full((16, 64), 2.0**-20, np.float16), ones).any()
    assert (run(np.matmul, "gfx90a", np.full((16, 64), 2.0**-16, rr.bf8.numpy), ones) == 1).all()


@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize("order", ["rows", "columns"])
def test_unaligned_rows_move_in_wide_accesses(order, target):
    a, b = whole(67, 131), whole(131, 77) if order == "rows" else whole(77, 131).T
    multiply = rr.jit(lambda a, b: (a @ b).astype(np.float16), f"emulator:{target}", rr.Schedule(tile=(64, 64, 32)))
    listing = multiply.kernel(a, b).assembly

    assert_same_bits(multiply(a, b), (a.astype(np.float32) @ b).astype(np.float16))
    for access in ("load", "store"):
        assert f"buffer_{access}_dwordx4" in listing or f"buffer_{access}_b128" in listing
