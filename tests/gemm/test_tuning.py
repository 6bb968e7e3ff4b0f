import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc.cli import main
from rrfunc.gemm.matmul import jitted, plan_matmul
from rrfunc.gemm.tuning import trials
from rrfunc.gemm.tuning.results import read_record
from tests.gemm.support import assert_equal, devices, operands

DEVICE = "emulator:gfx942"
SAMPLE = Path(__file__).parent / "samples" / "tuning-1.json"
UNUSUAL = rr.Schedule(tile=(48, 16, 32), stages=3)
A, B, PRODUCT = operands(96, 64, 256)


@pytest.fixture(autouse=True)
def _no_earlier_results(tmp_path, monkeypatch):
    monkeypatch.setenv("RRFUNC_CACHE_DIR", str(tmp_path))
    yield
    jitted.cache_clear()


@pytest.fixture
def tune():
    with ThreadPoolExecutor(1) as thread:
        yield lambda *arguments, **options: rr.autotune(
            *arguments, **{"device": DEVICE, "executor": thread, "workers": 1, "max_candidates": 1} | options
        )


def tile_of_matmul(a=A, b=B, device=DEVICE, **options):
    jit, arguments = plan_matmul(a, b, **options)
    return jit.kernel(*arguments, device=device).schedule.tile


@pytest.mark.parametrize("device", devices("gfx942"))
def test_search_ranks_candidates_and_matmul_then_uses_the_best(tune, device):
    tuning = tune(rr.matmul, A, B, device=device, max_candidates=4)
    costs = [trial.cost for trial in tuning.trials]
    assert len({trial.schedule for trial in tuning.trials}) == 4
    assert costs == sorted(costs) and 0 < costs[0] <= tuning.default.cost < np.inf
    assert ("modelled" in str(tuning)) == device.startswith("emulator") != tuning.is_measured
    assert_equal(tuning.kernel(A, B, device=device), PRODUCT, rr.f16)
    assert plan_matmul(A, B)[0].kernel(A, B, device=device).schedule == tuning.schedule
    if not tuning.is_measured:
        assert tuning.kernel.profile(A, B).cycles == costs[0]


def test_result_serves_similar_calls_only(tune):
    assert tile_of_matmul() != UNUSUAL.tile
    tune(rr.matmul, A, B, schedule=UNUSUAL)
    assert tile_of_matmul() == tile_of_matmul(A[:90], alpha=2) == UNUSUAL.tile
    assert_equal(rr.matmul(A, B, device=DEVICE), PRODUCT, rr.f16)
    others = [{"a": A[:16]}, {"b": np.ascontiguousarray(B)}, {"device": "emulator:gfx90a"}, {"schedule": rr.Schedule()}]
    assert UNUSUAL.tile not in [tile_of_matmul(**other) for other in others]


def test_command_line_tunes_in_processes_for_matmul(tmp_path, capsys):
    a, b, _ = operands(96, 64, 512, rr.fp4, scaled=True)
    flags = "--arch gfx950 --type_A fp4 --type_B fp4 --scale_A Separate --scale_B Separate --trans_A T --M 96 --N 64"
    search = "--K 512 --wgts 48x16x128 --max_candidates 2 --workers 1 --device emulator --output"
    assert main(["tune", *flags.split(), *search.split(), str(tmp_path / "best.yaml")]) == 0
    printed = capsys.readouterr().out
    assert "best of 2 candidates (0 failed)" in printed and printed.count("cycles: the default") == 1
    assert "mac_m: 48" in (tmp_path / "best.yaml").read_text()
    assert tile_of_matmul(a, b, "emulator:gfx950") == (48, 16, 128)


def test_no_time_still_tries_the_default(tune):
    tuning = tune(rr.matmul, A, B, seconds=0, max_candidates=None)
    assert tuning.trials == (tuning.default,)


def test_candidate_with_a_wrong_result_never_wins(tune, monkeypatch):
    build, spoiled = trials.Workload.compile, []

    def first_one_stores_nothing(workload, schedule):
        kernel = build(workload, schedule)
        if spoiled and schedule not in spoiled:
            return kernel
        spoiled.append(schedule)
        listing = "\n".join(line for line in kernel.assembly.splitlines() if "buffer_store" not in line)
        return rr.Kernel(kernel.manifest, "", assembly=listing)

    monkeypatch.setattr(trials.Workload, "compile", first_one_stores_nothing)
    tuning = tune(rr.matmul, A, B, max_candidates=2)
    assert "wrong result" in tuning.default.error
    assert tuning.schedule not in spoiled
    with pytest.raises(rr.ScheduleError, match="none of the 1 candidates"):
        tune(rr.matmul, A, B)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x, w, bias: rr.silu(x @ w + bias), (A, B, np.ones(64, np.float32))),
        (lambda x, y, s: x * y + s, (A, A, 2)),
    ],
)
def test_other_functions_are_tuned_but_not_saved(tune, function, arguments):
    tuning = tune(function, *arguments, max_candidates=2)
    assert [trial.error for trial in tuning.trials] == [None, None]
    assert tuning.saved_to is None
    np.testing.assert_array_equal(tuning.kernel(*arguments, device=DEVICE), rr.jit(function, DEVICE)(*arguments))


def test_stored_sample_is_read_used_and_kept_from_modelled_results(tune):
    path = tune(rr.matmul, A, B).saved_to
    path.write_bytes(SAMPLE.read_bytes())
    assert path.name == "17998611c6253268e0d07c4174697724.json"
    assert read_record(path).is_measured
    assert tune(rr.matmul, A, B).saved_to is None
    assert tile_of_matmul() == UNUSUAL.tile


@pytest.mark.parametrize(
    "change",
    [{"version": 2}, {"schedule": {"colour": 1}}, {"schedule": {"tile": [512, 512, 512]}}, {"schedule": 3}, None],
)
def test_unusable_result_is_reported_and_passed_over(tune, caplog, change):
    default = tile_of_matmul()
    path = tune(rr.matmul, A, B, schedule=UNUSUAL).saved_to
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else "{")
    assert tile_of_matmul() == default
    assert f"{path} is not used" in caplog.text


@pytest.mark.parametrize(
    "options", [{"seconds": -1}, {"max_candidates": 0}, {"gamma": 1}, {"schedule": evolve(UNUSUAL, tile=(7, 7, 7))}]
)
def test_bad_requests_are_refused(tune, options):
    with pytest.raises(rr.Error):
        tune(rr.matmul, A, B, **options)
