import ctypes
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

import rrfunc as rr
from rrfunc.arrays import dlpack, views
from rrfunc.arrays.binding import allocation
from rrfunc.cli import main
from rrfunc.runtime import gpu_launch
from rrfunc.runtime.calling import Caller
from rrfunc.runtime.devices import choice, streams
from tests.launches import sequences
from tests.runtime.arrays import Foreign, integers
from tests.runtime.broken_objects import BREAKAGES, CRASHES
from tests.runtime.stand_in import Crash

pytest.importorskip("hip")
pytestmark = pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="a real driver would be loaded, not the stand-in")


@pytest.fixture
def full_calls(monkeypatch):
    calls, full_call = [], Caller.full_call
    monkeypatch.setattr(Caller, "full_call", lambda *arguments: calls.append(None) or full_call(*arguments))
    return calls


def axpy(a, x, y):
    return a * x + y


def product(a, b):
    return a @ b


def stream_k():
    return rr.jit(product, schedule=rr.Schedule(tile=(64, 64, 64), stream_k="standard", workgroups=3))


X, Y = integers((6, 40), np.float32, 1), integers((6, 40), np.float32, 2)
A, B = integers((70, 320), np.float16, 3), integers((320, 64), np.float16, 4)
PRODUCT = A.astype(np.float32) @ B.astype(np.float32)


def test_host_arrays_go_to_the_gpu_if_there_is_one_and_come_back(hip):
    whole = np.full((6, 81), -1, np.float32)
    result = rr.jit(axpy)(2.0, X[::-1], Y, out=whole[:, 1::2])
    assert np.array_equal(result, 2 * X[::-1] + Y)
    assert (whole[:, ::2] == -1).all()
    assert (hip.launches, hip.memory) == ([(0, 0)], {})


def test_a_repeated_call_is_not_checked_again_and_sees_new_arrays(hip, full_calls):
    function, x, y = rr.jit(axpy), rr.to_device(X), rr.to_device(Y)
    results = [function(2.0, x, y), function(3.0, y, x)]
    assert len(full_calls) == 1
    assert np.array_equal(results[0], 2 * X + Y)
    assert np.array_equal(results[1], 3 * Y + X)
    assert np.array_equal(function(3.0, x.mT, y.mT), (3 * X + Y).T)
    assert np.array_equal(function(1e300, x, y).numpy()[X > 0], np.full((X > 0).sum(), np.inf))


def test_a_repeated_call_still_refuses_overlaps_and_numbers_out_of_range(hip):
    square = integers((8, 8), np.int8)
    function, x, y = rr.jit(lambda x, y, n: x.T + y + n), rr.to_device(square), rr.to_device(square)
    function(x, y, 1, out=rr.to_device(square))
    assert np.array_equal(function(x, y, 1, out=y), square.T + square + 1)
    with pytest.raises(rr.ArgumentError, match="out overlaps x"):
        function(x, y, 1, out=x)
    with pytest.raises(rr.ArgumentError, match=r"n: .* i8"):
        function(x, y, 128, out=y)


def test_a_repeated_call_follows_a_changed_closure(hip):
    factor, options = 2, {"shift": 0}
    watched, opaque = rr.jit(lambda x: x * factor), rr.jit(lambda x: x + options["shift"])
    x = rr.to_device(X)
    for factor in (2, 2, 3):
        options["shift"] = factor
        assert np.array_equal(watched(x), X * factor)
        assert np.array_equal(opaque(x), X + factor)


def test_a_repeated_call_computes_with_python_numbers_as_python_does(hip, full_calls):
    def function(x, n, m):
        return x + (n - m), x.astype(np.float32) * (n * n), x < n

    small = integers((8, 8), np.int8)
    jitted, x = rr.jit(function), rr.to_device(small)
    for numbers in ((3, 1), (1 << 40, (1 << 40) + 5), (-300, -290)):
        assert all(map(np.array_equal, jitted(x, *numbers), function(small, *numbers)))
    assert len(full_calls) == 1
    with pytest.raises(rr.ArgumentError, match="i8"):
        jitted(x, 128, 0)


def test_a_captured_number_that_keeps_changing_loads_only_a_few_kernels(hip):
    factor = 0.0
    scaled, x = rr.jit(lambda x: x * factor), rr.to_device(X)
    for factor in np.arange(40.0).tolist():
        assert np.array_equal(scaled(x), X * factor)
    assert len(hip.modules) <= 4


def test_narrow_scalars_and_several_outputs(hip):
    values = X.astype(rr.bf16.numpy)
    function, x, second = rr.jit(lambda x, a: (x * a, x > a)), rr.to_device(values), rr.to_device(X > 9)
    for a in (2.0, -1.0):
        scaled, greater = function(x, a, out=(None, second))
        assert greater is second
        assert np.array_equal(scaled.numpy(), X * a)
        assert np.array_equal(greater, a < X)


