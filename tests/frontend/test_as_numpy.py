"""A traced function gives what it gives on NumPy's arrays, or is refused."""

import enum

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.testing import assert_same_bits, idioms, search
from tests.laws.budget import examples, seed
from tests.laws.judging import judge_idiom

DEVICE = "emulator:gfx950"
F32, F16 = np.array([1, 2.5], np.float32), np.array([1, 2048], np.float16)
U8, I8 = np.array([2, 200], np.uint8), np.array([1, 100], np.int8)
Level = enum.IntEnum("Level", {"HIGH": 100})


def accumulated(x, y):
    total = x * 1
    total += y
    return total


def aliased(x):
    y = x * 1
    same, turned, copied = y, y.T, y.copy()
    y += 1
    return same, turned, copied


def changing_its_argument(x):
    x += 1
    return x


def into_integers(x):
    y = x * 1
    y /= 2
    return y


AGREED = {
    "dtype ==": (lambda x: x * 2 if x.dtype == np.float32 else x + 5, F32),
    "dtype == ours": (lambda x: x * 2 if x.dtype == rr.f32 else x + 5, F32),
    "dtype in": (lambda x: x * 2 if x.dtype in (np.float16, np.float32) else x + 5, F32),
    "dtype.kind": (lambda x: x * 2 if x.dtype.kind == "f" else x + 5, F32),
    "dtype.type": (lambda x: x + x.dtype.type(3), U8),
    "finfo": (lambda x: x + np.finfo(x.dtype).eps, F16),
    "isinstance": (lambda x, n: x * 2 if isinstance(x, np.ndarray) and isinstance(n, int) else x + n, F32, 7),
    "+= keeps the type": (accumulated, F16, F32),
    "+= reaches aliases": (aliased, F32),
    "a square past 64 bits": (lambda x, n: x * (n * n), F32, 2**32),
    "True + True": (lambda x, a, b: x * (a + b), F32, True, True),
    "a sum that fits again": (lambda x, n: x + (n - 1000), I8, 1001),
    "a huge comparison": (lambda x: x < 2**64, np.array([2**64 - 1], np.uint64)),
    "a comparison out of range": (lambda x, n: x < n, U8, 256),
    "a ufunc's result is typed": (lambda x, n: x + np.add(n, 1), I8, 100),
    "a subclass of int is typed": (lambda x, n: x + n, I8, Level.HIGH),
    "astype's copy": (lambda x: x.astype(np.float16, copy=False), F32),
    "divmod": (lambda x: divmod(7, x), F32),
    "a negative seed": (lambda x, s: rr.random_bits(s, x), F32, -1),
    **{
        f"a product of {np.dtype(kind)}": (lambda a: a @ a.T, np.full((2, 3), value, kind))
        for kind, value in ((np.uint32, 30000), (np.uint64, 2**31), (np.int64, -(2**30)), (np.bool_, True))
    },
}
REFUSED = {
    "a sum that leaves the type": (lambda x, n: x // (n + 1), U8, 255),
    "a difference that leaves the type": (lambda x, n: np.minimum(x, n - 1), I8, 256),
    "a huge constant": (lambda x: x + 2**70, I8),
    "bools beside a huge constant": (lambda x: x < 2**64, np.array([True])),
    "bools beside a huge number": (lambda x, n: x < n, np.array([True]), 2**64),
    "a division by zero": (lambda x, n: x * (1 / n), F32, 0),
    "+= on an argument": (changing_its_argument, F32),
    "/= on integers": (into_integers, I8),
    "a branch on a size": (lambda x: x * 2 if x.shape[0] == 2 else x, F32),
    "a branch on two shapes": (lambda x, y: x * 2 if x.shape == y.shape else x, F32, F32),
    "the truth of a size": (lambda x: x * 2 if x.shape[0] else x, F32),
    "arithmetic on a size": (lambda x: x / x.shape[0], F32),
}


@pytest.mark.parametrize("name", AGREED)
def test_it_gives_numpys_result(name):
    function, *arguments = AGREED[name]

    assert_same_bits(rr.jit(function, DEVICE)(*arguments), function(*arguments))


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(name):
    function, *arguments = REFUSED[name]

    with pytest.raises((rr.CommandError, rr.ArgumentError)):
        rr.jit(function, DEVICE)(*arguments)


def test_a_size_that_is_given_can_be_used():
    command = rr.trace(lambda x: x / x.shape[0], rr.Tensor(rr.f32, 1, sizes=[2]))

    assert_same_bits(rr.compile(command, "gfx950")(F32, device=DEVICE), F32 / 2)


def test_a_captured_tensor_keeps_its_gradient_or_is_refused():
    torch = pytest.importorskip("torch")
    gain = torch.tensor(2.0, requires_grad=True)
    scaled = rr.jit(lambda x: x * gain, DEVICE)

    with torch.no_grad():
        assert scaled(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(rr.CommandError, match="gradient would be lost"):
        scaled(torch.ones(2))


def test_generated_idioms():
    wanted = examples(60)

    assert search([idioms()], judge_idiom, examples=wanted, tries=5 * wanted, seed=seed()) == wanted
