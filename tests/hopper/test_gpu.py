"""Kernels on a Hopper GPU. Everything here skips where there is none."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, reject, seed, settings

import rrfunc as rr
from rrfunc.runtime.devices.choice import open_gpu
from rrfunc.schedule.hopper.routes import BULK
from rrfunc.testing import assert_same_bits, cases, computations
from tests.hopper.cases import PRODUCTS, TARGET, assert_results, narrowed, plain, values
from tests.launches import sequences
from tests.library.support import assert_equal, operands
from tests.passes.functions import FUNCTIONS


@pytest.fixture(autouse=True)
def _needs_hopper():
    try:
        target = open_gpu("cuda:0").target
    except rr.Error as error:
        pytest.skip(str(error))
    if target != TARGET:
        pytest.skip(f"the GPU is a {target}")


@pytest.mark.parametrize("name", PRODUCTS)
def test_each_route_gives_numpys_result(name):
    case = PRODUCTS[name]
    arguments = case.arguments()
    assert_results(rr.jit(case.function, "cuda", case.schedule)(*arguments), case.expected(arguments))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_computed_operands_chains_and_reductions_give_numpys_result(name):
    case = FUNCTIONS[name]
    np.testing.assert_array_equal(rr.jit(case.function, "cuda", case.schedule)(*case.arguments), case.expected)


@pytest.mark.parametrize("number", range(12))
def test_random_kernels_under_random_schedules_agree_with_the_interpreter(number):
    @seed(number)
    @settings(max_examples=settings().max_examples // 4)
    @given(cases(computations(exact_sums=True, approximate=False), [TARGET]))
    def agrees(case):
        try:
            kernel = rr.compile(case.computation.command, TARGET, case.schedule)
        except (rr.ScheduleError, rr.TargetError):
            reject()
        assert_same_bits(kernel(*case.inputs, device="cuda"), rr.interpret(case.graph, *case.inputs))

    agrees()


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "silu", "gelu", "sqrt"])
def test_functions_are_close_to_their_values_in_f64(name):
    function, x = getattr(rr, name), np.linspace(1e-3 if name in ("log", "sqrt") else -8, 8, 10001, dtype=np.float32)
    np.testing.assert_allclose(rr.jit(lambda x: function(x), "cuda")(x), function(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize("dtype", [rr.f32, rr.bf16])
@pytest.mark.parametrize("axis", range(3))
def test_any_axis_may_run_backwards(dtype, axis):
    a, b = (np.flip(values(shape, dtype), axis) for shape in ((2, 128, 177), (2, 177, 143)))
    schedule = rr.Schedule(load_a="BufferToLDSViaVGPR", load_b="BufferToLDSViaVGPR")
    np.testing.assert_array_equal(rr.jit(plain, "cuda", schedule)(a, b), a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("columns", [67, 72])
def test_a_bulk_store_leaves_the_gaps_of_its_output(columns):
    a, b = values((70, 64), rr.bf16), values((64, columns), rr.bf16, 1, True)
    whole = rr.to_device(np.full((72, 80), -1, rr.bf16.numpy), "cuda")
    geometry = whole.view.geometry._replace(shape=(70, columns))
    out = type(whole)(whole.driver, whole.view._replace(geometry=geometry))
    function = rr.jit(narrowed, schedule=rr.Schedule(tile=(64, 64, 64)))
    function(rr.to_device(a, "cuda"), rr.to_device(b, "cuda"), out=out)
    expected = np.full((72, 80), -1, np.float32)
    expected[:70, :columns] = a.astype(np.float32) @ b.astype(np.float32)
    np.testing.assert_array_equal(whole.numpy().astype(np.float32), expected)


@pytest.mark.parametrize("dtype", [rr.bf16, rr.fp8])
def test_a_bulk_load_reads_nothing_of_the_gaps_between_rows(dtype):
    a, b = np.full((2, 70, 80), np.nan, dtype.numpy)[..., :67]
    a[...], b[...] = values((70, 67), dtype), values((70, 67), dtype, 1)
    function = rr.jit(plain, "cuda", rr.Schedule(instruction=(64, 64, 256 // dtype.bits), load_a=BULK, load_b=BULK))
    np.testing.assert_array_equal(function(a, b.T), a.astype(np.float32) @ b.astype(np.float32).T)


@pytest.mark.parametrize("dtype", [rr.fp4, rr.fp8, rr.bf8])
@pytest.mark.parametrize("instruction", [(16, 8, 16), (64, 32, 16)])
def test_every_code_is_decoded_at_every_scale(dtype, instruction):
    """Row (scale, code) of A holds that one value, so that no infinity or NaN meets another."""
    codes = np.arange(1 << dtype.bits, dtype=np.uint8)
    data = np.zeros((256, len(codes), 32), np.uint8)
    data[:, codes, codes % 32] = codes
    scales = np.repeat(np.arange(256, dtype=np.uint8), len(codes))[:, None]
    a = rr.BlockScaled(data.reshape(-1, 32).view(dtype.numpy), scales, axis=1)
    found = rr.jit(narrowed, "cuda", rr.Schedule(instruction=instruction))(a, np.ones((8, 32), rr.bf16.numpy).T)
    with np.errstate(all="ignore"):
        expected = a.dequantize().sum(1).astype(rr.bf16.numpy).astype(np.float32)
    np.testing.assert_array_equal(found[:, 0].astype(np.float32), expected)


@pytest.mark.parametrize("dtype", [rr.bf16, rr.f16, rr.fp8, rr.bf8, rr.fp4])
def test_casts_round_as_ml_dtypes_does(dtype):
    bits = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.array([0, 1, 0x7FFF, 0x8000, 0xFFFF], np.uint32)
    x = bits.view(np.float32).reshape(-1)
    found = rr.jit(lambda x: x.astype(dtype).astype(rr.f32), "cuda")(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, x.astype(dtype.numpy).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_remainder_of_floats_is_exact(dtype):
    information, rng = np.finfo(dtype), np.random.default_rng(0)
    special = [0, np.inf, -np.inf, np.nan, information.max, information.smallest_subnormal, 3, -7]
    numbers = np.concatenate([special, np.ldexp(rng.normal(size=56), rng.integers(-140, 120, 56))]).astype(dtype)
    x, y = (each.copy() for each in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rr.jit(lambda x, y: x % y, "cuda")(x, y), x % y)


def test_several_launches_follow_pytorchs_stream_and_replay_in_a_graph():
    torch = pytest.importorskip("torch")
    a, b = (torch.zeros(shape, device="cuda", dtype=torch.bfloat16) for shape in ((70, 4099), (4099, 33)))
    function, graph = rr.jit(plain, schedule=rr.Schedule(split_k=4)), torch.cuda.CUDAGraph()
    assert len(function.kernel(a, b).manifest.launches) == 4
    function(a, b)
    with torch.cuda.graph(graph):
        replayed = function(a, b)
    for _ in range(3):
        a.random_(-2, 3), b.random_(-2, 3)
        graph.replay()
        assert torch.equal(replayed, (a.double() @ b.double()).float())
        assert torch.equal(function(a.clone(), b.clone()), replayed)


@pytest.mark.parametrize("sizes", [(35, 72, 40, 24), (1500, 200, 264, 1032)])
def test_each_launch_of_a_sequence_sees_what_the_earlier_stored(sizes):
    """New inputs go to the same memory each time, so a launch that ran ahead would give the last call's results."""
    kernel, arrays = sequences.compiled(TARGET), sequences.arguments(*sizes)
    sequences.assert_right(partial(kernel, device="cuda"), *arrays)
    calls = [sequences.arguments(*sizes, seed=seed) for seed in (3, 6)]
    inputs = [[rr.to_device(each, "cuda") for each in call] for call in calls]
    out = kernel(*inputs[0])

    def queued(last):
        for turn in range(20 + last):
            kernel(*inputs[1 - turn % 2], out=out)
        return [each.numpy() for each in out]

    for last, call in enumerate(calls):
        sequences.assert_right(lambda *_, last=last: queued(last), *call)


