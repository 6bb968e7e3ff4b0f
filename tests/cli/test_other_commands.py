from pathlib import Path

import pytest
import yaml

import rrfunc as rr
from rrfunc.rocroller.job import plan
from rrfunc.rocroller.suite import MODEL_LAYERS, cases
from tests.cli.support import SMALL
from tests.library.support import gpus


def test_version_and_unknown_command(rrfunc):
    assert rrfunc("--version").out == f"rrfunc {rr.__version__}\n"
    assert rrfunc("gem").status == rrfunc("").status == 1


def test_explain_takes_flags_or_a_saved_graph(rrfunc, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Drawing is tested elsewhere, and takes most of the time.
    assert rrfunc(f"explain {SMALL} --wgts 16x16x32").status == 0
    assert "v_mfma" in Path("explain.html").read_text(encoding="utf-8")
    rr.save_graph(rr.translate(rr.trace(lambda x: x * x, rr.Tensor(rr.f64, 1)), "gfx942"), "square.json")
    assert rrfunc("explain square.json --output square.html").status == 0
    assert "v_mul_f64" in Path("square.html").read_text(encoding="utf-8")
    assert "not both" in rrfunc("explain square.json --M 3").err


def test_selftest_on_the_emulator(rrfunc):
    run = rrfunc("selftest --device emulator:gfx1201 --only BufferTo --yaml all.yaml")
    assert run.status == 0
    assert run.out.endswith("2 correct, 1 refused\n")
    assert yaml.safe_load(Path("all.yaml").read_text())["BufferToVGPR"]["solution"]["load_A"] == "BufferToVGPR"


@pytest.mark.skipif(bool(gpus()), reason="there is a GPU")
def test_selftest_does_not_pass_for_want_of_a_gpu(rrfunc):
    run = rrfunc("selftest")
    assert run.status == 1
    assert "no GPU was found" in run.err


def test_a_device_number_without_end_is_refused(rrfunc):
    assert "device must be" in rrfunc("selftest --device " + "9" * 5000).err


def test_every_selftest_case_has_its_own_name_and_a_schedule():
    assert len({case.name for case in cases()}) == len(list(cases()))
    solved = {case.name: plan(case.settings | {"arch": "gfx950"}).solved_options() for case in cases()}
    assert all(options.mac_k for options in solved.values())
    layers = [solved[f"{layer}, bf16"] for layer in MODEL_LAYERS]
    assert any(each.streamK != "None" and each.mac_m * each.mac_n == 256 * 256 for each in layers)
    assert any(each.M % 2 for each in layers)


def test_selftest_runs_a_layers_own_kernel_on_a_smaller_problem(rrfunc):
    name = "GPT-2, vocabulary, bf16"
    run = rrfunc(["selftest", "--device", "emulator:gfx950", "--yaml", "layer.yaml", "--only", name])
    assert (run.status, run.out.splitlines()[-1]) == (0, "1 correct")
    (record,) = yaml.safe_load(Path("layer.yaml").read_text()).values()
    (case,) = (case for case in cases() if case.name == name)
    chosen = plan(case.settings | {"arch": "gfx950"}).solved_options()
    assert (record["solution"]["mac_m"], record["solution"]["mac_n"]) == (chosen.mac_m, chosen.mac_n)
    assert record["problem"]["M"] < 50257
    assert record["problem"]["M"] % chosen.mac_m == 50257 % chosen.mac_m
