"""No command loses a file: not one that it reads, nor another of its outputs, nor one that nobody named."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import rrfunc as rr
from tests.cli.support import SMALL

NOTES = "# my notes\nM: 48\nN: 32\nK: 64\n"
TILED = f"{SMALL} --wgts 32x32x32"
STEM = "GEMM_half_half_half_TN_32x32x32_gfx950"


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_refused(rrfunc, line, message):
    before, run = contents(), rrfunc(line)
    assert (run.status, contents()) == (1, before)
    assert message in run.err


@pytest.mark.parametrize("spell", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "line",
    [
        "gemm --config {} generate --asm k.s",
        "gemm --problem {} generate --co k.co",
        "gemm --loadRunParams {} generate --asm k.yaml",
        "gemm --config {} validate --timers k.yaml",
        "gemm --config {} validate --yaml folder/../k.yaml",
        "gemm --config {} example k.yaml",
        "gemm --config {} exampleProblem ./k.yaml",
        "gemm info {} example k.yaml",
        "tune --config {} --output k.yaml",
        "explain --config {} --output k.yaml",
        "explain {} --output k.yaml",
    ],
)
def test_a_file_that_is_read_is_not_overwritten_by_any_spelling(rrfunc, line, spell):
    Path("k.yaml").write_text(NOTES)
    Path("folder").mkdir()
    if spell:
        spell("k.yaml", "other.yaml")
    assert_refused(rrfunc, line.format("other.yaml" if spell else "k.yaml"), "which this command reads")


@pytest.mark.parametrize(
    ("name", "flags"), [(f"{STEM}.yaml", "--asm"), (f"{STEM}.co", "--co"), (f"{STEM}.html", "--visualize")]
)
def test_names_that_come_from_the_kernel_are_checked_too(rrfunc, name, flags):
    Path(name).write_text(NOTES)
    assert_refused(rrfunc, f"gemm {TILED} --config {name} generate {flags}", "which this command reads")
    Path(name).unlink()
    assert_refused(rrfunc, f"gemm {TILED} generate {flags} --timers {name}", "would hold two things")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_two_outputs_are_not_one_file(rrfunc, link):
    Path("a").write_text("earlier")
    link("a", "b")
    assert_refused(rrfunc, f"gemm {TILED} example a exampleProblem b", "would hold two things")


def test_a_kernels_description_replaces_only_another(rrfunc):
    assert [rrfunc(f"gemm {TILED} generate --asm k.s --M {m}").status for m in (48, 64)] == [0, 0]
    Path("k.yaml").write_text(NOTES)
    assert_refused(rrfunc, f"gemm {TILED} generate --asm k.s", "k.yaml, which `generate` did not write")


def test_a_loaded_kernel_is_kept_unless_the_chain_generates_it(rrfunc):
    assert rrfunc(f"gemm {TILED} generate --asm k.s --co k.co info k.co validate --load k.s").status == 0
    for flags in ("--asm k.s", "generate --co k.co", "--yaml k.yaml", "--timers k.s"):
        assert_refused(rrfunc, f"gemm {TILED} validate --load k.s {flags}", "which this command reads")


def test_nothing_is_written_if_one_output_cannot_be(rrfunc):
    assert rrfunc(f"gemm {TILED} generate --asm k.s").status == 0
    Path("k.yaml").chmod(0o444)
    assert_refused(rrfunc, f"gemm {SMALL} --wgts 16x16x32 generate --asm k.s", "k.yaml: it is read-only")
    assert_refused(rrfunc, f"gemm {TILED} example s.yaml validate --yaml absent/r.yaml", "absent/r.yaml")
    assert_refused(rrfunc, f"tune {TILED} --output absent/best.yaml", "absent/best.yaml")


@pytest.mark.parametrize(
    "line",
    ["gemm {} example out", "gemm {} generate --timers out", "gemm {} generate --co out", "explain {} --output out"],
)
def test_outputs_go_through_a_link_and_keep_its_permissions(rrfunc, monkeypatch, line):
    monkeypatch.setenv("PATH", "")
    Path("real").touch(0o640)
    os.symlink("real", "out")
    assert rrfunc(line.format(TILED)).status == 0
    assert Path("out").is_symlink() and Path("real").read_bytes()
    assert Path("real").stat().st_mode & 0o777 == 0o640


def test_a_stream_takes_several_outputs_and_has_no_file_beside_it(rrfunc):
    os.symlink(os.devnull, "sink")
    run = rrfunc(f"gemm {TILED} generate --asm sink --co sink")
    assert (run.status, os.listdir(), "wrote" in run.out) == (0, ["sink"], False)


def test_standard_output_that_is_a_file_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("# earlier\n")
    with log.open("a") as appended:
        words = f"-m rrfunc gemm {TILED} example /dev/stdout".split()
        subprocess.run([sys.executable, *words], stdout=appended, cwd=Path(rr.__file__).parents[1], check=True)
    assert log.read_text().startswith("# earlier\n")
    assert yaml.safe_load(log.read_text())["mac_m"] == 32
