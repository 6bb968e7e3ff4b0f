import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc.cli import main
from rrfunc.library.matmul import jitted, plan_matmul
from rrfunc.passes.tensor.complete_schedule import candidates
from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.runtime.tuned import records
from rrfunc.runtime.tuned.records import read_record
from rrfunc.runtime.tuned.results import product_key, save_schedule, saved_schedule
from rrfunc.tuning import search, trials, workers
from tests.library.support import assert_equal, devices, operands

DEVICE = "emulator:gfx942"
SAMPLE = Path(__file__).parent / "samples" / "tuning-1.json"
UNUSUAL = rr.Schedule(tile=(48, 16, 32), stages=3)
"""The stored sample's, which is slower than the default."""
DEEP = rr.Schedule(tile=(16, 16, 256))
"""It is faster than the default."""
NO_LIMIT = 1e300
FLAGS = "--arch gfx942 --hgemm --trans_A T --M 96 --N 64 --K 256 --device emulator"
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
            *arguments,
            **{"device": DEVICE, "executor": thread, "workers": 1, "max_candidates": 1, "seconds": NO_LIMIT} | options,
        )


@pytest.fixture
def in_threads(monkeypatch):
    """Starting a process takes longer than these searches."""
    with ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(
            search, "run_each", lambda work, items, _, *rest: workers.run_each(work, items, thread, *rest)
        )
        yield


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
    assert tile_of_matmul() != DEEP.tile
    tune(rr.matmul, A, B, schedule=DEEP)
    assert tile_of_matmul() == tile_of_matmul(A[:90], alpha=2) == tile_of_matmul(out_dtype=rr.f32) == DEEP.tile
    assert_equal(rr.matmul(A, B, device=DEVICE), PRODUCT, rr.f16)
    others = [{"a": A[:16]}, {"b": np.ascontiguousarray(B)}, {"device": "emulator:gfx90a"}, {"schedule": rr.Schedule()}]
    assert DEEP.tile not in [tile_of_matmul(**other) for other in others]


def test_command_line_tunes_in_processes_for_matmul(tmp_path, capsys):
    search = f"--wgts 16x16x256 --max_candidates 2 --seconds {NO_LIMIT} --workers 1 --output"
    assert main(["tune", *FLAGS.split(), *search.split(), str(tmp_path / "best.yaml")]) == 0
    printed = capsys.readouterr().out
    assert "best of 2 candidates (0 failed)" in printed and printed.count("cycles: the default") == 1
    assert "mac_k: 256" in (tmp_path / "best.yaml").read_text()
    assert tile_of_matmul() == DEEP.tile


def test_command_line_tunes_block_scaled_operands_for_matmul(in_threads):
    a, b, _ = operands(96, 64, 512, rr.fp4, scaled=True)
    flags = "--arch gfx950 --type_A fp4 --type_B fp4 --scale_A Separate --scale_B Separate --trans_A T --M 96 --N 64"
    assert main(f"tune {flags} --K 512 --wgts 16x16x512 --max_candidates 1 --device emulator".split()) == 0
    (record,) = records.records_of("gfx950", product_key(graph_of(a, b, "gfx950")[1]))
    assert record.schedule.tile == (16, 16, 512)


@pytest.mark.parametrize("schedule", [UNUSUAL, rr.Schedule(problem=(4096, 4096, 4096))])
def test_a_winner_slower_than_the_default_is_not_saved(tune, tmp_path, schedule):
    default, tuning = tile_of_matmul(), tune(rr.matmul, A, B, schedule=schedule)
    assert tuning.saved_to is None and "the default is faster" in tuning.why_not_saved
    assert tile_of_matmul() == default != tuning.schedule.tile
    assert not (tmp_path / "tuning").exists()


