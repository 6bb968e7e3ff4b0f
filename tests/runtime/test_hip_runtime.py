"""Which of several copies of ROCm's library is used. Each copy here reports its own number of GPUs."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("rocm.bindings")
SCRIPT = """
import ctypes, sys
{}
import numpy as np, rrfunc as rr
try:
    rr.to_device(np.ones(1), "hip:99")
except rr.DeviceError as error:
    print(error)
print(sum(each in open("/proc/self/maps").read() for each in ("/system/", "/other/", "/torch/lib/")), "mapped")
"""
LOAD_OTHER = "ctypes.CDLL('other/lib/libamdhip64.so.7')"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runtimes")
    for gpus, name in enumerate(["system/lib/", "other/lib/", "with/torch/lib/"], 1):
        (root / name).mkdir(parents=True)
        (root / "hip.c").write_text(f"int hipGetDeviceCount(int *count) {{ *count = {gpus}; return 0; }}")
        build = f"cc -O1 -shared -nostdlib -fPIC -o {name}libamdhip64.so{'.7' * (gpus == 2)} hip.c"
        subprocess.run([sys.executable, "-m", "ziglang", *build.split()], cwd=root, check=True)
    (root / "with/torch/__init__.py").write_text("import ctypes; ctypes.CDLL(__path__[0] + '/lib/libamdhip64.so')")
    return root


@pytest.mark.parametrize(
    ("first", "printed"),
    [
        ("sys.modules['torch'] = None", "HIP has 1 GPUs, numbered from 0\n1 mapped"),
        (LOAD_OTHER, "HIP has 2 GPUs, numbered from 0\n1 mapped"),
        ("sys.path.insert(0, 'with')", "HIP has 3 GPUs, numbered from 0\n1 mapped"),
        (f"{LOAD_OTHER}; sys.path.insert(0, 'with'); import torch", "HIP has 3 GPUs, numbered from 0\n2 mapped"),
        (f"{LOAD_OTHER}; from hip import hip; hip.hipGetDeviceCount()", "has loaded 2 HIP runtimes"),
    ],
)
def test_the_runtime_that_the_process_has_is_preferred_and_two_are_never_mixed(root, first, printed):
    environment = os.environ | {"ROCM_PATH": str(root / "system")}
    command = [sys.executable, "-c", SCRIPT.format(first)]
    assert printed in subprocess.check_output(command, cwd=root, env=environment, text=True)
