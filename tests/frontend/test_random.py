"""Random numbers and stochastic rounding."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.frontend.random import first_value
from rrfunc.ir.evaluate import evaluate
from rrfunc.ir.expressions import literal
from tests.codegen.elements.harness import EMULATED, assert_same
from tests.frontend.commands import matrix
from tests.frontend.running import assert_gives, assert_like_numpy, integers

SEED = rr.Scalar(rr.u32)


def stepped(state):
    return (state << 1) ^ np.where(state >> 31, np.uint32(0xC5), np.uint32(0))


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_both_seed_modes_are_rocrollers(target):
    def function(x, seed):
        shared, own = rr.random_number(rr.random_state(seed)), rr.random_number(rr.random_state(seed, per_thread=x))
        return x + shared, x + rr.random_number(shared), own, rr.random_number(own)

    x = np.zeros((5, 70), np.uint32)
    own = stepped(np.arange(0xC0000001, 0xC0000001 + x.size, dtype=np.uint32).reshape(x.shape))
    expected = x + 0x800000C7, x + 0x14B, own, stepped(own)
    assert_gives(rr.trace(function, matrix(rr.u32), SEED), (x, 0xC0000001), expected, target)


@pytest.mark.parametrize(
    ("counter", "key", "first_word"),
    [(0, 0, 0xFF1DAE59), ((1 << 64) - 1, 0xFFFFFFFF, 0x2C3F628B), (0x85A308D3_243F6A88, 0x13198A2E, 0xDD7CE038)],
)
def test_the_counter_mode_gives_philoxs_known_answers(counter, key, first_word):
    assert evaluate(first_value("counter", literal(key, rr.u32), literal(counter)), None) == first_word


def test_all_64_bits_of_a_seed_count():
    assert not (rr.random_bits(1 << 32, np.empty(64)) == rr.random_bits(0, np.empty(64))).any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, seed: rr.random_bits(seed, x).T,
        lambda x, seed: rr.random_bits(seed, x.T) + rr.random_bits(7, x.T),
        lambda x, seed: rr.random_bits(seed, x[None])[..., None] + (x[..., None] > 0),
    ],
)
def test_bits_follow_the_elements_index_through_views(function):
    assert_like_numpy(function, integers(9, 33), 12345)


def test_a_broadcast_value_has_one_number_for_each_of_its_own_elements():
    assert_like_numpy(lambda x, c: rr.random_bits(3, c)[:, None] + (x > 0), integers(9, 33), integers(9))


@pytest.mark.parametrize("dtype", [rr.fp8, rr.bf8, rr.fp8_fnuz, rr.bf8_fnuz], ids=str)
def test_stochastic_rounding_is_unbiased(dtype):
    count, least = 8192, 2.0 ** (1 - dtype.bias - dtype.mantissa_bits)
    values = np.array([1.01, -1.99, 100.3, 0.3 * least, -2.6 * least, 0.01 * least, 1.5], np.float32)
    rounded = rr.jit(lambda x: rr.stochastic_round(x, dtype, 0), device="emulator:gfx950")
    results = rounded(np.repeat(values[:, None], count, axis=1)).astype(np.float64)
    for value, row in zip(values.astype(np.float64), results, strict=True):
        step = max(least, 2.0 ** (np.floor(np.log2(abs(value))) - dtype.mantissa_bits))
        fraction = value / step % 1
        assert set(row) == {np.floor(value / step) * step, np.ceil(value / step) * step}
        assert abs(row.mean() - value) <= 4 * step * np.sqrt(fraction * (1 - fraction) / count)
    assert abs(np.corrcoef(results[2, 1:], results[2, :-1])[0, 1]) < 4 / np.sqrt(count)


def test_the_top_bits_decide():
    x, bits = np.float32(1 + 2**-5), np.array([0, (3 << 30) - 1, 3 << 30, (1 << 32) - 1], np.uint32)
    assert rr.stochastic_round(x, rr.fp8, bits=bits).tolist() == [1, 1, 1.125, 1.125]


@pytest.mark.parametrize(("target", "vector"), list(zip(EMULATED, (1, 2, 4, 8), strict=True)))
def test_rounding_depends_on_neither_the_target_nor_the_schedule(target, vector):
    x = np.random.default_rng(0).normal(size=(11, 50)).astype(np.float32)
    command = rr.trace(lambda x, seed: rr.stochastic_round(x, rr.fp8, seed), matrix(large=vector == 2), SEED)
    assert_gives(command, (x, 9), rr.stochastic_round(x, rr.fp8, 9), target, rr.Schedule(vector=vector))


@pytest.mark.parametrize("tile", [(32, 32, 32), (64, 16, 64)])
def test_rounding_a_product_does_not_depend_on_its_tiles(tile):
    x, w = integers(40, 70, dtype=rr.f16), integers(70, 50, dtype=rr.f16)
    command = rr.trace(lambda x, w, seed: rr.stochastic_round(x @ w, rr.bf8, seed), *[matrix(rr.f16)] * 2, SEED)
    exact = x.astype(np.float32) @ w.astype(np.float32)
    assert_gives(command, (x, w, 9), rr.stochastic_round(exact, rr.bf8, 9), schedule=rr.Schedule(tile=tile))
    with pytest.raises(AssertionError):
        assert_same(rr.stochastic_round(exact, rr.bf8, 9), rr.stochastic_round(exact, rr.bf8, 10), "other seeds")
