"""AMD's own HIP 6.3.3, comgr and code object loader, with the emulator in place of the GPU.

Set RRFUNC_TEST_ROCM to the prefix of `micromamba create -p PREFIX -c conda-forge hip-runtime-amd=6.3.3`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROCM = os.environ.get("RRFUNC_TEST_ROCM")
pytestmark = pytest.mark.skipif(not ROCM, reason="RRFUNC_TEST_ROCM does not name an installation of HIP 6.3.3")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    pytest.importorskip("hip")
    built, source = tmp_path_factory.mktemp("hsa") / "no_gpu.so", Path(__file__).with_name("no_gpu.cpp")
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", f"-I{ROCM}/include", "-o", built, source], check=True)
    return os.environ | {"ROCM_PATH": ROCM, "LD_PRELOAD": f"{ROCM}/lib/libstdc++.so.6 {built}"}


@pytest.mark.parametrize(
    ("target", "scenarios"),
    [
        ("gfx942", "refusals results sequence released streams graphs"),
        ("gfx90a", "results"),
        ("gfx1201", "results sequence"),
    ],
)
def test_on_amds_runtime(environment, target, scenarios):
    command = [sys.executable, "-m", "tests.runtime.rocm.scenarios", target, *scenarios.split()]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, scenarios.split()), done.stderr
