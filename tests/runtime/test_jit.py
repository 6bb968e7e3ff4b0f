import functools
import math
import pickle
import random
import subprocess
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import rrfunc as rr
from rrfunc.arrays.binding.binder import Binder
from rrfunc.runtime.captures import Captures
from rrfunc.runtime.variants import bucket
from tests.runtime.arrays import Foreign, integers

DEVICE = "emulator:gfx950"
FACTOR = 2


def add(x, y):
    return x + y


def linear(x, w, bias):
    return rr.relu(x @ w + bias)


def scaled_by_global(x):
    return x * FACTOR


X = integers((5, 12), np.float32)


@st.composite
def views_of(draw, shape, writable=False):
    """Transposed, reversed, sliced, misaligned and broadcast."""
    order = draw(st.permutations(range(len(shape))))
    cuts = [draw(st.tuples(st.sampled_from([0, 0, 1, 8]), st.sampled_from([1, 1, 1, 2, -1]))) for _ in shape]
    sizes = [size if writable or draw(st.integers(0, 4)) else min(size, 1) for size in shape]
    whole = [start + size * abs(step) for size, (start, step) in zip(sizes, cuts, strict=True)]
    array = integers([whole[axis] for axis in order], np.float16, draw(st.integers(0, 9))).transpose(np.argsort(order))
    array = array[(*[slice(start, None) for start, _ in cuts], ...)][(*[slice(None, None, s) for _, s in cuts], ...)]
    return array if writable or draw(st.booleans()) else np.broadcast_to(array, shape)


@st.composite
def calls(draw):
    shape = draw(st.lists(st.sampled_from([3, 8, 16, 1, 21, 0]), max_size=3))
    x, y = draw(views_of(shape)), draw(views_of(shape[draw(st.integers(0, len(shape))) :]))
    return x, y, draw(st.none() | views_of(np.broadcast_shapes(x.shape, y.shape), writable=True))


@settings(max_examples=300)
@given(calls())
def test_any_arrays_meet_the_assumptions_drawn_from_them(call):
    x, y, out = call
    variant, _ = rr.jit(add, DEVICE).variant(x, y, out=out)
    if not variant.flat_rank:
        graph = rr.translate(variant.command, "gfx950")
        result = Binder(graph.parameters, graph.assumptions).bind([x, y], out).result
        assert result.shape == (x + y).shape
        assert result is out or result.flags.c_contiguous


@settings(max_examples=40)
@given(calls())
def test_any_arrays_give_numpys_result(call):
    x, y, out = call
    assert np.array_equal(rr.jit(add, DEVICE)(x, y, out=out), x + y)


def test_a_product_with_a_bias_is_one_kernel():
    x, w, bias = integers((33, 50), np.float16, 1), integers((50, 20), np.float16, 2), integers(20, np.float32, 3)
    assert np.array_equal(rr.jit(linear, "emulator:gfx942")(x, w, bias), np.maximum(x.astype("f") @ w + bias, 0))


@pytest.mark.parametrize("dtype", [rr.fp4, rr.fp6])
def test_narrow_elements_may_be_packed_or_not(dtype):
    elements, widen = integers((5, 7), dtype.numpy), rr.jit(lambda x: x.astype(rr.f32), DEVICE)
    for given_as in (elements, np.asfortranarray(elements), rr.Stored.of(elements), rr.Stored.of(elements.T).T):
        assert np.array_equal(widen(given_as), elements.astype(np.float32))


def test_rows_that_lie_gigabytes_apart():
    x = as_strided(np.zeros((1 << 31) + 64, np.float16), (3, 64), (1 << 31, 2))
    x[...] = [[1], [2], [3]]
    assert np.array_equal(rr.jit(add, DEVICE)(x, x), 2 * x)


