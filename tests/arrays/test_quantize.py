import ml_dtypes
import numpy as np
import pytest

from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.packing import pack, unpack
from rrfunc.arrays.quantize import quantize
from rrfunc.arrays.stored import Stored
from rrfunc.errors import ArgumentError
from rrfunc.numerics import dtypes
from rrfunc.numerics.layouts import pre_swizzle_scale, pre_swizzle_scale_gfx950, pre_tile

NARROW = [dtypes.fp4, dtypes.fp6, dtypes.bf6]
FORMATS = [*NARROW, dtypes.fp8, dtypes.bf8, dtypes.fp8_fnuz, dtypes.bf8_fnuz]


def by_the_standard(values, dtype):
    """Elements and scale codes along the last axis, as the OCP specification states them."""
    largest = float(ml_dtypes.finfo(dtype.numpy).max)
    length = values.shape[-1]
    whole = np.pad(values.astype(np.float64), [(0, 0)] * (values.ndim - 1) + [(0, -length % 32)])
    blocks = whole.reshape(*values.shape[:-1], whole.shape[-1] // 32, 32)
    with np.errstate(divide="ignore"):
        exponents = np.clip(np.floor(np.log2(np.abs(blocks).max(-1))) - np.floor(np.log2(largest)), -127, 127)
    elements = np.clip(blocks / 2.0 ** exponents[..., None], -largest, largest).astype(dtype.numpy)
    return elements.reshape(whole.shape)[..., :length], (exponents + 127).astype(np.uint8)


def random_codes(dtype, shape):
    return np.random.default_rng(0).integers(0, 1 << dtype.bits, shape, np.uint8).view(dtype.numpy)


def check(values, dtype, axis=-1):
    result = quantize(values, dtype, axis)
    elements, scales = by_the_standard(np.moveaxis(values, axis, -1), dtype)
    assert result.shape == values.shape
    assert np.array_equal(np.moveaxis(result.scales, axis, -1), scales)
    assert np.array_equal(np.moveaxis(result.stored_data.unpack(), axis, -1).view(np.uint8), elements.view(np.uint8))
    factors = np.repeat(2.0 ** (scales - 127.0), 32, -1)[..., : elements.shape[-1]]
    expected = (elements.astype(np.float64) * factors).astype(np.float32)
    assert np.array_equal(np.moveaxis(result.dequantize(), axis, -1), expected)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("source", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_ties_subnormals_and_saturation_follow_the_standard(dtype, source):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = np.random.default_rng(1).permutation(halves[np.isfinite(halves)]).astype(np.float32).reshape(-1, 64)
    check((values / 2).astype(source), dtype)
    check(np.sort(values / 2, axis=None).astype(source), dtype)


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_ends_of_the_f32_range(dtype):
    rng = np.random.default_rng(2)
    values = rng.uniform(-1.99, 1.99, (278, 32)) * 2.0 ** np.arange(-150, 128)[:, None]
    check(values.astype(np.float32), dtype)


@pytest.mark.parametrize("dtype", [dtypes.fp4, dtypes.fp6, dtypes.fp8])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5, 1), 1), ((3, 45), -1), ((301, 290), 0), ((2, 70, 3), 1), ((70000,), 0), ((0, 32), 1), ((4, 0), 1)],
)
def test_any_shape_and_axis(dtype, shape, axis):
    check(np.random.default_rng(3).standard_normal(shape, np.float32), dtype, axis)


def test_the_input_is_left_alone():
    values = np.linspace(-9, 9, 64, dtype=np.float32)
    quantize(values, dtypes.fp4)
    assert np.array_equal(values, np.linspace(-9, 9, 64, dtype=np.float32))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_block_that_is_not_finite_becomes_nan(special):
    values = np.ones(64, np.float32)
    values[40] = special
    assert np.array_equal(quantize(values, dtypes.fp4).dequantize(), [1] * 32 + [np.nan] * 32, equal_nan=True)


