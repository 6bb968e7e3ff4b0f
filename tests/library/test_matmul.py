import numpy as np
import pytest

import rrfunc as rr
from rrfunc.library.matmul import plan_matmul
from tests.library.support import assert_equal, devices, operand, operands

DEVICE = devices("gfx950")[0]


@pytest.mark.parametrize("device", devices("gfx950", "gfx942"))
def test_f16_is_exact_at_sizes_that_no_tile_divides(device):
    a, b, expected = operands(131, 75, 203)
    assert_equal(rr.matmul(a, b, out_dtype=rr.f32, device=device), expected, rr.f32)


@pytest.mark.parametrize("device", devices("gfx950", "gfx942"))
def test_mxfp4_with_varied_scales_is_exact_at_sizes_that_no_tile_divides(device):
    a, b, expected = operands(131, 75, 416, rr.fp4, scaled=True)
    assert len(np.unique(a.scales.view(np.uint8))) >= 4
    assert_equal(rr.matmul(a, b, device=device), expected, rr.f32)


@pytest.mark.parametrize(
    ("inputs", "result"),
    [(rr.f16, rr.f16), (rr.bf16, rr.bf16), (rr.f64, rr.f64), (rr.fp8, rr.f32), (rr.fp4, rr.f32), (rr.i8, rr.i32)],
)
def test_result_has_the_inputs_type_only_if_that_is_a_wide_float(inputs, result):
    a, b, expected = operands(16, 16, 64, inputs)
    assert_equal(rr.matmul(a, b, device=DEVICE), expected, result)


def test_bf16_activations_times_mxfp4_weights():
    x, x_values = operand(1, (9, 96), rr.bf16, k_axis=-1)
    w, w_values = operand(2, (96, 40), rr.fp4, k_axis=-2, scaled=True)
    assert_equal(rr.matmul(x, w, device=DEVICE), x_values @ w_values, rr.f32)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((2, 1, 5, 16), (3, 16, 8)),
        ((16,), (16, 8)),
        ((5, 16), (16,)),
        ((16,), (16,)),
        ((0, 16), (16, 8)),
        ((5, 0), (0, 8)),
        ((0, 5, 16), (16, 8)),
    ],
)
def test_shapes_follow_numpy(a_shape, b_shape):
    a, b = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float16) for shape in (a_shape, b_shape))
    found = rr.matmul(a, b, device=DEVICE)
    assert found.shape == (a @ b).shape
    assert_equal(found, a @ b, rr.f16)


def test_c_broadcasts_and_is_scaled_in_the_accumulators_type():
    a, b, product = operands(24, 16, 32)
    c = np.full(16, 60000, np.float16)
    assert_equal(rr.matmul(a, b, c, 0.5, 4, out_dtype=rr.f32, device=DEVICE), 0.5 * product + 240000, rr.f32)


@pytest.mark.parametrize("dtype", [rr.f16, rr.i8])
def test_c_is_added_unless_beta_says_otherwise(dtype):
    a, b, product = operands(24, 16, 32, dtype)
    result = rr.f32 if dtype.is_float else rr.i32
    c = np.arange(16, dtype=result.numpy)
    for options, expected in (({}, product + c), ({"alpha": 2}, 2 * product + c), ({"beta": 0}, product)):
        assert_equal(rr.matmul(a, b, c, out_dtype=result, device=DEVICE, **options), expected, result)
    assert len(plan_matmul(a, b, c, beta=0)[1]) == len(plan_matmul(a, b)[1]) == 2


def test_out_gives_the_type_and_may_be_c_itself():
    a, b, product = operands(24, 16, 32)
    c = np.arange(24 * 16, dtype=np.float32).reshape(24, 16)
    expected = product + c
    assert rr.matmul(a, b, c, beta=1, out=c, device=DEVICE) is c
    assert_equal(c, expected, rr.f32)


def test_alpha_and_beta_are_launch_arguments():
    a, b, _ = operands(24, 16, 32)
    c = np.ones((24, 16), np.float32)
    calls = [plan_matmul(a, b, c, alpha, beta) for alpha, beta in ((2, 1), (0.25, -3.5), (np.float32(1), np.int8(2)))]
    assert len({id(jit.kernel(*arguments, device=DEVICE)) for jit, arguments in calls}) == 1


def test_integer_products_stay_exact_past_what_a_float_holds():
    a, c = np.full((3, 2049), 127, np.int8), np.full((3, 3), 7, np.int32)
    assert_equal(rr.matmul(a, a.T, c, alpha=3.0, beta=-1, device=DEVICE), 3 * 127 * 127 * 2049 - 7, rr.i32)


def test_torch_tensors_give_a_torch_tensor():
    torch = pytest.importorskip("torch")
    a, b, expected = operands(24, 16, 32)
    found = rr.matmul(torch.from_numpy(a), torch.from_numpy(b), alpha=2, device=DEVICE)
    assert isinstance(found, torch.Tensor)
    assert_equal(found.numpy(), 2 * expected, rr.f16)


HALVES, BYTES = np.ones((4, 4), np.float16), np.ones((4, 4), np.int8)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((HALVES, HALVES[:3]), {}, r"\b3\b.*\b4\b|\b4\b.*\b3\b"),
        ((HALVES, [[1.0]]), {}, "^b: "),
        (([[1.0]], HALVES), {"alpha": 2}, "^a: "),
        ((HALVES, HALVES), {"beta": 1}, "no c"),
        ((HALVES, HALVES, HALVES[:3]), {"beta": 1}, r"\bc\b"),
        ((HALVES, HALVES), {"alpha": "2"}, "alpha must be a real number"),
        ((HALVES, HALVES), {"alpha": 10**400}, "alpha is too large"),
        ((HALVES, HALVES), {"out": np.empty((4, 4), np.int32)}, "out holds i32"),
        ((HALVES, HALVES), {"out": np.empty((4, 4), np.float32), "out_dtype": rr.f16}, "^out: "),
        ((HALVES, HALVES), {"out": HALVES}, "overlaps"),
        ((HALVES, HALVES), {"out_dtype": "text"}, "not an element type"),
        ((HALVES, HALVES), {"schedule": {"stages": 2}}, "rr.Schedule"),
        ((BYTES, BYTES), {"alpha": 0.5}, "alpha is 0.5"),
        ((BYTES, BYTES, HALVES), {"beta": 1}, "c holds f16"),
    ],
)
def test_refusals_name_the_argument(arguments, keywords, message):
    with pytest.raises(rr.Error, match=message):
        rr.matmul(*arguments, device=DEVICE, **keywords)


@pytest.mark.parametrize("device", devices("gfx950", "gfx942"))
def test_jit_fuses_element_wise_work_and_a_biased_product_into_one_kernel_each(device):
    x, w, product = operands(70, 40, 96)
    bias = np.arange(40, dtype=np.float32)
    for function, arguments, expected in (
        (lambda v, b: rr.maximum(v * 2 - b, 0), (product.astype(np.float32), bias), np.maximum(product * 2 - bias, 0)),
        (lambda x, w, b: x @ w + b, (x, w, bias), product + bias),
    ):
        jitted = rr.jit(function, device=device)
        assert_equal(jitted(*arguments), expected, rr.f32)
        assert_equal(jitted.kernel(*arguments)(*arguments, device=device), expected, rr.f32)
