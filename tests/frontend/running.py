"""Runs a command both as its translated graph and as machine code."""

import numpy as np

import rrfunc as rr
from rrfunc.numerics.dtypes import as_dtype
from tests.codegen.elements.harness import assert_same


def integers(*shape, dtype=rr.f32, seed=0):
    """Small enough for every type to hold, and for their products to sum exactly."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float32).astype(dtype.numpy)


def scales(*shape):
    return np.random.default_rng(shape).integers(125, 130, shape, dtype=np.uint8).view(rr.e8m0.numpy)


def spec_of(value):
    if type(value) in (bool, int, float):
        return rr.Scalar({bool: rr.bool_, int: rr.i64, float: rr.f64}[type(value)], weak=True)
    if isinstance(value, np.generic):
        return rr.Scalar(value.dtype)
    return rr.Tensor(as_dtype(value.dtype), value.ndim, [1 if size == 1 else None for size in value.shape])


def assert_gives(command, arguments, expected, target="gfx950", schedule=None):
    kernel = rr.compile(command, target, schedule=schedule)
    interpreted = rr.interpret(rr.translate(command, target), *arguments)
    for judge, actual in (("interpreted", interpreted), ("emulated", kernel(*arguments, device=f"emulator:{target}"))):
        for pair in zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]:
            assert_same(*pair, judge)


def assert_like_numpy(function, *arguments, target="gfx950"):
    assert_gives(rr.trace(function, *map(spec_of, arguments)), arguments, function(*arguments), target)