def test_the_first_element_takes_the_lowest_bits():
    assert pack(np.array([1, 2, 3], np.uint8).view(dtypes.fp4.numpy)).tolist() == [0x21, 0x03]
    assert pack(np.array([1, 2, 3, 63], np.uint8).view(dtypes.fp6.numpy)).tolist() == [0x81, 0x30, 0xFC]


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unpack_undoes_pack(dtype, axis):
    elements = random_codes(dtype, (5, 6, 7))
    assert unpack(pack(elements, axis), dtype, axis, elements.shape[axis]).tobytes() == elements.tobytes()


@pytest.mark.parametrize("dtype", NARROW)
def test_packed_and_unpacked_arrays_make_the_same_values(dtype):
    elements, scales = random_codes(dtype, (64, 5)), np.arange(120, 130, dtype=np.uint8).reshape(2, 5)
    expected = elements.astype(np.float32) * np.repeat(2.0 ** (scales - 127.0), 32, 0)
    packed = pack(elements, 0)
    from_packed = BlockScaled(packed, scales.view(dtypes.e8m0.numpy), 0, dtype=dtype)
    assert from_packed.data is packed
    assert np.array_equal(from_packed.dequantize(), expected)
    assert np.array_equal(BlockScaled(elements, scales, axis=0).dequantize(), expected)
    assert np.array_equal(BlockScaled(Stored.of(elements, axis=1), scales, axis=0).dequantize(), expected)


@pytest.mark.parametrize("layout", [None, pre_swizzle_scale(64, 4, 2), pre_swizzle_scale_gfx950()])
@pytest.mark.parametrize("data_layout", [None, pre_tile(16, 64)])
def test_layouts_and_transposes_keep_the_values(layout, data_layout):
    plain = quantize(np.random.default_rng(4).standard_normal((2, 5, 75)) * np.arange(75), dtypes.fp6)
    arranged = plain.with_layout(layout, data_layout)
    assert (arranged.scale_layout, arranged.data_layout) == (layout, data_layout)
    assert np.array_equal(arranged.T.dequantize(), plain.dequantize().mT)
    assert np.array_equal(arranged.T.with_layout().T.dequantize(), plain.dequantize())
    adopted = BlockScaled(plain.stored_data, arranged.scales, scale_layout=layout)
    assert np.array_equal(adopted.dequantize(), plain.dequantize())


BYTES, SCALES = np.zeros((4, 32), np.uint8), np.zeros((4, 2), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize(np.ones(4), dtypes.f16), "cannot quantise to f16"),
        (lambda: quantize(np.ones(4), dtypes.fp4, 1), "no axis 1"),
        (lambda: quantize([1.0], dtypes.fp4), "not an array"),
        (lambda: quantize(np.ones(4, complex), dtypes.fp4), "not an element type"),
        (lambda: BlockScaled(BYTES, SCALES), "packed bytes and their dtype"),
        (lambda: BlockScaled(BYTES, SCALES.T, dtype=dtypes.fp4), r"need \(4, 2\)"),
        (lambda: BlockScaled(BYTES, SCALES.astype(int), dtype=dtypes.fp4), "must be e8m0"),
        (lambda: BlockScaled(BYTES[:, ::2], SCALES[:, :1], dtype=dtypes.fp4), "contiguous along axis 1"),
        (lambda: BlockScaled(BYTES, SCALES, dtype=dtypes.fp6), "multiple of 3 bytes"),
        (lambda: BlockScaled(BYTES, SCALES, dtype="fp4", scale_layout=pre_tile(32, 8)), "does not store"),
        (lambda: Stored(BYTES, dtypes.fp4, (4, 65)), "does not store"),
        (lambda: Stored(BYTES, dtypes.fp4, (64,)), "rank 2 cannot store"),
        (lambda: Stored(BYTES, dtypes.fp4, layout=pre_tile(4, 8)), "shape must be"),
        (lambda: quantize(np.ones((2, 2)), dtypes.fp4).with_layout("GFX950"), "must be a Layout"),
        (lambda: Stored(BYTES, dtypes.f16), "must be f16"),
        (lambda: pack(np.ones(4, np.float32)), "only fp4"),
        (lambda: unpack(BYTES, dtypes.fp4, length=65), "64 elements"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