def test_a_later_search_keeps_a_better_earlier_result_and_goes_on_from_it(tune):
    first = tune(rr.matmul, A, B, schedule=DEEP)
    assert "saved before is faster" in tune(rr.matmul, A, B).why_not_saved
    assert tune(rr.matmul, A, B, max_candidates=2).schedule == first.schedule
    assert tile_of_matmul() == DEEP.tile


def graph_of(a=A, b=B, target="gfx942", **options):
    jit, arguments = plan_matmul(a, b, **options)
    variant, _ = jit.variant(*arguments, device=DEVICE)
    return variant, identify_parallel_dimensions(rr.translate(variant.command, target, variant.schedule))


def test_each_kind_of_call_keeps_its_own_result_and_others_take_only_a_faster_one():
    c, default = np.ones(64, np.float16), tile_of_matmul()
    save_schedule(graph_of(out_dtype=rr.f32)[1], UNUSUAL, False)
    jitted.cache_clear()
    assert [tile_of_matmul(out_dtype=rr.f32), tile_of_matmul(), tile_of_matmul(c=c)] == [UNUSUAL.tile, default, default]
    save_schedule(graph_of()[1], DEEP, False)
    jitted.cache_clear()
    assert [tile_of_matmul(out_dtype=rr.f32), tile_of_matmul(), tile_of_matmul(c=c)] == [UNUSUAL.tile, *[DEEP.tile] * 2]


BYTES = np.zeros((256, 256), rr.fp8.numpy)


@pytest.mark.parametrize(("tuned_for", "other"), [(rr.bf16, rr.f32), (rr.bf16, rr.f16), (rr.f32, rr.bf16)])
@pytest.mark.parametrize("names_its_call", [False, True])
def test_a_saved_result_never_changes_how_finely_hopper_sums(tuned_for, other, names_its_call):
    def used(dtype):
        variant, _ = graph_of(BYTES, BYTES.T, out_dtype=dtype)
        return saved_schedule(variant.command, "sm_90a", variant.schedule).instruction

    _, graph = graph_of(BYTES, BYTES.T, "sm_90a", out_dtype=tuned_for)
    path = save_schedule(graph, winner := next(candidates(graph)), True)
    if not names_its_call:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"result": None, "call": None}))
    assert (used(tuned_for), used(other)) == (winner.instruction, None)


def test_the_search_tries_no_instruction_that_rounds_otherwise(monkeypatch):
    _, graph = graph_of(BYTES, BYTES.T, "sm_90a", out_dtype=rr.f32)
    default = next(candidates(graph))
    coarse = next(candidates(graph_of(BYTES, BYTES.T, "sm_90a", out_dtype=rr.bf16)[1]))
    monkeypatch.setattr(search, "_neighbours", lambda *_: iter([coarse]))
    proposed = list(islice(search._proposals(graph, default, None, [], True), 5))
    assert {each.instruction[2] for each in proposed} == {16} != {coarse.instruction[2]}


def test_an_instruction_of_other_types_is_tuned_if_asked_for_but_not_saved(tune):
    tuning = tune(rr.matmul, A, B, schedule=rr.Schedule(instruction=(16, 16, 4)))
    assert tuning.saved_to is None and "other types" in tuning.why_not_saved


@pytest.mark.parametrize("folder", ["file", "~nosuchuser", "x" * 300], ids=["file", "no home", "long"])
def test_a_result_that_cannot_be_written_is_returned_and_serves_this_process(tune, tmp_path, monkeypatch, folder):
    monkeypatch.setattr(records, "_unwritten", {})
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    monkeypatch.setenv("RRFUNC_CACHE_DIR", folder)
    tuning = tune(rr.matmul, A, B, schedule=DEEP)
    assert tuning.saved_to is None and "RRFUNC_CACHE_DIR" in tuning.why_not_saved
    assert tile_of_matmul() == tuning.schedule.tile == DEEP.tile


