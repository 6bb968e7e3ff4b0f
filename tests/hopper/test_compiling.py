"""Compiling for sm_90a, which needs no GPU."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import rrfunc as rr
from tests.hopper.cases import PRODUCTS, TARGET, narrowed, variant

PTXAS = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
MATRIX = rr.Tensor(rr.bf16, rank=2, align=16, multiples=(8, 8))


def chosen(m, n, k, a=None):
    a = np.empty((m, k), rr.bf16.numpy) if a is None else a
    return variant(narrowed, (a, np.empty((n, k), rr.bf16.numpy).T), rr.Schedule()).compile()


@pytest.mark.skipif(PTXAS is None, reason="NVIDIA's assembler, ptxas, is not installed")
@pytest.mark.parametrize("name", list(PRODUCTS)[::2])
def test_the_assembler_takes_it_without_spills_or_a_stalled_pipeline(name, tmp_path):
    case, source = PRODUCTS[name], tmp_path / "kernel.ptx"
    source.write_text(variant(case.function, case.arguments(), case.schedule).compile().assembly)
    command = [PTXAS, f"-arch={TARGET}", "--warn-on-spills", "--warning-as-error", source, "-o", tmp_path / "cubin"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_assembly_is_ptx_and_a_saved_kernel_keeps_its_tensor_maps(tmp_path):
    kernel = rr.compile(rr.trace(narrowed, MATRIX, rr.Tensor(rr.bf16, rank=2)), TARGET)
    assert all(each in kernel.assembly for each in (".target sm_90a", "wgmma.mma_async", "cp.async.bulk.tensor"))
    assert kernel.code_object == kernel.assembly.encode()
    assert kernel.manifest.tensor_maps and len(kernel.manifest.launches) == 2
    kernel.save(tmp_path / "kernel")
    assert rr.load(tmp_path / "kernel").manifest == kernel.manifest


def test_the_route_follows_the_problem():
    large, deep, thin, odd = (
        chosen(*s) for s in [(4096,) * 3, (256, 256, 65536), (16, 8192, 8192), (4095, 4097, 4099)]
    )
    assert (large.schedule.instruction, large.schedule.cluster, large.report.launches) == ((64, 256, 16), (2, 1), 1)
    assert deep.schedule.split_k > 1
    assert thin.schedule.instruction == (16, 64, 16)
    assert len(odd.manifest.launches) == 3
    weights = rr.BlockScaled(np.empty((8192, 4096), np.uint8), np.empty((8192, 256), np.uint8), axis=1, dtype=rr.fp4)
    assert chosen(8192, 16, 8192, weights).schedule.instruction == (16, 8, 16)


@pytest.mark.parametrize(("dtype", "depth"), [(rr.f32, 16), (rr.f16, 16), (rr.i32, 16), (rr.bf16, 32), (rr.fp8, 32)])
def test_only_coarse_results_get_the_inexact_fp8_instruction(dtype, depth):
    matrix = rr.Tensor(rr.fp8, rank=2, align=16, multiples=(16, 16))
    graph = rr.translate(rr.trace(lambda a, b: (a @ b.T).astype(dtype), matrix, matrix), TARGET)
    assert rr.default_pipeline().until("complete_schedule")(graph).schedule.instruction[2] == depth


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tile": (256, 256, 64)}, "registers"),
        ({"tile": (128, 256, 64), "stages": 8}, "bytes of LDS"),
        ({"tile": (24, 24, 64)}, "divides the tile"),
        ({"load_a": "BufferToVGPR"}, "from LDS"),
        ({"load_b": "BufferToLDS"}, "aligned to 16 bytes"),
        ({"store": "VGPRToGlobalMemoryViaLDSWithGlobal", "split_k": 2}, "no split_k"),
        ({"pad_a": (128, 16)}, "pad_a can only be"),
        ({"cluster": (2, 2)}, "cluster"),
        ({"cluster": (2, 1), "stream_k": "standard"}, "without stream_k"),
        ({"split_k": 2, "stream_k": "standard"}, "neither stream_k"),
        ({"instruction": (32, 32, 16)}, "no instruction"),
    ],
)
def test_what_cannot_be_honoured_is_refused(fields, reason):
    with pytest.raises(rr.ScheduleError, match=reason):
        rr.compile(rr.trace(narrowed, MATRIX, rr.Tensor(rr.bf16, rank=2)), TARGET, rr.Schedule(**fields))


def test_other_targets_refuse_clusters():
    with pytest.raises(rr.ScheduleError, match="sm_90a"):
        rr.compile(rr.trace(narrowed, MATRIX, MATRIX), "gfx950", rr.Schedule(cluster=(2, 1)))


def test_compiling_for_amd_loads_none_of_hoppers_rules():
    script = (
        "import sys, rrfunc as rr; t = rr.Tensor(rr.f16, rank=2); "
        "rr.compile(rr.trace(lambda a, b: a @ b, t, t), 'gfx950', pipeline=rr.default_pipeline()); "
        "print([name for name in ('rrfunc.ir.hopper', 'rrfunc.codegen.nvidia') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