def test_block_scaled_operands_on_the_gpu(hip, full_calls):
    a, b = rr.quantize(A[:, :128], rr.fp4), rr.quantize(B[:128], rr.fp4, axis=0)
    function, on_gpu = rr.jit(product), (rr.to_device(a), rr.to_device(b.T).T)
    for _ in range(2):
        assert np.array_equal(function(*on_gpu), a.dequantize() @ b.dequantize())
    assert len(full_calls) == 1
    assert np.array_equal(on_gpu[1].dequantize(), b.dequantize())


def test_dlpack_goes_both_ways_on_the_callers_stream(hip):
    x = Foreign(rr.to_device(X))
    for _ in range(2):
        result = rr.jit(axpy)(1.0, x, x, stream=0x7700)
    assert hip.launches == [(0, 0x7700)] * 2
    assert set(x.streams) == {0x7700}
    assert views.view_of(Foreign(result))[:4] == result.view[:4]
    assert np.array_equal(result, 2 * X)


def test_threads_share_a_prepared_launch(hip):
    function, x = rr.jit(axpy), rr.to_device(X)
    function(0.0, x, x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda a: function(float(a), x, x), range(12)))
    assert all(np.array_equal(result, (a + 1) * X) for a, result in enumerate(results))


def test_another_gpu_is_selected_and_the_callers_restored(hip):
    x = rr.to_device(X, "hip:1")
    assert np.array_equal(rr.jit(axpy, device="hip")(1.0, x, x), 2 * X)
    assert (hip.launches, hip.current) == ([(1, 0)], 0)


def test_time_is_read_from_events(hip):
    assert rr.jit(axpy).kernel(2.0, X, Y).time(2.0, X, Y, launches=3) == pytest.approx(2e-3)
    assert (len(hip.launches), hip.events, hip.memory) == (4, {}, {})


def test_nothing_is_launched_for_an_empty_result(hip):
    empty = rr.to_device(X[:0])
    assert rr.jit(axpy)(1.0, empty, empty).numpy().shape == (0, 40)
    assert not hip.launches


def test_tensors_are_launched_in_place_on_pytorchs_stream(hip, full_calls, monkeypatch):
    """CPU tensors pose as the GPU's."""
    torch = pytest.importorskip("torch")

    def on_gpu(tensor):
        hip.memory[tensor.data_ptr()] = tensor.view(-1).view(torch.uint8).numpy()
        return tensor

    view_of_torch = views._view_of_torch
    monkeypatch.setattr(views, "_view_of_torch", lambda tensor: view_of_torch(tensor)._replace(device="hip:0"))
    monkeypatch.setattr(streams, "torch_stream_getter", lambda: lambda index: 0x5500)
    monkeypatch.setattr(
        gpu_launch, "torch_allocator", lambda geometry, _: lambda: on_gpu(allocation.torch_allocator(geometry, "cpu")())
    )
    function, b = stream_k(), on_gpu(torch.tensor(B))
    for factor in (1, 2):
        assert torch.equal(function(on_gpu(torch.tensor(A * factor)), b), torch.tensor(PRODUCT * factor))
    assert (len(full_calls), hip.launches) == (1, [(0, 0x5500)] * 2)
    assert (hip.calls["hipMalloc"], hip.calls["hipMemsetAsync"]) == (1, 1)  # The counters; the sums are in a tensor.
    foreign = Foreign(rr.to_device(A))
    assert torch.equal(function(foreign, b), torch.tensor(PRODUCT))
    assert foreign.streams[-1] == 0x5500


def test_the_selftest_finds_the_gpu_and_validates_on_it(hip, capsys):
    assert main(["selftest", "--only", "mxfp4, odd sizes"]) == 0
    assert "on hip:0 (gfx950)" in capsys.readouterr().out
    assert hip.launches


