"""Traced values have NumPy's types and shapes, and what cannot be traced says why."""

import itertools

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.frontend.elements import FUNCTIONS
from rrfunc.numerics.dtypes import DTYPES, as_dtype
from tests.frontend.commands import matrix

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
VECTOR = rr.Tensor(rr.f32, 1)


def output_of(function, *specs):
    (output,) = rr.trace(function, *specs).outputs.values()
    return output


def type_or_none(compute):
    try:
        return as_dtype(compute().dtype)
    except (TypeError, OverflowError, rr.CommandError):
        return None


def assert_numpys_type(function, *dtypes):
    traced = type_or_none(lambda: output_of(function, *[rr.Tensor(each, 1) for each in dtypes]))
    assert traced is type_or_none(lambda: function(*[np.ones(1, each.numpy) for each in dtypes])), dtypes


@pytest.mark.parametrize("function", [np.add, np.divide, np.left_shift])
def test_each_pair_of_types_promotes_as_in_numpy(function):
    for dtypes in itertools.product(DTYPES, repeat=2):
        assert_numpys_type(function, *dtypes)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if isinstance(getattr(np, name, None), np.ufunc)])
def test_each_function_has_numpys_type_alone_and_with_python_numbers(name):
    ufunc = getattr(np, name)
    for dtype in (rr.bool_, rr.i8, rr.u16, rr.i64, rr.f16, rr.bf16, rr.f32):
        if ufunc.nin == 1:
            assert_numpys_type(ufunc, dtype)
        for number in (2, 2.0, np.float32(2)) if ufunc.nin == 2 else ():
            assert_numpys_type(lambda x, number=number: ufunc(x, number), dtype)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x[:, None],
        lambda x: x[None, ..., None, :],
        lambda x: x[...].transpose(1, 2, 0),
        lambda x: x.swapaxes(0, -2),
        lambda x: x[..., None] + x[:, :, None, :],
        lambda x: x @ x.mT,
    ],
)
def test_shapes_are_numpys(function):
    assert output_of(function, rr.Tensor(rr.f32, 3, sizes=(2, 3, 4))).sizes == function(np.ones((2, 3, 4))).shape


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [(rr.f16, rr.fp4, rr.f32), (rr.i8, rr.i8, rr.i32), (rr.f64, rr.f32, rr.f64), (rr.i8, rr.bf16, rr.f32)],
)
def test_a_product_has_the_accumulators_type(lhs, rhs, result):
    assert output_of(np.matmul, matrix(lhs), matrix(rhs)).dtype is result


def test_arguments_are_labelled_from_the_signature():
    graph = rr.translate(rr.trace(lambda x, *rest: (x + rest[0], x + rest[1]), *[VECTOR] * 3), "gfx950")
    assert [each.label for each in graph.parameters] == ["x", "rest[0]", "rest[1]", "out[0]", "out[1]"]


def test_the_same_function_gives_the_same_command():
    def function(x):
        return rr.gelu(x) * 2

    assert rr.trace(function, VECTOR) == rr.trace(function, VECTOR) != rr.trace(function, matrix())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, "rr.where"),
        (lambda x: max(x, 0), "rr.maximum"),
        (lambda x: x * float(x), "Python number"),
        (lambda x: x + np.ones(3), r"captured an array of shape \(3,\)"),
        (lambda x: np.ones((3, 3)) @ x, "captured an array"),
        (lambda x: x * 10**400, "too large for any type"),
        (lambda x: x + "1", "not with str"),
        (lambda x: x + 1j, "not with complex"),
        (lambda x: x.cumsum(), "no .cumsum"),
        (lambda x: np.sin(x), "numpy.sin"),
        (lambda x: np.cumsum(x), "numpy.cumsum"),
        (lambda x: x[0], "slice the argument"),
        (lambda x: x[:, 1:], "slice the argument"),
        (lambda x: x[:, :, :], "rank 2"),
        (lambda x: sum(x), "iterated"),
        (lambda x: x**x, "exponent must be a constant"),
        (lambda x: x & 1, "needs integers"),
        (lambda x: -(x > 0), "not defined on bool"),
        (lambda x: x.astype(rr.i8) + 128, "128 does not fit in i8"),
        (lambda x: x.view(rr.f16), "differ in size"),
        (lambda x: x.dequantize(), "only a scaled value"),
        (lambda x: x.sum((0, -2)), "one axis twice"),
        (lambda x: x.max(2), "axis"),
        (lambda x: np.sum(x, where=x > 0), "numpy.sum"),
        (lambda x: x @ 2, "use \\*"),
        (lambda x: x @ x, "3 is not 2"),
        (lambda x: x + x.T, r"\(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda x: (x, x[None]), "one shape"),
        (lambda x: (x, x.T), "must equal"),
        (lambda x: None, "returned nothing"),
        (lambda x, y: x, "cannot take 1 argument"),
        (lambda x: rr.stochastic_round(x, rr.f16, 1), "gives fp8"),
        (lambda x: rr.stochastic_round(x, rr.fp8), "seed or random bits"),
        (lambda x: rr.stochastic_round(x, rr.fp8, 0.5), "one integer"),
    ],
)
def test_what_cannot_be_traced_says_why(function, message):
    with pytest.raises(rr.CommandError, match=message):
        rr.translate(rr.trace(function, matrix(sizes=(2, 3))), "gfx950")


def test_a_value_cannot_outlive_its_trace():
    kept = []
    rr.trace(lambda x: kept.append(x) or x, VECTOR)
    with pytest.raises(rr.CommandError, match="another trace"):
        rr.trace(lambda x: x + kept[0], VECTOR)


def test_the_functions_take_arrays_and_numbers_too():
    x = np.linspace(-2, 2, 9, dtype=np.float16)
    np.testing.assert_array_equal(rr.where(x > 0, rr.relu(x), 0.25), np.where(x > 0, x, 0.25), strict=True)
    np.testing.assert_array_equal(rr.clip(x, -1, None), np.clip(x, -1, None), strict=True)
    assert rr.sqrt(4) == 2.0 and type(rr.sqrt(4)) is float


def test_type_names_mean_what_they_do_to_numpy_or_are_refused():
    x = np.arange(4, dtype="f4")

    assert rr.jit(lambda x: x.astype("i2"), device="emulator")(x).dtype == np.int16
    assert x.astype(rr.bf16).dtype == rr.bf16.numpy
    with pytest.raises(rr.CommandError, match="8 bytes to NumPy"):
        rr.jit(lambda x: x.astype("i8"), device="emulator")(x)
