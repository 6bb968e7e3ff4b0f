"""Inputs on which other GEMM libraries have given their users wrong answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import rrfunc as rr
from tests.library.support import assert_equal, devices

everywhere = pytest.mark.parametrize("device", devices())
on_cdna = pytest.mark.parametrize("device", devices("gfx950", "gfx942"))
on_gfx950 = pytest.mark.parametrize("device", devices("gfx950"))


def full(shape, value, dtype, order="C"):
    return np.full(shape, value, dtype.numpy, order)


def mx_ones(rows, k, codes=127):
    """Rows x K; its `.T` is a right operand."""
    return rr.BlockScaled(full((rows, k), 1, rr.fp4), np.full((rows, k // 32), codes, np.uint8), axis=1)


def is_nvidia(device):
    return device.startswith("cuda")


@everywhere
def test_tiny_column_major_product(device):
    a = np.arange(1, 16, dtype=np.float16).reshape((3, 5), order="F")
    b = np.array([[5], [4], [3], [2], [1]], np.float16)
    assert_equal(rr.matmul(a, b, device=device), [[75], [90], [105]], rr.f16)


@on_cdna
@pytest.mark.parametrize("k", [133, 1, 3])
def test_columns_aligned_to_two_bytes(device, k):
    a, b = full((128, k), 1, rr.f16, "F"), full((k, 128), 1, rr.f16, "F")
    assert_equal(rr.matmul(a, b, device=device), k, rr.f16)


@on_gfx950
@pytest.mark.parametrize("k", [288, 1824])
def test_scale_blocks_that_do_not_fill_the_last_k_tile(device, k):
    schedule = None if is_nvidia(device) else rr.Schedule(tile=(32, 32, 256))
    assert_equal(rr.matmul(mx_ones(32, k), mx_ones(32, k).T, device=device, schedule=schedule), k, rr.f32)


@on_gfx950
@pytest.mark.parametrize(
    "layout", [rr.pre_swizzle_scale_gfx950(), rr.pre_swizzle_scale(64, 4, 4)], ids=lambda x: x.name
)
@pytest.mark.parametrize("m", [1, 2, 4, 8, 16])
def test_shuffled_scales_of_fewer_rows_than_a_shuffle_tile(device, layout, m):
    plain = mx_ones(m, 256, 127 + np.arange(m)[:, None])
    a, b = plain.with_layout(scales=layout), mx_ones(512, 256).with_layout(scales=layout).T
    assert_equal(rr.matmul(a, b, device=device), np.outer(256 * 2.0 ** np.arange(m), np.ones(512)), rr.f32)
    np.testing.assert_array_equal(a.with_layout().scales.view(np.uint8), plain.scales.view(np.uint8))


def spread_out(shape, strides, dtype):
    """The pages between the rows are never touched, so this takes almost no memory."""
    memory = np.zeros(sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1, np.uint16)
    return as_strided(memory, shape, [2 * stride for stride in strides]).view(dtype.numpy)


@on_cdna
def test_rows_that_start_past_four_gib(device):
    a = spread_out((3, 64), (1 << 30, 1), rr.bf16)
    a[...] = np.arange(1, 4)[:, None]
    expected = np.outer([64, 128, 192], np.ones(16))
    assert_equal(rr.matmul(a, full((64, 16), 1, rr.bf16), device=device), expected, rr.bf16)


@on_cdna
def test_output_columns_that_start_past_two_gib(device):
    d = spread_out((130, 3), (1, 1 << 29), rr.bf16)
    d[...] = np.nan
    rr.matmul(full((130, 48), 1, rr.bf16), full((48, 3), 1, rr.bf16), out=d, device=device)
    assert_equal(d, 48, rr.bf16)


@everywhere
@pytest.mark.parametrize(
    ("a_type", "b_type", "expected"), [(rr.fp8, rr.fp8, 128), (rr.fp8_fnuz, rr.fp8_fnuz, 32), (rr.fp8_fnuz, rr.fp8, 64)]
)
def test_each_fp8_encoding_keeps_its_meaning_on_every_target(device, a_type, b_type, expected):
    a, b = np.full((16, 32), 0x40, np.uint8).view(a_type.numpy), np.full((32, 16), 0x40, np.uint8).view(b_type.numpy)
    assert_equal(rr.matmul(a, b, device=device), expected, rr.f32)


@on_cdna
@pytest.mark.parametrize(("dtype", "largest"), [(rr.fp8, 448), (rr.fp8_fnuz, 240)])
def test_largest_finite_fp8(device, dtype, largest):
    assert_equal(
        rr.matmul(full((16, 32), largest, dtype), full((32, 16), 1, dtype), device=device), 32 * largest, rr.f32
    )


@everywhere
def test_beta_zero_ignores_nan_in_c(device):
    a, b, c = full((5, 4), 1, rr.f32), full((4, 5), 1, rr.f32), full((5, 5), np.nan, rr.f32)
    assert_equal(rr.matmul(a, b, c, alpha=1.0, beta=0.0, device=device), 4, rr.f32)


@on_cdna
@pytest.mark.parametrize("stream_k", [None, "standard", "two_tile", "two_tile_dp_first"])
def test_k_of_zero_still_scales_c(device, stream_k):
    a, b, c = full((16, 0), 1, rr.f32), full((0, 16), 1, rr.f32), full((16, 16), 3, rr.f32)
    assert_equal(rr.matmul(a, b, c, beta=2, device=device, schedule=rr.Schedule(stream_k=stream_k)), 6, rr.f32)


@on_cdna
def test_overlapping_stream_k_launches_share_nothing(device):
    schedule, b = rr.Schedule(tile=(64, 64, 64), stream_k="standard", workgroups=3), full((1024, 128), 1, rr.f16)

    def product(value):
        return rr.matmul(full((128, 1024), value, rr.f16), b, out_dtype=rr.f32, device=device, schedule=schedule)

    product(0)
    with ThreadPoolExecutor(2) as pool:
        ones, twos = pool.map(product, (1, 2))
    assert_equal(ones, 1024, rr.f32)
    assert_equal(twos, 2048, rr.f32)


@on_gfx950
def test_split_k_repeats_bit_for_bit_in_any_order_of_workgroups(device):
    random = np.random.default_rng(0)
    a, b = ((random.standard_normal(shape) * 16).astype(rr.fp8.numpy) for shape in ((4, 4096), (128, 4096)))
    schedule = rr.Schedule(tile=(64 if is_nvidia(device) else 16, 128, 128), stream_k="standard", workgroups=8)
    runs = [rr.Emulator("gfx950", seed=seed) if device.startswith("emulator") else device for seed in range(20)]
    # Rounding to bf16 would hide most changes in the order of the sum, so f32 is compared as well.
    for dtype, count in ((rr.bf16, 20), (rr.f32, 6)):
        results = [rr.matmul(a, b.T, out_dtype=dtype, device=each, schedule=schedule) for each in runs[:count]]
        assert len({result.tobytes() for result in results}) == 1
        np.testing.assert_allclose(results[0].astype(float), a.astype(float) @ b.astype(float).T, rtol=2**-7, atol=16)


@on_gfx950
@pytest.mark.parametrize("stages", [2, 3, 4, 5])
def test_every_k_tile_is_used_once_at_each_pipeline_depth(device, stages):
    a = np.tile(np.repeat(2.0 ** np.arange(5), 64), (64, 1)).astype(np.float16)
    schedule = rr.Schedule(tile=(64, 64, 64), stages=stages)
    assert_equal(
        rr.matmul(a, full((320, 64), 1, rr.f16), out_dtype=rr.f32, device=device, schedule=schedule), 1984, rr.f32
    )


@everywhere
def test_output_with_interleaved_batches_one_element_into_its_buffer(device):
    rows = np.arange(1, 9).reshape(2, 4, 1)
    buffer = full(66, -1, rr.bf16)
    d = buffer[1:65].reshape(4, 2, 8).transpose(1, 0, 2)
    rr.matmul(np.tile(rows, 16).astype(rr.bf16.numpy), full((16, 8), 1, rr.bf16), out=d, device=device)
    assert_equal(d, np.tile(16 * rows, 8), rr.bf16)
    assert buffer[0] == buffer[-1] == -1


@pytest.mark.parametrize("store", [None, "VGPRToGlobalMemoryViaLDSWithBuffer"])
def test_f32_result_tile_larger_than_lds(store):
    c = np.arange(512 * 512, dtype=np.float32).reshape(512, 512)
    schedule = rr.Schedule(tile=(256, 256, 128), store=store)
    d = rr.matmul(mx_ones(512, 128), mx_ones(512, 128).T, c, beta=1, device="emulator:gfx950", schedule=schedule)
    assert_equal(d, c + 128, rr.f32)


def test_too_many_stages_is_refused_with_the_bytes_the_limit_and_a_schedule_that_fits():
    a, b = mx_ones(256, 256), mx_ones(256, 256).T
    with pytest.raises(rr.ScheduleError, match=r"needs \d{6} bytes.*163840.*shrink.*Schedule\(.*\) fits") as refusal:
        rr.matmul(a, b, device="emulator:gfx950", schedule=rr.Schedule(tile=(256, 256, 256), stages=3))
    advised = eval(str(refusal.value).rpartition("; ")[2].removesuffix(" fits"), {"Schedule": rr.Schedule})
    assert_equal(rr.matmul(a, b, device="emulator:gfx950", schedule=advised), 256, rr.f32)