def test_a_candidate_that_cannot_be_proposed_or_built_costs_only_itself(tune, monkeypatch):
    def broken(*_):
        raise IndexError("a bug")
        yield

    model, built = trials.model, []
    monkeypatch.setattr(search, "_changes", broken)
    monkeypatch.setattr(trials, "model", lambda *call: built.append(1) or (1 / 0 if len(built) == 2 else model(*call)))
    tuning = tune(rr.matmul, A, B, max_candidates=3)
    assert [each.error and "ZeroDivisionError" in each.error for each in tuning.trials] == [None, None, True]
    assert tuning.saved_to


@pytest.fixture
def interrupt_second_trial(monkeypatch):
    judge, count = search._trial, iter(range(100))

    def interrupting(*call):
        if next(count) == 1:
            raise KeyboardInterrupt
        return judge(*call)

    monkeypatch.setattr(search, "_trial", interrupting)


def test_an_interrupt_saves_and_carries_what_was_found(tune, interrupt_second_trial):
    with pytest.raises(KeyboardInterrupt) as raised:
        tune(rr.matmul, A, B, schedule=DEEP, max_candidates=None)
    assert len(raised.value.tuning.trials) == 1
    assert read_record(raised.value.tuning.saved_to).schedule.tile == tile_of_matmul() == DEEP.tile


def test_an_interrupted_command_writes_its_output(tmp_path, in_threads, interrupt_second_trial):
    search = f"--wgts 16x16x256 --seconds {NO_LIMIT} --workers 1 --output"
    assert main(["tune", *FLAGS.split(), *search.split(), str(tmp_path / "best.yaml")]) == 130
    assert "mac_k: 256" in (tmp_path / "best.yaml").read_text()
    assert tile_of_matmul() == DEEP.tile


def test_c_is_a_part_of_the_tuned_call(tune):
    c = np.arange(64, dtype=np.float16)
    assert_equal(tune(rr.matmul, A, B, c).kernel(A, B, c, 1.0, 1.0, device=DEVICE), PRODUCT + c, rr.f16)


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
    [
        *({"version": 2}, {"schedule": 3}, {"earlier": 3}, {"earlier": [[]]}, {"padding": "x" * (1 << 16)}, None),
        *({"schedule": fields} for fields in ({"colour": 1}, {"tile": [512] * 3}, {"workgroup_mapping": [8, 1]})),
    ],
)
def test_unusable_result_is_reported_and_passed_over(tune, caplog, change):
    default = tile_of_matmul()
    path = tune(rr.matmul, A, B, schedule=DEEP).saved_to
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else "{")
    assert tile_of_matmul() == default
    assert f"{path} is not used" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        *({"seconds": -1}, {"seconds": "1"}, {"max_candidates": 0}, {"gamma": 1}, {"stream": 0}, {"workers": "2"}),
        *(
            {"schedule": evolve(UNUSUAL, tile=(7, 7, 7))},
            {"schedule": 3},
            {"progress": A},
            {"executor": ThreadPoolExecutor},
        ),
    ],
)
def test_bad_requests_are_refused(tune, options):
    with pytest.raises(rr.Error):
        tune(rr.matmul, A, B, **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a @ b).astype("f2") @ b.T,
        lambda a, b: (rr.tanh(a) @ b).sum(-1),
        lambda a, b: a - a.max(-1, keepdims=True),
    ],
    ids=["chain", "summed product", "no product"],
)
def test_a_kernel_of_several_launches_is_tuned(function):
    a, b = A.astype("f2"), B.astype("f2")
    with ThreadPoolExecutor(1) as threads:
        tuning = rr.autotune(function, a, b, device=DEVICE, seconds=NO_LIMIT, max_candidates=3, executor=threads)
    untuned = rr.jit(function, DEVICE)

    assert [each.error for each in tuning.trials] == [None] * 3
    assert tuning.default.cost == untuned.kernel(a, b).profile(a, b).cycles
    np.testing.assert_allclose(tuning.kernel(a, b, device=DEVICE), untuned(a, b), atol=0.01)
