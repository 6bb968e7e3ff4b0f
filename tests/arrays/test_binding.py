"""Calls against signatures, with no compiler behind them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import rrfunc as rr
from rrfunc.arrays.binding.allocation import aligned_bytes
from rrfunc.arrays.binding.binder import Binder
from rrfunc.arrays.binding.overlap import overlaps_itself
from rrfunc.arrays.views import Geometry
from rrfunc.ir import expressions as e
from rrfunc.ir.evaluate import evaluate
from rrfunc.ir.host_indices import HostIndices
from tests.runtime.arrays import Foreign, integers

MATRIX, ANY_STRIDES = rr.Tensor(rr.f32, 2), rr.Tensor(rr.f32, 2, strides=(None, None))
ALIGNED = rr.Tensor(rr.f32, 2, align=16)
MXFP4 = rr.ScaledTensor(rr.Tensor(rr.fp4, 2), rr.Tensor(rr.e8m0, 2), axis=1)


def binder(function, *specs, outputs=None):
    command = rr.trace(function, *specs)
    graph = rr.translate(command.with_outputs(outputs) if outputs else command, "gfx950")
    return Binder(graph.parameters, graph.assumptions)


def copy(x):
    return x + 0


def add(x, y):
    return x + y


def zeros(*shape):
    return aligned_bytes(4 * int(np.prod(shape)), zeroed=True).view(np.float32).reshape(shape)


def read_only(array):
    array.flags.writeable = False
    return array


SCALED = rr.quantize(np.ones((4, 64)), rr.fp4)


@pytest.mark.parametrize(
    ("spec", "argument", "message"),
    [
        (MATRIX, zeros(4), r"x: it has shape \(4,\), and the kernel takes rank 2"),
        (MATRIX, np.zeros((4, 4)), "x: it holds f64, and the kernel takes f32"),
        (MATRIX, zeros(4, 4).astype(">f4"), "x: .* is not an element type"),
        (MATRIX, [[1.0]], "x: a list is not an array"),
        (MATRIX, np.ma.array(zeros(2, 2)), "x: .* masked"),
        (MATRIX, SCALED, "x: the kernel takes a plain array"),
        (MATRIX, zeros(4, 8).T, "stride of axis 1 of x is 8, and this kernel takes only 1"),
        (MATRIX, zeros(4, 8)[::-1], "stride of axis 0 of x is -8"),
        (MATRIX, as_strided(zeros(4), (3, 4), (1 << 30, 4)), "x spans .* large=True"),
        (MATRIX, as_strided(zeros(9), (2, 2), (6, 4)), "x: its strides"),
        (MATRIX, aligned_bytes(17, True)[1:].view(np.float32).reshape(2, 2), "x starts 1 bytes past a multiple of 4"),
        (ALIGNED, zeros(4, 8)[:, 1:], "x starts 4 bytes past a multiple of 16"),
        (ALIGNED, zeros(4, 6), "stride of axis 0 of x is 6, and this kernel takes multiples of 4"),
        (ALIGNED, np.broadcast_to(zeros(6), (4, 6)), "x has strides .* rows overlap"),
        (rr.Tensor(rr.f32, 1, sizes=[8]), zeros(9), "size of axis 0 of x is 9, and this kernel takes only 8"),
        (rr.Tensor(rr.f32, 1, multiples=[8]), zeros(9), "multiples of 8"),
        (rr.Tensor(rr.fp4, 2), np.zeros((2, 2), np.uint8), r"x: .* rr.Stored\(array, rr.fp4\)"),
        (MXFP4, zeros(4, 64), "x: the kernel takes a BlockScaled"),
        (MXFP4, SCALED.with_layout(rr.pre_swizzle_scale_gfx950()), "scales of x: it is in PreSwizzleScaleGFX950"),
        (MXFP4, rr.BlockScaled(SCALED.stored_data, SCALED.scales, block=48), "x: its blocks hold 48"),
        (MXFP4, rr.quantize(np.ones((64, 64)), rr.fp4, axis=0), "axis"),
        (rr.Scalar(rr.i8), 128, "x: the kernel takes it as i8"),
        (rr.Scalar(rr.i32), 1.5, "x: the kernel takes it as i32"),
        (rr.Scalar(rr.f32), 10**400, "x: the kernel takes it as f32"),
        (rr.Scalar(rr.f32), zeros(2), "x: it must be a number"),
    ],
)
def test_an_argument_is_refused_by_name(spec, argument, message):
    with pytest.raises(rr.ArgumentError, match=message):
        binder(copy, spec).bind([argument])


X = zeros(4, 8)


@pytest.mark.parametrize(
    ("arguments", "out", "message"),
    [
        ([X], None, r"takes 2 arguments \(x, y\), and was given 1"),
        ([X, zeros(5, 8)], None, "x.*y|y.*x"),
        ([X, X], zeros(4, 9), r"out has shape \(4, 9\), and the result has \(4, 8\)"),
        ([X, X], np.zeros((4, 8)), "out: it holds f64"),
        ([X, X], read_only(zeros(4, 8)), "out is read-only"),
        ([X, X], Foreign(read_only(zeros(4, 8))), "out is read-only"),
        ([X, X], as_strided(zeros(4, 8), (4, 8), (16, 4)), "out has strides .* share memory"),
        ([X[1:], zeros(3, 8)], X[:3], "out overlaps x"),
        ([X, X], (X, X), "each of 1 outputs, and holds 2"),
    ],
)
def test_a_call_is_refused(arguments, out, message):
    with pytest.raises(rr.ArgumentError, match=message):
        binder(add, MATRIX, MATRIX).bind(arguments, out)


def test_only_an_elementwise_input_may_be_the_output():
    x, y, z = zeros(3, 4, 4)
    gemm = binder(lambda a, b, c: a @ b + c, MATRIX, MATRIX, MATRIX)
    assert gemm.bind([x, y, z], z).result is z
    assert binder(add, MATRIX, MATRIX).bind([x, x], x).result is x
    for refused in (
        lambda: gemm.bind([x, y, x], x),
        lambda: binder(lambda x: x + x.T, MATRIX).bind([x], x),
        lambda: binder(copy, ANY_STRIDES).bind([x.T], x),
        lambda: binder(lambda x: (x + 1, x + 2), MATRIX).bind([x], (y, y)),
    ):
        with pytest.raises(rr.ArgumentError, match="overlaps"):
            refused()


def test_interleaved_arrays_do_not_overlap():
    out = X[:, 1::2]
    assert binder(copy, ANY_STRIDES, outputs=[ANY_STRIDES]).bind([X[:, ::2]], out).result is out


@pytest.mark.parametrize("shape", [(1, 7), (0, 7), (1, 1), (3, 0)])
def test_strides_that_move_nowhere_are_not_checked(shape):
    strides = (-12, 4 if shape == (1, 7) else 44)
    assert binder(copy, ALIGNED).bind([as_strided(zeros(8), shape, strides)]).result.shape == shape


def test_an_allocated_output_meets_its_own_assumptions():
    column_major = rr.Tensor(rr.f32, 2, strides=(1, None), align=16)
    result = binder(copy, MATRIX, outputs=[column_major]).bind([zeros(5, 3)]).result
    assert (result.shape, result.strides, result.ctypes.data % 16) == ((5, 3), (4, 32), 0)


@pytest.mark.parametrize("dtype", [rr.fp4, rr.fp6])
@pytest.mark.parametrize("strides", [(None, 1), (1, None)])
def test_unpacked_elements_are_packed_as_the_kernel_reads_them(dtype, strides):
    elements = integers((5, 7), dtype.numpy)
    binding = binder(copy, rr.Tensor(dtype, 2, strides=strides, align=4)).bind([elements])
    view, axis = next(iter(binding.views.values())), strides.index(1)
    assert view.raw().strides[1 - axis] % 4 == 0
    assert np.array_equal(rr.unpack(view.raw(), dtype, axis, elements.shape[axis]), elements)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-7, 7)), max_size=4))
def test_self_overlap_is_exact(axes):
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    places = [int(np.dot(index, strides)) for index in np.ndindex(shape)]
    assert overlaps_itself(Geometry(rr.f16, 16, shape, strides)) == (len(set(places)) < len(places))


BINARY = [e.Add, e.Subtract, e.Multiply, e.FloorDivide, e.Modulo, e.BitwiseAnd, e.BitwiseXor, e.Minimum, e.Maximum]
LEAF = e.Argument("n", -9, 9, 1)
INDICES = st.recursive(
    st.just(LEAF) | st.integers(-5, 5).map(e.literal),
    lambda inner: st.one_of(
        st.builds(lambda kind, lhs, rhs: kind(lhs, rhs), st.sampled_from(BINARY), inner, inner),
        st.builds(lambda a, b: e.Conditional(e.BitwiseNegate(a < b), a << 2, b >> 1), inner, inner),
        st.builds(lambda a, dtype: e.Convert(e.Convert(a, dtype), rr.i64), inner, st.sampled_from([rr.u8, rr.i8])),
    ),
    max_leaves=8,
)


@given(INDICES, st.integers(-9, 9))
def test_the_host_computes_indices_as_the_ir_defines_them(expr, n):
    assert HostIndices([expr])({"n": n}) == [evaluate(expr, lambda _: np.int64(n))]


def test_an_index_cannot_grow_without_bound():
    expr = LEAF
    for _ in range(64):
        expr = expr * expr
    with pytest.raises(rr.LimitError):
        HostIndices([expr])({"n": 3})
