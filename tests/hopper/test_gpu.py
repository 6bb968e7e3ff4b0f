"""Kernels on a Hopper GPU. Everything here skips where there is none."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.runtime.devices.choice import open_gpu
from tests.hopper.cases import PRODUCTS, TARGET, assert_results, narrowed, plain, values


@pytest.fixture(autouse=True)
def _needs_hopper():
    try:
        target = open_gpu("cuda:0").target
    except rr.Error as error:
        pytest.skip(str(error))
    if target != TARGET:
        pytest.skip(f"the GPU is a {target}")


@pytest.mark.parametrize("name", PRODUCTS)
def test_each_route_gives_numpys_result(name):
    case = PRODUCTS[name]
    arguments = case.arguments()
    assert_results(rr.jit(case.function, "cuda", case.schedule)(*arguments), case.expected(arguments))


@pytest.mark.parametrize("columns", [67, 72])
def test_a_bulk_store_leaves_the_gaps_of_its_output(columns):
    a, b = values((70, 64), rr.bf16), values((64, columns), rr.bf16, 1, True)
    whole = rr.to_device(np.full((72, 80), -1, rr.bf16.numpy), "cuda")
    geometry = whole.view.geometry._replace(shape=(70, columns))
    out = type(whole)(whole.driver, whole.view._replace(geometry=geometry))
    function = rr.jit(narrowed, schedule=rr.Schedule(tile=(64, 64, 64)))
    function(rr.to_device(a, "cuda"), rr.to_device(b, "cuda"), out=out)
    expected = np.full((72, 80), -1, np.float32)
    expected[:70, :columns] = a.astype(np.float32) @ b.astype(np.float32)
    np.testing.assert_array_equal(whole.numpy().astype(np.float32), expected)


@pytest.mark.parametrize("dtype", [rr.bf16, rr.fp8])
def test_a_bulk_load_reads_nothing_of_the_gaps_between_rows(dtype):
    a, b = np.full((2, 70, 80), np.nan, dtype.numpy)[..., :67]
    a[...], b[...] = values((70, 67), dtype), values((70, 67), dtype, 1)
    function = rr.jit(plain, "cuda", rr.Schedule(load_a="BufferToLDS", load_b="BufferToLDS"))
    np.testing.assert_array_equal(function(a, b.T), a.astype(np.float32) @ b.astype(np.float32).T)


@pytest.mark.parametrize("dtype", [rr.fp4, rr.fp8, rr.bf8])
@pytest.mark.parametrize("instruction", [(16, 8, 16), (64, 32, 16)])
def test_every_code_is_decoded_at_every_scale(dtype, instruction):
    """Row (scale, code) of A holds that one value, so that no infinity or NaN meets another."""
    codes = np.arange(1 << dtype.bits, dtype=np.uint8)
    data = np.zeros((256, len(codes), 32), np.uint8)
    data[:, codes, codes % 32] = codes
    scales = np.repeat(np.arange(256, dtype=np.uint8), len(codes))[:, None]
    a = rr.BlockScaled(data.reshape(-1, 32).view(dtype.numpy), scales, axis=1)
    found = rr.jit(narrowed, "cuda", rr.Schedule(instruction=instruction))(a, np.ones((8, 32), rr.bf16.numpy).T)
    with np.errstate(all="ignore"):
        expected = a.dequantize().sum(1).astype(rr.bf16.numpy).astype(np.float32)
    np.testing.assert_array_equal(found[:, 0].astype(np.float32), expected)


@pytest.mark.parametrize("dtype", [rr.bf16, rr.f16, rr.fp8, rr.bf8, rr.fp4])
def test_casts_round_as_ml_dtypes_does(dtype):
    bits = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.array([0, 1, 0x7FFF, 0x8000, 0xFFFF], np.uint32)
    x = bits.view(np.float32).reshape(-1)
    found = rr.jit(lambda x: x.astype(dtype).astype(rr.f32), "cuda")(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, x.astype(dtype.numpy).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_remainder_of_floats_is_exact(dtype):
    information, rng = np.finfo(dtype), np.random.default_rng(0)
    special = [0, np.inf, -np.inf, np.nan, information.max, information.smallest_subnormal, 3, -7]
    numbers = np.concatenate([special, np.ldexp(rng.normal(size=56), rng.integers(-140, 120, 56))]).astype(dtype)
    x, y = (each.copy() for each in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rr.jit(lambda x, y: x % y, "cuda")(x, y), x % y)