def test_refusals(hip):
    x, kernel = rr.to_device(X), rr.jit(axpy).kernel(1.0, X, Y)
    for call, error, message in [
        (lambda: kernel(1.0, X, Y, device="hip:1"), rr.DeviceError, "for gfx950, and hip:1 runs gfx942"),
        (lambda: rr.jit(axpy)(1.0, X, Y, device="hip:2"), rr.DeviceError, "hip:2 is a gfx803"),
        (lambda: kernel(1.0, X, Y, device="hip:3"), rr.DeviceError, "has 3 GPUs"),
        (lambda: kernel(1.0, x, Y), rr.ArgumentError, "y is on cpu, and x is on hip:0"),
        (lambda: kernel(1.0, x, x, device="emulator"), rr.ArgumentError, "arrays are on hip:0"),
        (lambda: kernel(1.0, x, x, stream="first"), rr.ArgumentError, "stream must be"),
        (lambda: kernel(1.0, X, Y, stream=1), rr.ArgumentError, "on the host"),
        (lambda: rr.to_device(np.empty(1 << 31, np.uint8)), rr.DeviceError, "allocate .* hipErrorOutOfMemory"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not hip.launches


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_broken_code_object_is_refused_and_never_reaches_a_crash(hip, name):
    kernel = rr.jit(axpy).kernel(1.0, X, Y)
    broken = ctypes.create_string_buffer(BREAKAGES[name](kernel.code_object))
    if name in CRASHES:
        with pytest.raises(Crash):
            hip.hipModuleLoadData(0, ctypes.addressof(broken))
    else:
        assert hip.hipModuleLoadData(0, ctypes.addressof(broken))
    with pytest.raises((rr.FormatError, rr.DeviceError), match=r"would crash HIP|could not load"):
        rr.Kernel(kernel.manifest, kernel.llvm_ir, broken.raw[:-1], kernel.assembly)(1.0, X, Y, device="hip")


def test_a_code_object_that_is_cut_short_is_refused(hip):
    kernel = rr.jit(axpy).kernel(1.0, X, Y)
    for length in (0, 63, 700, len(kernel.code_object) - 1):
        with pytest.raises(rr.FormatError, match="would crash HIP"):
            rr.Kernel(kernel.manifest, kernel.llvm_ir, kernel.code_object[:length])(1.0, X, Y, device="hip")
    assert not hip.calls["hipModuleLoadData"]


def test_a_missing_driver_or_package_is_named(tmp_path):
    script = """
import json, sys, numpy as np, rrfunc as rr
def refusal():
    try:
        rr.to_device(np.ones(1), "hip")
    except rr.DeviceError as error:
        return str(error)
without_driver = refusal()
sys.modules["hip"] = None
print(json.dumps([without_driver, refusal()]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"ROCM_PATH": str(tmp_path)})
    without_driver, without_package = json.loads(printed)
    assert "needs ROCm's driver" in without_driver or "find an AMD GPU" in without_driver
    assert "pip install 'rrfunc[hip]'" in without_package


def test_the_benchmark_reports_the_drivers_times(hip, capsys, tmp_path):
    flags = "--hgemm --M 32 --N 32 --K 64 --num_warmup 1 --num_outer 2 --num_inner 3 --rotating_buff_size 25000"
    assert main(["gemm", *flags.split(), "--device", "1", "benchmark", "--yaml", str(tmp_path / "r.yaml")]) == 0
    assert "mean 2,000.0 us, median 2,000.0 us over 6 launches" in capsys.readouterr().out
    result = yaml.safe_load((tmp_path / "r.yaml").read_text())
    assert (result["solution"]["architecture"]["ArchString"], result["benchmark"]["device"]) == ("gfx942", 1)
    assert (result["benchmark"]["kernelExecute"], result["benchmark"]["correct"]) == ([2_000_000] * 6, True)
    assert [gpu for gpu, _ in hip.launches] == [1] * 10


def test_tuning_ranks_by_the_drivers_times(hip, monkeypatch, tmp_path):
    monkeypatch.setenv("RRFUNC_CACHE_DIR", str(tmp_path))
    a = np.ones((16, 32), np.float16)
    with ThreadPoolExecutor(1) as thread:
        tuning = rr.autotune(rr.matmul, a, a.T, device="hip", max_candidates=2, executor=thread, workers=1)
    assert tuning.is_measured
    assert [trial.cost for trial in tuning.trials] == pytest.approx([2e-3] * 2)
    assert json.loads(tuning.saved_to.read_text())["ranked_by"] == "measured time"


def test_a_function_that_the_driver_lacks_is_named(hip):
    with pytest.raises(rr.DeviceError, match=r"the driver cannot hipMemPoolTrimTo .*; install ROCm"):
        choice.open_gpu("hip:0")._hip.hipMemPoolTrimTo(0, 0)


def test_an_array_is_shared_through_a_numpy_that_takes_no_max_version(hip, monkeypatch):
    class OfNumPy20(np.ndarray):
        def __dlpack__(self, *, stream=None):
            return np.asarray(self).__dlpack__()

    raw, x = views.View.raw, rr.to_device(X)
    monkeypatch.setattr(np, "__version__", "2.0.2")
    monkeypatch.setattr(views.View, "raw", lambda view: raw(view).view(OfNumPy20))
    for options in ({}, {"max_version": (1, 1)}):
        capsule = x.__dlpack__(**options)
        assert dlpack.contents(capsule)[0].data == x.view.address


def test_a_sequence_goes_on_one_stream_with_no_wait_and_replays_in_a_graph(hip):
    kernel, arrays = sequences.compiled("gfx950"), sequences.arguments()
    inputs = [rr.to_device(each, "hip") for each in arrays]
    out = kernel(*inputs, stream=0x7700)
    hip.calls.clear()
    graph = hip.begin_capture(0x7700)
    kernel(*inputs, out=out, stream=0x7700)
    hip.end_capture(graph)
    assert (hip.launches, hip.calls["hipDeviceSynchronize"]) == ([(0, 0x7700)] * 8, 0)
    sequences.assert_right(lambda *_: [each.numpy() for each in out])
    for each in out:
        hip.memory[each.view.address][:] = 0
    graph.replay()
    sequences.assert_right(lambda *_: [each.numpy() for each in out])


def test_a_main_launch_with_no_workgroups_is_left_out(hip):
    kernel, out = sequences.kernel_of(sequences.with_an_idle_launch("gfx950", 0)), np.ones((8, 16), np.float16)
    assert not kernel(np.empty((8, 0), np.float16), np.empty((16, 0), np.float16), out=out, device="hip").any()
    assert len(hip.launches) == 1
