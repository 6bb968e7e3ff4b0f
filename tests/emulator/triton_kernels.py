"""Builds Triton's kernels once for all tests, and makes exactly summable data for them."""

from functools import cache

import numpy as np
import pytest

from rrfunc.numerics.dtypes import f16, fp4, fp8

pytest.importorskip("triton", reason="Triton is an optional extra: pip install 'rrfunc[triton]'")

from benchmarks.peers import triton_amd

CASES, SCRATCH = triton_amd.CASES, triton_amd.SCRATCH


@cache
def built(name):
    return triton_amd.build(CASES[name])


def small_integers(random, shape, dtype):
    """The array, and its values in double precision."""
    values = random.integers(-3, 4, shape).astype(np.float64)
    return values.astype(dtype.numpy), values


def as_stored(array):
    """Four-bit elements go two to a byte, the even one in the low half."""
    if array.dtype != fp4.numpy:
        return array
    return array.view(np.uint8)[:, 0::2] | array.view(np.uint8)[:, 1::2] << 4


def random_scales(random, rows, k):
    """The E8M0 bytes, and the factor of each element."""
    scales = random.integers(124, 129, (rows, k // 32), np.uint8)
    return scales, np.repeat(2.0 ** (scales - 127.0), 32, axis=1)


def gemm_problem(name, tiles=(1, 1, 4)):
    """The grid and arguments of a peer GEMM, its output array and what that must become."""
    case, random = CASES[name], np.random.default_rng(5)
    m, n, k = (count * case.constants[size] for count, size in zip(tiles, ("BM", "BN", "BK"), strict=True))
    dtype = {"*fp16": f16, "*fp8e4nv": fp8, "*u8": fp4}[case.arguments["a"]]
    arrays, values, scales = [], [], []
    for rows in (m, n):
        array, value = small_integers(random, (rows, k), dtype)
        if case.constants["MX"]:
            codes, factors = random_scales(random, rows, k)
            scales.append(triton_amd.shuffle_scales(codes) if case.constants["SHUFFLED"] else codes)
            value = value * factors
        arrays.append(as_stored(array))
        values.append(value)
    c = np.zeros((m, n), np.float16)
    return *triton_amd.gemm_launch(case, *arrays, c, *scales), c, (values[0] @ values[1].T).astype(np.float16)