def test_contiguous_work_of_any_shape_is_one_kernel_of_rank_one():
    function = rr.jit(lambda x, seed: rr.random_bits(seed, x), DEVICE)
    assert function.variant(X.reshape(20, 3), 7)[0].flat_rank == 2
    assert function.kernel(X.reshape(20, 3), 7) is function.kernel(X, 7)
    assert np.array_equal(function(X, 7), rr.random_bits(7, X))
    with pytest.raises(rr.ArgumentError, match=r"stride of axis 0 of x is 12, and must equal .* 4"):
        function.kernel(X, 7)(X[:, :4], 7)
    with pytest.raises(rr.ArgumentError, match="multiple of 4 elements"):
        function.kernel(X, 7)(X[:3, :3].copy(), 7)


def test_similar_products_share_a_variant():
    def variant(m, k, n, batch=()):
        arrays = np.empty((*batch, m, k), np.float16), np.empty((k, n), np.float16), np.empty(n, np.float32)
        return rr.jit(linear, DEVICE).variant(*arrays)[0]

    assert variant(1000, 4096, 520) == variant(1100, 4000, 512) != variant(16, 4096, 512)
    assert variant(5, 4096, 100, [3]).schedule == rr.Schedule(problem=(16, 128, 4096), batch=3)
    assert len({bucket(size, 16) for size in range(1 << 14)}) == 20


def test_numbers_are_launch_arguments_and_keywords_are_taken():
    function = rr.jit(device=DEVICE)(add)
    assert function.kernel(X, 1.0) is function.kernel(X, 2.5)
    assert np.array_equal(function(y=2.5, x=X), X + 2.5)
    assert function(X.astype(np.float16), 2.5).dtype == np.float16
    assert function(X.astype(np.float16), np.float32(2.5)).dtype == np.float32


def test_a_jitted_function_fuses_into_another():
    inner = rr.jit(add)
    assert np.array_equal(rr.jit(lambda x: inner(x, 1) * 2, DEVICE)(X), 2 * X + 2)


def test_dlpack_arrays_are_used_in_place():
    out = np.zeros_like(X)
    rr.jit(add, DEVICE)(Foreign(X), Foreign(X[0]), out=Foreign(out))
    assert np.array_equal(out, X + X[0])


def test_whatever_a_function_captures_is_read_afresh(monkeypatch):
    factor, items, settings, array, module = 2, [2], types.SimpleNamespace(factor=2), np.array(2), types.ModuleType("m")

    def helper():
        return factor

    def marked():
        pass

    def with_default(x, by=2):
        return x * by

    functions = [
        lambda x: x * factor,
        lambda x: x * helper(),
        lambda x: x * items[0],
        lambda x: x * settings.factor,
        lambda x: x * int(array),
        lambda x: x * module.factor,
        lambda x: scaled_by_global(x),
        functools.partial(lambda by, x: x * by[0], items),
        with_default,
        lambda x: x * marked.factor,
    ]
    jitted = [rr.jit(function, DEVICE) for function in functions]
    for factor in (2, 3):
        items[0] = settings.factor = array[()] = module.factor = marked.factor = factor
        with_default.__defaults__ = (factor,)
        monkeypatch.setitem(globals(), "FACTOR", factor)
        for function in jitted:
            assert np.array_equal(function(X), X * factor)


def test_plain_functions_are_traced_once_and_impure_ones_always():
    plain = [add, linear, scaled_by_global, lambda x: np.exp(x * math.sqrt(np.pi)).astype(np.float16), rr.silu]
    impure = [lambda x: x * random.random(), lambda x: x * np.random.rand(), lambda x: x * np.load("f")]
    assert all(Captures(function).is_watchable for function in plain)
    assert not any(Captures(function).is_watchable for function in impure)


