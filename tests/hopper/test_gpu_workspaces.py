"""Scratch memory across streams, threads and graphs, on a Hopper GPU. Everything here skips where there is none."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.runtime.devices import workspaces
from tests.hopper.cases import plain, values

PER_THREAD_STREAM = 2
SCHEDULES = {
    "stream_k": rr.Schedule(tile=(64, 64, 64), stages=2, stream_k="standard", workgroups=11),
    "split_k": rr.Schedule(tile=(64, 32, 64), split_k=4),
}


@pytest.fixture
def cu(hopper):
    from cuda.bindings import driver

    with hopper.current():
        yield driver


def done(returned):
    assert not returned[0], returned[0]
    return returned[-1]


def new_stream(cu):
    return int(done(cu.cuStreamCreate(1)))


class Product:
    """It takes few multiprocessors for a long time, so launches on several streams do overlap."""

    def __init__(self, function, seed, rows=128):
        a, b = values((rows, 1 << 15), rr.bf16, seed), values((1 << 15, 96), rr.bf16, seed, transposed=True)
        self.function, self.expected = function, a.astype(np.float32) @ b.astype(np.float32)
        self.a, self.b, self.out = (rr.to_device(each, "cuda") for each in (a, b, self.expected * 0))

    def __call__(self, stream):
        self.function(self.a, self.b, out=self.out, stream=stream)

    def check(self):
        np.testing.assert_array_equal(self.out.numpy(), self.expected)
        self.out.driver.clear(self.out.view.address, self.expected.nbytes)


@pytest.fixture(params=SCHEDULES)
def products(request, cu):
    function = rr.jit(plain, schedule=SCHEDULES[request.param])
    made = [Product(function, seed, rows) for seed, rows in enumerate((128, 128, 128, 384))]
    for product in made:
        product(None)
        product.check()
    return made


@pytest.fixture
def allocations(hopper, monkeypatch):
    """The addresses that have been allocated from now on, and not freed."""
    live, allocate, free = set(), hopper.allocate, hopper.free
    monkeypatch.setattr(hopper, "allocate", lambda size: live.add(address := allocate(size)) or address)
    monkeypatch.setattr(hopper, "free", lambda address: live.discard(address) or free(address))
    return live


def captured(cu, stream, work):
    done(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    try:
        work()
    finally:
        graph = done(cu.cuStreamEndCapture(stream))
    executable = done(cu.cuGraphInstantiate(graph, 0))
    done(cu.cuGraphDestroy(graph))
    return executable


def test_launches_overlap_on_streams_and_allocate_only_at_first(cu, products, allocations):
    streams = [new_stream(cu) for _ in products]
    for product, stream in zip(products, streams, strict=True):
        product(stream)
    held = set(allocations)
    for _ in range(10):
        for product, stream in 5 * list(zip(products, streams, strict=True)):
            product(stream)
        for product in products:
            product.check()
    assert allocations == held


@pytest.mark.parametrize("stream", [None, PER_THREAD_STREAM])
def test_threads_launch_on_one_handle(products, stream):
    with ThreadPoolExecutor(len(products)) as threads:
        for _ in range(10):
            list(threads.map(lambda product: [product(stream) for _ in range(20)], products))
            for product in products:
                product.check()


def test_streams_are_destroyed_while_at_work_and_memory_stays_bounded(cu, products, allocations, monkeypatch):
    monkeypatch.setattr(workspaces, "STREAMS_KEPT", 5)
    for _ in range(10):
        for product in products:
            stream = new_stream(cu)
            for _ in range(20):
                product(stream)
            done(cu.cuStreamDestroy(stream))
        for product in products:
            product.check()
    assert len(allocations) <= 2 * 6


@pytest.mark.parametrize("is_per_thread", [False, True])
def test_graphs_of_one_stream_replay_at_once_beside_eager_launches(cu, products, is_per_thread):
    origin, (eager, first, second, larger) = PER_THREAD_STREAM if is_per_thread else new_stream(cu), products
    gc.collect()  # Freeing an array would spoil a capture.
    graphs = [
        captured(cu, origin, lambda: first(origin)),
        captured(cu, origin, lambda: (second(origin), larger(origin))),
    ]
    streams = [new_stream(cu) for _ in graphs]
    for _ in range(10):
        for _ in range(5):
            eager(origin)
            for graph, stream in zip(graphs, streams, strict=True):
                done(cu.cuGraphLaunch(graph, stream))
        for product in products:
            product.check()


def test_allocating_and_freeing_spoil_no_other_threads_capture(cu, products, monkeypatch):
    monkeypatch.setattr(workspaces, "STREAMS_KEPT", 0)
    origin, other = new_stream(cu), new_stream(cu)

    def work():
        products[0](origin)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(products[1], other).result()
        products[3](origin)

    gc.collect()
    done(cu.cuGraphLaunch(captured(cu, origin, work), origin))
    for index in (0, 1, 3):
        products[index].check()


def test_a_destroyed_graphs_workspace_is_freed(cu, products, allocations):
    stream = new_stream(cu)
    gc.collect()
    for _ in range(40):
        graph = captured(cu, stream, lambda: products[0](stream))
        done(cu.cuGraphLaunch(graph, stream))
        done(cu.cuGraphExecDestroy(graph))
        products[0].check()
    assert len(allocations) <= 2 * 10  # The driver reports a graph's end from a thread of its own, so perhaps late.


def test_tensors_on_pytorchs_streams_and_in_its_graphs(products):
    torch = pytest.importorskip("torch")
    function = products[0].function
    tensors = [[torch.from_dlpack(array) for array in (product.a, product.b)] for product in products]
    expected = [torch.from_numpy(product.expected).cuda() for product in products]
    function(*tensors[0])
    graphs, results = [torch.cuda.CUDAGraph() for _ in range(2)], []
    for graph, operands in zip(graphs, tensors, strict=False):
        with torch.cuda.graph(graph):
            results.append(function(*operands))
    streams = [torch.cuda.Stream() for _ in products]
    for _ in range(10):
        for result in results:
            result.zero_()
        torch.cuda.synchronize()
        for graph, stream in zip(graphs, streams, strict=False):
            with torch.cuda.stream(stream):
                graph.replay()
        with torch.cuda.stream(streams[2]):
            on_current = function(*tensors[2])
        on_given = function(*tensors[3], stream=streams[3])
        torch.cuda.synchronize()
        assert all(map(torch.equal, [*results, on_current, on_given], expected))