@pytest.mark.parametrize("main", [0, 1])
def test_a_launch_with_no_workgroups_is_left_out(main):
    kernel, out = sequences.kernel_of(sequences.with_an_idle_launch(TARGET, main)), np.ones((8, 16), np.float16)
    assert not kernel(np.empty((8, 0), np.float16), np.empty((16, 0), np.float16), out=out, device="cuda").any()


def test_a_sequence_that_an_earlier_release_saved_runs():
    kernel = sequences.old_pickle()
    a, b = values((70, 200), rr.bf16), values((24, 200), rr.bf16, 1)
    np.testing.assert_array_equal(kernel(a, b, device="cuda"), a.astype(np.float32) @ b.astype(np.float32).T)


def test_long_sums_of_fp8_keep_their_low_bits():
    """The tensor cores alone would stop counting ones near 2**14."""
    a = np.ones((64, 1 << 16), rr.fp8.numpy)
    a[:, 0], schedule = 2, rr.Schedule(instruction=(64, 64, 32), split_k=1)
    np.testing.assert_array_equal(rr.jit(plain, "cuda", schedule)(a, a.T), (1 << 16) + 3)


@pytest.mark.parametrize("dtype", [rr.f32, rr.f16])
@pytest.mark.parametrize("rows", [8, 1024])
def test_fp8_sums_exactly_unless_the_result_is_coarse(dtype, rows):
    a, b, expected = operands(rows, 1024, 256, rr.fp8)
    assert_equal(rr.matmul(a, b, out_dtype=dtype, device="cuda"), expected, dtype)