def test_the_work_limit_says_how_to_lift_it():
    with pytest.raises(rr.LimitError, match=r"device=rr.Emulator\('gfx950', max_work=None\)"):
        rr.jit(add, rr.Emulator(max_work=1))(X, X)
    assert np.array_equal(rr.jit(add, rr.Emulator("gfx950", max_work=None))(X, X), 2 * X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rr.jit(add, "tpu")(X, X), rr.DeviceError, "device must be"),
        (lambda: rr.jit(add, "emulator:gfx9")(X, X), rr.TargetError, "unknown target"),
        (lambda: rr.jit(add, DEVICE)(X, None), rr.ArgumentError, "y: a kernel takes arrays and numbers"),
        (lambda: rr.jit(add, DEVICE)(X, [1]), rr.ArgumentError, "y: a list is not an array"),
        (lambda: rr.jit(add, DEVICE)(X, X[:2]), rr.ArgumentError, "of y is 2"),
        (lambda: rr.jit(add, DEVICE)(X, X, out=X.T), rr.ArgumentError, "out has shape"),
        (lambda: rr.jit(add, DEVICE)(X, X, out=[[1], [2]]), rr.ArgumentError, "out must hold"),
        (lambda: rr.jit(add, DEVICE)(X, z=X), rr.ArgumentError, "cannot take"),
        (lambda: rr.jit(add, DEVICE).kernel(X, X)(X, X, device="emulator:gfx942"), rr.DeviceError, "is for gfx950"),
        (lambda: rr.jit(add, DEVICE).kernel(X, X).time(X, X, device=DEVICE), rr.DeviceError, "only a GPU"),
        (lambda: rr.jit(add, schedule={}), rr.ScheduleError, "must be a Schedule"),
        (lambda: rr.compile(add, "gfx950"), rr.CommandError, "needs a Command"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_report_says_what_was_made_and_what_would_be_faster():
    def report(**assumed):
        matrix = rr.Tensor(rr.f16, 2, **assumed)
        return rr.compile(
            rr.trace(lambda a, b: a @ b.T, matrix, matrix), "gfx950", rr.Schedule(tile=(64, 64, 32))
        ).report

    plain, tuned = report(), report(align=16, multiples=(8, 8))
    assert "a: with align=16" in str(plain)
    assert (tuned.hints, tuned.spills, tuned.schedule.tile) == ((), 0, (64, 64, 32))
    assert tuned.main_loop.mfma > 0
    assert f"{tuned.resources.vgprs} VGPR" in str(tuned)


def test_the_report_profiles_the_problem_that_the_kernel_was_made_for():
    a, b = rr.quantize(np.ones((3, 64, 512)), rr.fp4), rr.quantize(np.ones((512, 128)), rr.fp4, 0)
    arguments = a.with_layout(rr.pre_swizzle_scale_gfx950()), b, np.ones(128, np.float32)
    kernel = rr.jit(linear, DEVICE).kernel(*arguments)
    assert kernel.report.profile == kernel.profile(*arguments)
    assert "cycles for a result of shape (3, 64, 128)" in str(kernel.report)
    assert rr.jit(add, DEVICE).kernel(X, 1.0).report.profile.bytes_stored == 4096 * 4096 * 4


def test_a_profile_runs_nothing():
    x, out = np.ones(1 << 20, np.float32), np.zeros(1 << 20, np.float32)
    assert rr.jit(add, DEVICE).kernel(x, x).profile(x, x, out=out).bytes_stored == out.nbytes
    assert not out.any()


def test_kernels_and_variants_cross_processes():
    variant, device = pickle.loads(pickle.dumps(rr.jit(add, DEVICE).variant(X, X)))
    assert np.array_equal(pickle.loads(pickle.dumps(variant.compile()))(X, X, device=device), 2 * X)


def test_importing_and_compiling_stay_light():
    script = """
import sys, rrfunc as rr
assert not {"numpy", "attrs", "llvmlite"} & set(sys.modules)
rr.compile(rr.trace(lambda x: x + x, rr.Tensor(rr.bf16, 1)), "gfx950").report
assert not {"numpy", "ml_dtypes"} & set(sys.modules)
for name in dir(rr):
    getattr(rr, name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
