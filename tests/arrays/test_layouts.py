"""The layouts against rocRoller's byte orders, stated here as index formulas."""

import numpy as np
import pytest

from rrfunc.arrays.arranging import apply_layout, pad_for_layout, undo_layout
from rrfunc.errors import ArgumentError
from rrfunc.numerics.layouts import pre_swizzle_scale, pre_swizzle_scale_gfx950, pre_tile

SHUFFLES = [(64, 4, 4), (64, 4, 2), (32, 8, 4), (32, 8, 2)]
ROWS, KS = 256, 48
ROW, K = np.indices((ROWS, KS))
NUMBERED = ROW * KS + K


def swizzled(height, width, depth):
    m, r0, k0 = 64 // depth, ROW % height, K % width
    lane, byte = k0 % depth * m + r0 % m, k0 // depth * (height // m) + r0 // m
    return ROW - r0 + lane % height, K - k0 + 4 * (lane // height) + byte


def tiled(row, k, height, width):
    return (row // height * (KS // width) + k // width) * height * width + row % height * width + k % width


def assert_offsets(layout, offsets):
    assert np.array_equal(apply_layout(NUMBERED, layout).reshape(-1)[offsets], NUMBERED)
    assert np.array_equal(apply_layout(NUMBERED.T, layout, axis=0).reshape(-1)[offsets], NUMBERED)


@pytest.mark.parametrize(
    ("layout", "first"),
    [
        (pre_swizzle_scale(64, 4, 4), [0, 64, 128, 192, 4, 68, 132, 196]),
        (pre_swizzle_scale(64, 4, 2), [0, 128, 2, 130, 4, 132, 6, 134]),
        (pre_swizzle_scale(32, 8, 4), [0, 128, 4, 132, 2, 130, 6, 134]),
        (pre_swizzle_scale(32, 8, 2), [0, 2, 4, 6, 1, 3, 5, 7]),
        (pre_swizzle_scale_gfx950(), [0, 128, 4, 132, 8, 136, 12, 140]),
    ],
)
def test_first_bytes_of_a_unit(layout, first):
    assert apply_layout(np.arange(256).reshape(layout.unit), layout).reshape(-1)[:8].tolist() == first


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_pre_swizzle_alone_and_tiled(shuffle):
    row, k = swizzled(*shuffle)
    assert_offsets(pre_swizzle_scale(*shuffle), row * KS + k)
    assert_offsets(pre_tile(128, 16, pre_swizzle_scale(*shuffle)), tiled(row, k, 128, 16))


def test_pre_tile():
    assert_offsets(pre_tile(16, 12), tiled(ROW, K, 16, 12))


def test_gfx950():
    unit = (ROW // 32 * (KS // 8) + K // 8) * 256
    assert_offsets(pre_swizzle_scale_gfx950(), unit + K % 4 * 64 + ROW % 16 * 4 + K // 4 % 2 * 2 + ROW // 16 % 2)
    assert pre_tile(32, 8, pre_swizzle_scale_gfx950()) == pre_swizzle_scale_gfx950()


@pytest.mark.parametrize("layout", [pre_swizzle_scale(32, 8, 4), pre_swizzle_scale_gfx950(), pre_tile(3, 5)])
@pytest.mark.parametrize("shape", [(1, 8), (33, 9), (2, 5, 70), (0, 4), (4, 0)])
@pytest.mark.parametrize("axis", [-1, -2])
def test_padding_is_zero_and_is_undone(layout, shape, axis):
    matrix = np.random.default_rng(0).integers(1, 256, shape, np.uint8)
    stored = apply_layout(matrix, layout, axis)
    assert stored.size == pad_for_layout(matrix, layout, axis).size
    assert np.count_nonzero(stored) == matrix.size
    assert np.array_equal(undo_layout(stored, layout, shape, axis), matrix)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pre_swizzle_scale(64, 8, 4), "64 x 4 or 32 x 8"),
        (lambda: pre_tile(0, 4), "from 1 to"),
        (lambda: pre_tile(32, 4, pre_swizzle_scale(64, 4, 4)), "whole 64 x 4 units"),
        (lambda: pre_tile(64, 8, pre_swizzle_scale_gfx950()), "tiled again"),
        (lambda: apply_layout(np.ones(4), pre_tile(2, 2)), "needs a matrix"),
        (lambda: undo_layout(np.ones((2, 2)), pre_tile(2, 2), (2, 2)), r"as \(1, 4\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
