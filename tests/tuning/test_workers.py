import os
import threading
from concurrent.futures import ThreadPoolExecutor

import loky
import pytest

import rrfunc as rr
from rrfunc.tuning.workers import run_each


def doubler():
    """A closure goes to a worker whole, so the worker need not import this module."""

    def double(number):
        if number == 3:
            os._exit(1)
        if number == 5:
            raise KeyError("five")
        if number == 99:
            threading.Event().wait()
        return 2 * number

    return double


def outcomes(*arguments, **options):
    return {
        item: str(result) if isinstance(result, rr.Error) else result
        for item, result in run_each(*arguments, **options)
    }


@pytest.mark.parametrize("is_callers", [False, True])
def test_dead_worker_loses_only_its_own_item(is_callers):
    found = outcomes(doubler(), range(7), loky.ProcessPoolExecutor(2) if is_callers else None, workers=2)
    failed = {3: "its worker process died", 5: "its worker failed: KeyError('five')"}
    assert found == {number: 2 * number for number in range(7)} | failed


def test_running_out_of_time_stops_the_workers():
    finished = []
    for item, _ in run_each(doubler(), [1, 99, 2], workers=1, seconds_left=lambda: 0 if finished else None):
        finished.append(item)
    assert finished == [1]


def test_work_goes_on_when_the_callers_executor_is_shut_down():
    (threads := ThreadPoolExecutor(1)).shutdown()
    assert outcomes(doubler(), [1, 2], threads, workers=1) == {1: 2, 2: 4}


def builds():
    command = rr.trace(lambda x: x + 1, rr.Tensor(rr.f32, 1))
    return [(command, "gfx942"), (command, "gfx803"), (command, "gfx950", rr.Schedule(vector=2))]


def assert_built(kernels):
    assert isinstance(kernels[1], rr.TargetError)
    assert [kernels[0].code_object, kernels[2].code_object] == [rr.compile(*each).code_object for each in builds()[::2]]


def test_bulk_build_in_processes():
    assert_built(rr.compile_many(builds(), workers=1))


def test_bulk_build_on_any_executor(capsys):
    with ThreadPoolExecutor(2) as threads:
        assert_built(rr.compile_many(builds(), threads, progress=True))
    assert "3/3" in capsys.readouterr().err


def test_dask_cluster_builds_and_survives_a_dead_worker():
    distributed = pytest.importorskip("distributed")
    with (
        pytest.importorskip("dask").config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        found = outcomes(doubler(), [2, 3, 4], client)
        assert (found[2], found[4]) == (4, 8)
        assert "KilledWorker" in found[3]
        assert_built(rr.compile_many(builds(), client))


@pytest.mark.parametrize(
    ("arguments", "options"),
    [(([builds()[0][0]],), {}), ((builds(), "threads"), {}), ((builds(),), {"workers": 0}), ((3,), {})],
)
def test_bad_requests_are_refused(arguments, options):
    with pytest.raises(rr.ArgumentError):
        rr.compile_many(*arguments, **options)
