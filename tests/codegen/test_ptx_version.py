"""A driver refuses PTX that is newer than itself, so each kernel names the lowest version that it can."""

import shutil
import subprocess

import pytest

import rrfunc as rr

PTXAS = shutil.which("ptxas")


@pytest.mark.parametrize(
    ("a", "b", "version", "too_low"),
    [
        (rr.bf16, rr.bf16, "8.0", "7.8"),
        (rr.u8, rr.u8, "8.0", "7.8"),
        (rr.i8, rr.u8, "8.4", "8.3"),
        (rr.u8, rr.i8, "8.4", "8.3"),
    ],
)
def test_the_version_is_the_lowest_that_the_assembler_takes(a, b, version, too_low, tmp_path):
    specs = (rr.Tensor(dtype, rank=2, align=16, multiples=(16, 16)) for dtype in (a, b))
    ptx = rr.compile(rr.trace(lambda a, b: a @ b.T, *specs), "sm_90a", rr.Schedule(tile=(64, 64, 64))).assembly
    assert f".version {version}\n" in ptx
    if PTXAS is None:
        pytest.skip("NVIDIA's assembler, ptxas, is not installed")

    def assembles(named):
        (tmp_path / "k.ptx").write_text(ptx.replace(f".version {version}", f".version {named}"))
        return (
            subprocess.run([PTXAS, "-O0", "-arch=sm_90a", "k.ptx"], cwd=tmp_path, capture_output=True).returncode == 0
        )

    assert (assembles(version), assembles(too_low)) == (True, False)
