"""Devices to test on, and exactly summable operands with their values.

Tests run on the emulator and on any GPU that is present. RRFUNC_TEST_DEVICES=cuda, say, names the only ones to use.
"""

import os
from contextlib import suppress
from functools import cache

import numpy as np

import rrfunc as rr
from rrfunc.runtime.devices.choice import choose_device
from rrfunc.tuning.samples import exact_operand, real_values

EMULATED = ("gfx950", "gfx942", "gfx90a", "gfx1201")


@cache
def gpus():
    found = []
    for kind in ("hip", "cuda"):
        with suppress(rr.DeviceError):
            found.append(choose_device(kind).name)
    return found


def devices(*targets):
    if named := os.environ.get("RRFUNC_TEST_DEVICES"):
        return named.split(",")
    return [f"emulator:{target}" for target in targets or EMULATED] + gpus()


def accumulator_of(*dtypes):
    return rr.f64 if rr.f64 in dtypes else rr.f32 if any(each.is_float for each in dtypes) else rr.i32


def operand(seed, shape, dtype, *, k_axis, scaled=False, accumulator=None):
    """An argument for matmul with K contiguous, and its values as f64."""
    rows_shape = shape if k_axis == -1 else (*shape[:-2], shape[-1], shape[-2])
    random, block = np.random.default_rng(seed), 32 if scaled else None
    elements, codes = exact_operand(random, rows_shape, dtype, accumulator or accumulator_of(dtype), block)
    elements, values = (np.moveaxis(each, -1, k_axis) for each in (elements, real_values(elements, codes, block)))
    return rr.BlockScaled(elements, np.moveaxis(codes, -1, k_axis), k_axis) if scaled else elements, values


def operands(m, n, k, dtype=rr.f16, scaled=False):
    """A, B and their product as f64."""
    a, a_values = operand(1, (m, k), dtype, k_axis=-1, scaled=scaled)
    b, b_values = operand(2, (k, n), dtype, k_axis=-2, scaled=scaled)
    return a, b, a_values @ b_values


def assert_equal(found, expected, dtype):
    """`expected` is rounded to the type that `found` must have."""
    assert found.dtype == dtype.numpy
    through = np.float32 if dtype.is_float and dtype.bits < 32 else dtype.numpy
    rounded = np.asarray(expected).astype(through).astype(dtype.numpy)
    np.testing.assert_array_equal(found.astype(np.float64), rounded.astype(np.float64), strict=bool(rounded.ndim))