def test_a_launch_goes_to_the_stream_that_it_is_given():
    torch = pytest.importorskip("torch")
    function, stream = rr.jit(plain), torch.cuda.Stream()
    a = torch.zeros((256, 256), device="cuda", dtype=torch.bfloat16)
    outputs = [function(a, a) for _ in range(2)]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1 << 27)
        a.fill_(1)
        function(a, a, out=outputs[0])
    function(a, a, out=outputs[1], stream=stream)
    stream.synchronize()
    assert all(bool((each == 256).all()) for each in outputs)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("high", [1.0, 6.0])
def test_two_choices_are_not_taken_for_a_clamp(dtype, high):
    def limited(x):
        below = np.where(x * x < high, x * x, high)
        return np.where(below > 0, below, 0), np.maximum(below, 0)

    x = np.array([np.nan, 0.5, 3], dtype)
    assert_same_bits(rr.jit(limited, "cuda")(x), limited(x))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
@pytest.mark.parametrize("negated", [abs, lambda x: -x, lambda x: 0 - x, lambda x: x * -1, lambda x: abs(x // 3 // 4)])
def test_a_negation_is_kept_in_a_chain_of_extremes(negated, dtype):
    def function(a, b, c):
        return rr.maximum(rr.maximum(a, negated(b)), c), rr.minimum(c, rr.minimum(negated(b), a))

    arguments = np.random.default_rng(0).integers(-100, 100, (3, 4096)).astype(dtype)
    np.testing.assert_array_equal(rr.jit(function, "cuda")(*arguments), function(*arguments))


def test_a_shift_reads_all_64_bits_of_its_count():
    def function(x, count):
        return x << count, (x.astype(np.uint64) >> count.astype(np.uint64)).astype(np.int64)

    x, count = np.full(5, 12345, np.int64), np.array([1, 64, 1 << 32, (1 << 32) + 1, 1 << 62], np.int64)
    np.testing.assert_array_equal(rr.jit(function, "cuda")(x, count), function(x, count))
