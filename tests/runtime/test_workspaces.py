"""Which launches share scratch memory, and when it is allocated and freed, on the stand-in for HIP."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc.runtime.devices import workspaces
from tests.runtime.arrays import integers
from tests.runtime.stand_in import PER_THREAD_STREAM

A, B = integers((20, 160), np.float16, 3), integers((160, 16), np.float16, 4)
PRODUCT = A.astype(np.float32) @ B.astype(np.float32)
FIRST, SECOND = 0x7700, 0x8800


@cache
def compiled(workgroups):
    schedule = rr.Schedule(tile=(16, 16, 32), stream_k="standard", workgroups=workgroups)
    return rr.jit(lambda a, b: a @ b, "emulator:gfx950", schedule).kernel(A, B)


class Product:
    """A Stream-K product whose arrays are on the GPU. Calling it returns the allocations that held its scratch."""

    def __init__(self, hip, workgroups=3, left_zeroed=True):
        kernel = compiled(workgroups)
        parameters = tuple(
            evolve(each, left_zeroed=each.left_zeroed and left_zeroed) for each in kernel.manifest.parameters
        )
        self.hip, self.kernel = hip, rr.Kernel(evolve(kernel.manifest, parameters=parameters), kernel.llvm_ir)
        self.arrays = [rr.to_device(each) for each in (A, B, PRODUCT * 0)]

    def __call__(self, stream):
        self.kernel(*self.arrays[:2], out=self.arrays[2], stream=stream)
        return set(self.hip.pointers[-1][3:])

    def take_result(self):
        memory = self.hip._bytes(self.arrays[2].view.address, PRODUCT.nbytes).view(np.float32)
        result, memory[:] = memory.reshape(PRODUCT.shape).copy(), 0
        return result


@pytest.mark.parametrize("stream", [None, FIRST, PER_THREAD_STREAM])
def test_a_repeated_launch_neither_allocates_nor_clears_nor_waits(hip, stream):
    product = Product(hip)
    scratch = product(stream)
    hip.calls.clear()
    for _ in range(2):
        assert np.array_equal(product.take_result(), PRODUCT)
        assert product(stream) == scratch
    assert set(hip.calls) <= {"hipGetDevice", "hipStreamIsCapturing", "hipStreamGetId", "hipModuleLaunchKernel"}


def test_kernels_share_a_streams_workspace_which_grows_to_the_largest(hip):
    small, large = Product(hip), Product(hip, workgroups=9)
    held = set(hip.memory)
    scratch = [product(FIRST) for product in (small, large, small)]
    assert scratch[1] == scratch[2] == set(hip.memory) - held
    assert hip.calls["hipFree"] == 1
    assert all(np.array_equal(product.take_result(), PRODUCT) for product in (small, large))


def test_launches_that_may_overlap_share_nothing(hip):
    product = Product(hip)
    scratch = [product(stream) for stream in (None, FIRST, SECOND, PER_THREAD_STREAM)]
    hip.hipStreamDestroy(FIRST)  # Its work may still be running when a new stream gets its handle.
    scratch.append(product(FIRST))
    for _ in range(2):  # As may an ended thread's, when a new thread gets its identifier.
        with ThreadPoolExecutor(1) as thread:
            scratch.append(thread.submit(product, PER_THREAD_STREAM).result())
    assert len(set().union(*scratch)) == 2 * len(scratch)


@pytest.mark.parametrize("stream", [FIRST, PER_THREAD_STREAM])
def test_each_branch_of_each_graph_has_its_own_which_lasts_as_long_as_the_graph(hip, stream):
    product, larger = Product(hip), Product(hip, workgroups=9)
    eager, graphs, scratch = product(stream), [], []
    for _ in range(2):
        graphs.append(graph := hip.begin_capture(stream))
        hip.begin_capture(SECOND, graph)
        first = product(stream)
        assert product(stream) == first
        scratch += [first | larger(stream), product(SECOND)]
        hip.end_capture(graph)
    assert len(eager.union(*scratch)) == len(eager) + sum(map(len, scratch))
    product.take_result()
    graphs[0].destroy()
    held = set(hip.memory)
    larger(SECOND)  # It allocates, and so frees what it can.
    assert hip.calls["hipFree"] == len(scratch[0] | scratch[1])
    assert scratch[2] | scratch[3] | eager <= held & set(hip.memory)
    for _ in range(2):
        graphs[1].replay()
        assert all(np.array_equal(each.take_result(), PRODUCT) for each in (product, larger))


def test_a_graphs_workspace_stays_under_a_hip_that_reports_its_end_too_early(hip):
    hip.version, product = 6_01_40091, Product(hip)
    graph = hip.begin_capture(FIRST)
    scratch = product(FIRST)
    hip.end_capture(graph)
    graph.destroy()  # There an executable that was made from it lives on.
    product(SECOND)
    assert scratch <= set(hip.memory)


def test_a_launch_that_allocates_spoils_no_other_threads_capture(hip):
    product = Product(hip)
    graph = hip.begin_capture(FIRST)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(product, SECOND).result()
    assert np.array_equal(product.take_result(), PRODUCT)
    assert not graph.is_spoilt
    with pytest.raises(rr.DeviceError, match="StreamCaptureUnsupported"):
        product(FIRST), rr.to_device(A)  # The thread's own mode has been put back.
    hip.end_capture(graph)


def test_memory_is_bounded_however_many_streams_and_graphs_come_and_go(hip, monkeypatch):
    product = Product(hip)
    held = len(hip.memory)
    monkeypatch.setattr(workspaces, "STREAMS_KEPT", 2)
    for stream in range(FIRST, FIRST + 6):
        kept = product(None)
        product(stream)
        graph = hip.begin_capture(stream)
        product(stream)
        hip.end_capture(graph)
        graph.destroy()
    assert len(hip.memory) == held + 2 * 3
    assert product(None) == kept  # It was never the least recently used.
    monkeypatch.setattr(workspaces, "BYTES_KEPT", 0)
    assert product(SECOND) <= set(hip.memory)
    assert len(hip.memory) == held + 2
    assert np.array_equal(product.take_result(), PRODUCT)


def test_a_workspace_outlives_its_eviction_until_the_launch_is_made(hip, monkeypatch):
    product, other = Product(hip), Product(hip)
    product(FIRST)
    monkeypatch.setattr(workspaces, "STREAMS_KEPT", 0)
    on_stream = hip._on_stream

    def evict_first(stream, work):
        if stream == FIRST:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(other, SECOND).result()
            hip.pointers.pop()
        return on_stream(stream, work)

    hip._on_stream = evict_first
    product.take_result()
    assert not product(FIRST) & set(hip.memory)
    del hip._on_stream
    assert np.array_equal(product.take_result(), PRODUCT)


def test_counters_that_a_kernel_leaves_dirty_are_cleared_for_each_launch_without_a_memset(hip):
    product = Product(hip, left_zeroed=False)
    graph = hip.begin_capture(FIRST)
    (scratch,) = product(FIRST)
    hip.end_capture(graph)
    for _ in range(2):
        hip.memory[scratch][:] = 0xA5
        graph.replay()
        assert np.array_equal(product.take_result(), PRODUCT)
    assert hip.calls["hipMemsetAsync"] == 1
