"""What `test_real_hip.py` runs, in a process of its own."""

import ctypes
import os
import signal
import sys
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p
from functools import partial
from pathlib import Path

import numpy as np

import rrfunc as rr
from tests.launches import sequences
from tests.runtime.arrays import integers
from tests.runtime.broken_objects import BREAKAGES, CRASHES
from tests.runtime.rocm.no_gpu import NoGpu

SAMPLES = Path(__file__).parents[1] / "samples"
A, B, BIAS = integers((20, 160), np.float16, 1), integers((16, 160), np.float16, 2), integers((16,), np.float32, 3)
PRODUCT = A.astype(np.float32) @ B.astype(np.float32).T
PER_THREAD_STREAM = 2

gpu, runtime = NoGpu(sys.argv[1]), ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so")


def call(name, *arguments):
    assert (status := getattr(runtime, name)(*arguments)) == 0, (name, status)


def made_by(name, *arguments):
    call(name, byref(handle := c_void_p()), *arguments)
    return handle


def known(kernel):
    gpu.kernels.append(kernel)
    return kernel


class Product:
    """Calling it launches a Stream-K kernel."""

    def __init__(self, kernel=None):
        schedule = rr.Schedule(tile=(16, 16, 32), stream_k="standard", workgroups=3)
        self.kernel = known(kernel or rr.jit(lambda a, b: a @ b.T, "hip", schedule).kernel(A, B))
        self.arrays = [rr.to_device(each, "hip") for each in (A, B, PRODUCT * 0)]

    def __call__(self, stream):
        self.kernel(*self.arrays[:2], out=self.arrays[2], stream=stream)

    def check(self):
        assert np.array_equal(self.arrays[2].numpy(), PRODUCT)
        ctypes.memset(self.arrays[2].view.address, 0, PRODUCT.nbytes)

    def capture(self, stream):
        """As PyTorch does, it keeps only the executable."""
        call("hipStreamBeginCapture", stream, 0)
        self(stream.value)
        with ThreadPoolExecutor(1) as thread:  # This one allocates too, while the capture is under way.
            thread.submit(self, made_by("hipStreamCreateWithFlags", 1).value).result()
        call("hipStreamEndCapture", stream, byref(graph := c_void_p()))
        executable = made_by("hipGraphInstantiate", graph, None, None, ctypes.c_size_t(0))
        call("hipGraphDestroy", graph)
        self.check()
        return executable


def scratch_of_last_launch():
    return {int.from_bytes(gpu.launches[-1][at : at + 8], "little") for at in (24, 32)}


def refusals():
    """The stand-in answers alike. Each is tried in a child, since some crash."""

    def status_of(image):
        if not (child := os.fork()):
            os._exit(runtime.hipModuleLoadData(byref(c_void_p()), image))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    call("hipInit", 0)
    intact = rr.load(SAMPLES / "linear_gfx942_v1.rrk").code_object
    assert status_of(intact) == 0
    assert status_of(zipfile.ZipFile(SAMPLES / "linear_gfx942_v1.rrk").read("kernel.co")) == -signal.SIGSEGV
    for name, change in BREAKAGES.items():
        expected = -signal.SIGSEGV if name in CRASHES else 218 if name == "not ELF" else 209
        assert status_of(change(intact)) == expected, name


def results():
    scale = known(rr.jit(lambda a, x: a * x, "hip").kernel(2.0, BIAS))
    assert np.array_equal(scale(2.0, BIAS, device="hip"), 2 * BIAS)
    product = Product()
    for _ in range(2):
        product(None)
        product.check()


def sequence():
    kernel, before = known(sequences.compiled(sys.argv[1])), len(gpu.launches)
    sequences.assert_right(partial(kernel, device="hip"))
    assert len(gpu.launches) == before + 4


def released():
    linear = known(rr.load(SAMPLES / "linear_gfx942_v1.rrk"))
    assert np.array_equal(linear(A, B, BIAS, device="hip"), np.maximum(PRODUCT + BIAS, 0))
    product, stream = Product(rr.load(SAMPLES / "stream_k_gfx942_v1.rrk")), made_by("hipStreamCreate")
    executable = product.capture(stream)
    for _ in range(2):
        call("hipGraphLaunch", executable, stream)
        product.check()


def streams():
    product, scratch = Product(), []

    def launch(stream):
        product(stream)
        product.check()
        scratch.append(scratch_of_last_launch())

    for stream in (made_by("hipStreamCreate").value, made_by("hipStreamCreate").value, PER_THREAD_STREAM):
        launch(stream)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(launch, PER_THREAD_STREAM).result()
    assert len(set().union(*scratch)) == 8
    # This HIP numbers no streams. A handle is enough, since destroying a stream finishes its work.
    stream, before = made_by("hipStreamCreate"), len(gpu.launches)
    for _ in range(3):
        product(stream.value)
    call("hipStreamDestroy", stream)
    assert len(gpu.launches) == before + 3


def graphs():
    product, replayer, scratch = Product(), made_by("hipStreamCreate"), []
    executables = [product.capture(stream) for stream in (replayer, replayer, c_void_p(PER_THREAD_STREAM))]
    for executable in 2 * executables:
        call("hipGraphLaunch", executable, replayer)
        product.check()
        scratch.append(scratch_of_last_launch())
    assert len(set().union(*scratch)) == 6
    call("hipGraphExecDestroy", executables[0])
    gpu.frees.clear()
    product.capture(replayer)
    assert set(gpu.frees) & set().union(*scratch) == scratch[0]


if __name__ == "__main__":
    try:
        for scenario in sys.argv[2:]:
            globals()[scenario]()
            assert not gpu.faults, gpu.faults
            print(scenario, flush=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # HIP's destructors would call the emulator's hooks after Python had gone.
