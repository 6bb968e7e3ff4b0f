"""The judge must pass what is right and fail what is nearly right."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.rocroller.reference import combined, compare
from tests.library.support import accumulator_of, operand

NO_C = np.full((8, 8), np.nan)


def sides(k, dtype, scaled=False, accumulator=None):
    return [
        operand(seed, shape, dtype, k_axis=axis, scaled=scaled, accumulator=accumulator)[1]
        for seed, shape, axis in ((1, (8, k), -1), (2, (k, 8), -2))
    ]


@pytest.mark.parametrize("k", [1, 100, 4096, 70000])
@pytest.mark.parametrize(
    ("dtype", "scaled"),
    [(rr.f32, False), (rr.bf16, False), (rr.i8, False), (rr.bf8, True), (rr.fp6, True), (rr.fp4, True)],
)
def test_samples_sum_exactly_in_any_order(k, dtype, scaled):
    (a, b), accumulator = sides(k, dtype, scaled), accumulator_of(dtype)
    terms = np.sort(a[0] * b[:, 0]).astype(accumulator.numpy)
    assert np.cumsum(terms, dtype=terms.dtype)[-1] == a[0] @ b[:, 0]
    found = compare((a @ b).astype(accumulator.numpy), a, b, NO_C, 1, 0, accumulator)
    assert (found.exact, found.wrong, found.rnorm) == (64, 0, 0)
    assert np.count_nonzero(a @ b) > 32


def test_samples_thin_out_to_suit_a_narrow_accumulator():
    a, b = sides(4096, rr.bf16, accumulator=rr.bf16)
    assert compare((a @ b).astype(rr.bf16.numpy), a, b, NO_C, 1, 0, rr.bf16).exact == 64
    assert np.count_nonzero(a @ b) > 32


@pytest.mark.parametrize("dtype", [rr.f32, rr.f16, rr.bf16])
def test_one_wrong_last_bit_is_found(dtype):
    a, b = sides(4096, rr.fp4, scaled=True)
    d = (a @ b).astype(np.float32).astype(dtype.numpy)
    d.view(f"u{d.itemsize}")[3, 5] ^= 1
    found = combined([compare(d, a, b, NO_C, 1, 0, rr.f32, origin=(10, 20))] * 2)
    assert (found.elements, found.wrong) == (128, 2)
    assert found.first_wrong.startswith("D[13, 25] is ")


@pytest.mark.parametrize("error", [-1, 1])
def test_integers_get_no_slack(error):
    (a, b), c = sides(4096, rr.i8), np.full((8, 8), 5, np.int32)
    d = (3 * (a @ b) - 35).astype(np.int32)
    assert [compare(each, a, b, c, 3, -7, rr.i32).wrong for each in (d, d + error)] == [0, 64]


def test_real_data_allows_rounding_but_no_zeros_nan_or_lost_terms():
    random = np.random.default_rng(0)
    a, b, c = (random.uniform(-1, 1, shape).astype(np.float32) for shape in ((8, 8192), (8192, 8), (8, 8)))
    alpha = np.float32(2.1)

    def wrong(d):
        return compare(d, a.astype(float), b.astype(float), c, float(alpha), 0.75, rr.f32).wrong

    in_order = np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)
    assert wrong(alpha * in_order[:, -1] + 0.75 * c) == 0
    assert wrong(alpha * in_order[:, -33] + 0.75 * c) > 48
    assert wrong(np.zeros((8, 8), rr.bf16.numpy)) > 60
    assert wrong(NO_C.astype(np.float32)) == 64
