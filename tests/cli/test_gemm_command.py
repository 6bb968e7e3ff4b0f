import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rrfunc.emulator import main_loop, resources
from tests.cli.support import MXFP4, SMALL

MAIN_JOB = """gemm --arch gfx950 --type_A fp4 --type_B fp4 --type_C half --type_D half --trans_A T --trans_B N
--scale_A Separate --scale_B Separate --scaleType_A E8M0 --scaleType_B E8M0 --wgts 256x256x256 --mi 16x16x128
--load_A BufferToLDS --load_B BufferToLDS --prefetch --prefetchInFlight 2 --M 512 --N 512 --K 1024
generate --asm k.s --co k.co validate"""


def test_main_job(rrfunc):
    run = rrfunc(MAIN_JOB)
    assert run.status == 0
    assert "correct: all 262,144 elements equal NumPy's bit for bit" in run.out
    for title in ("schedule", "registers", "LDS", "main loop", "compiled", "ran on", "error", "modelled"):
        assert title in run.out
    listing = Path("k.s").read_text()
    used = resources(listing)
    assert (used.vgpr_spills, used.sgpr_spills, used.scratch_bytes) == (0, 0, 0)
    assert main_loop(listing).mfma % 128 == 0 < main_loop(listing).mfma
    assert set(re.findall(r"v_mfma\w+", listing)) == {"v_mfma_scale_f32_16x16x128_f8f6f4"}
    assert Path("k.co").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "flags",
    [
        "--arch gfx90a --type_A double --type_B double --M 33 --N 17 --K 21 --betaInFma=False --alpha 2.1 --beta -1e-3",
        "--arch gfx942:xnack+ --type_A int8 --type_B int8 --M 33 --N 17 --K 70 --alpha -3",
        "--arch gfx942 --type_A fp8 --type_B bf8 --trans_B T --type_D bf16 --M 32 --N 48 --K 64 --beta 0",
        "--arch gfx1201 --type_A bf16 --type_B bf16 --type_acc bf16 --M 32 --N 32 --K 512",
        f"{SMALL} --initMode_A Bounded --initMode_B NormalFromFloat(1,2) --initMode_C Unbounded",
        f"{SMALL} --initMode_A Identity --initMode_B TrigonometricFromFloat --initMode_C Zeros --pretileA 16x32",
        f"{SMALL} --type_D float --alpha 1e-44 --beta 1e-45",
        "--arch gfx950 --wgts 64x128x10 --mi 32x32x2 --wgs 128x2 --M 64 --N 192 --K 64",
        "--arch gfx950 --wgts 320x32x6 --mi 32x32x2 --wgs 128x1 --M 163 --N 71 --K 16",
        "--arch sm_90a --type_A fp8 --type_B fp8 --trans_A T --type_D bf16 --M 16 --N 16 --K 256",
        f"{SMALL} --K 0",
        f"{SMALL} --M 0",
        f"{MXFP4} --M 5 --N 7 --K 45",
        f"{MXFP4} --M 40 --N 40 --K 96 --scaleBlockSize 16",
        f"{MXFP4} --M 64 --N 64 --K 256 --scale_B SingleScale --scaleValue_B 0.01 --initMode_A BoundedAlternatingSign",
        f"{MXFP4} --M 70 --N 64 --K 512 --scaleSkipPermlane PreSwizzleScale --pretileScale --pretileB 256x32",
        f"{MXFP4} --M 32 --N 32 --K 256 --arch gfx1250",
    ],
)
def test_problems_validate(rrfunc, flags):
    run = rrfunc(f"gemm {flags} validate")
    assert (run.status, run.err) == (0, "")
    assert "result:    correct" in run.out
    assert ("interpreter" in run.out) == ("gfx1250" in flags or ("sm_90a" in flags and "cuda" not in run.out))


def test_with_no_subcommand_it_benchmarks_and_the_emulator_reports_no_rate(rrfunc):
    run = rrfunc(f"gemm {SMALL} --device emulator --num_inner 7 --yaml r.yaml --timers t.csv")
    assert run.status == 0
    assert "modelled launch" in run.out and "FLOP" not in run.out and "num_inner has no effect" in run.out
    result = yaml.safe_load(Path("r.yaml").read_text())
    benchmark = result["benchmark"]
    assert (result["resultType"], result["problem"]["K"], result["solution"]["types"]["type_D"]) == (
        "GEMM",
        160,
        "half",
    )
    assert (benchmark["checked"], benchmark["correct"], benchmark["kernelExecute"]) == (True, True, [])
    assert benchmark["modelledCycles"] > 0 < benchmark["vgprCount"]
    assert [row[0] for row in csv.reader(Path("t.csv").read_text().splitlines())][1] == "kernelGenerate"


def test_unchecked_run_is_not_called_correct(rrfunc):
    assert "not checked" in rrfunc(f"gemm {SMALL} benchmark --noCheck --yaml r.yaml").out
    assert yaml.safe_load(Path("r.yaml").read_text())["benchmark"]["correct"] is False


@pytest.mark.parametrize("order", ["", "--workgroupRemapXCC --workgroupMappingDim 1 --workgroupMappingValue 3"])
def test_launch_too_long_to_emulate_is_sampled_with_its_edges(rrfunc, order):
    run = rrfunc(f"gemm {SMALL} --M 200 --N 136 --wgts 32x32x32 {order} --emulate_seconds 0 validate")
    assert "correct: in a sample of 4 of the 35 workgroups (4 tiles, among them the first and the last" in run.out


def test_stream_k_sample_grows_until_it_finishes_a_tile(rrfunc):
    flags = "--M 64 --N 32 --K 1024 --wgts 32x32x32 --streamK Standard --numWGs 16 --emulate_seconds 0"
    assert "correct: in a sample of" in rrfunc(f"gemm {SMALL} {flags} validate").out


class TestLoad:
    @pytest.fixture(autouse=True)
    def saved(self, rrfunc):
        assert rrfunc(f"gemm {SMALL} --wgts 32x32x32 --wgs 128x2 generate --asm k.s --co k.co").status == 0

    def edit(self, pattern, replacement, count=0):
        edited, changes = re.subn(pattern, replacement, Path("k.s").read_text(), count=count)
        assert changes
        Path("edited.s").write_text(edited, encoding="utf-8-sig", newline="\r\n")
        Path("edited.yaml").write_text(Path("k.yaml").read_text())

    @pytest.mark.parametrize("name", ["k.s", "k.co"])
    def test_other_sizes(self, rrfunc, name):
        run = rrfunc(f"gemm validate --load {name} --M 72 --K 40 --hgemm --mac_m 32")
        assert run.status == 0
        assert "correct: all 2,880 elements" in run.out

    def test_harmless_edit_passes(self, rrfunc):
        self.edit(r"\ts_endpgm", "\ts_nop 3\n\ts_endpgm")
        assert rrfunc("gemm validate --load edited.s").status == 0

    @pytest.mark.parametrize(
        ("pattern", "count", "options", "message"),
        [
            (r"\tv_mfma.*\n(?![\s\S]*v_mfma)", 1, "", "WRONG"),
            (r"\ts_barrier\n", 0, "", "WRONG.*LDS"),
            (r"\tbuffer_store.*\n", 0, "", "1,920 of 1,920 elements differ"),
            (r"\tbuffer_store.*\n", 0, "--M 320 --emulate_seconds 0", "4 workgroups wrote to 0 tiles"),
        ],
    )
    def test_harmful_edit_exits_with_2(self, rrfunc, pattern, count, options, message):
        self.edit(pattern, "", count)
        run = rrfunc(f"gemm validate --load edited.s {options}")
        assert run.status == 2
        assert re.search(message, run.out)

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("--K 33", "multiples of 8"),
            ("--mac_m 64", "another mac_m"),
            ("--type_A bf16", "another type_A"),
            ("--arch gfx942", "another arch"),
        ],
    )
    def test_what_the_kernel_cannot_do_is_refused(self, rrfunc, flags, message):
        run = rrfunc(f"gemm validate --load k.s {flags}")
        assert run.status == 1
        assert message in run.err

    def test_changed_code_object_is_not_validated_through_another_listing(self, rrfunc):
        content = bytearray(Path("k.co").read_bytes())
        content[len(content) * 3 // 4] ^= 1
        Path("k.co").write_bytes(content)
        run = rrfunc("gemm validate --load k.co --device emulator")
        assert run.status == 1
        assert "load its .s file" in run.err

    def test_missing_solution_is_named(self, rrfunc):
        Path("k.yaml").unlink()
        assert "k.yaml is missing" in rrfunc("gemm validate --load k.s").err

    def test_info(self, rrfunc):
        metadata = yaml.safe_load(rrfunc("gemm info k.co").out)
        assert metadata["amdhsa.target"].endswith("gfx950")
        assert metadata["amdhsa.kernels"][0][".max_flat_workgroup_size"] == 256
        assert "not an AMDGPU code object" in rrfunc("gemm info k.s").err
        # The same number of bytes, as one of MessagePack's extension types.
        Path("k.co").write_bytes(Path("k.co").read_bytes().replace(b"\xa8by_value", b"\xc7\x06\x01abcdef"))
        assert "not an AMDGPU code object" in rrfunc("gemm info k.co").err


def test_launch_options_of_a_saved_kernel_can_be_changed(rrfunc):
    assert rrfunc(f"gemm {SMALL} --wgts 16x16x32 --streamK --workgroupMappingDim 0 generate --co k.co").status == 0
    Path("run.yaml").write_text("workgroupMappingValue: 2\nnumWGs: 5\n")
    run = rrfunc("gemm validate --load k.co --loadRunParams run.yaml")
    assert run.status == 0
    assert "compiled again" in run.out and "workgroups=5" in run.out and "workgroup_mapping=(0, 2)" in run.out


def test_model_needs_no_data_at_any_size(rrfunc):
    run = rrfunc(f"gemm {MXFP4} --M 32768 --N 32768 --K 32768 --device emulator --wgts 64x64x128 benchmark --noCheck")
    assert "modelled launch" in run.out


def test_files_without_names_are_named_after_the_kernel(rrfunc):
    assert rrfunc(f"gemm {SMALL} --wgts 32x32x32 generate --asm --co validate").status == 0
    stem = "GEMM_half_half_half_TN_32x32x32_gfx950"
    assert sorted(path.name for path in Path().iterdir()) == [f"{stem}.co", f"{stem}.s", f"{stem}.yaml"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--arch gfx803", 3, "gfx803"),
        ("--arch gfx90a --mi 16x16x32", 3, "no instruction"),
        ("--wave_b 4", 3, "wave_b"),
        ("--workgroup_cluster_size_x 2", 3, "clusters"),
        ("--arch gfx1250 benchmark", 3, "not emulated"),
        ("--wgts 256x256x256 --prefetchInFlight 4", 1, "bytes of LDS"),
        ("--wgts 64x64x64 --mac_m 64", 1, "wgts also sets mac_m"),
        ("--wgts 64x64", 1, "MxNxK"),
        ("--wgts 64x0x64", 1, "mac_n in wgts"),
        ("--lds AB --load_A BufferToLDS", 1, "lds also sets load_A"),
        ("--workgroup_size_x 96", 1, "multiple of 64"),
        ("--tailLoops=False --mac_k 64", 1, "must divide K"),
        ("--prefetchInFligt 2", 1, "did you mean --prefetchInFlight"),
        ("--M", 1, "--M needs a value"),
        ("--M -4", 1, "from 0 up"),
        ("--alpha nan", 1, "finite"),
        ("--type_A int8 --type_B int8 --type_C int32 --type_D int32 --beta 0.5", 1, "whole numbers"),
        ("--scale_A SingleScale --scaleValue_A -1", 1, "E8M0"),
        ("--trans_A N --pretileA 16x32", 1, "--trans_A T"),
        ("--M 99999 --N 99999 --wgts 32x32x32 validate", 1, "smaller sizes"),
        ("--M 999999999999999999 benchmark --noCheck --device emulator", 1, "too large to model"),
        ("--asm nul\0", 1, "null byte"),
        ("--type_D int8", 1, "integers only if"),
        ("--asm .", 1, "is a folder"),
        ("--asm k.yaml", 1, "k.yaml would hold two things"),
        ("--asm k.s --co k.s", 1, "k.s would hold two things"),
        ("--co k.co validate --yaml k.yaml", 1, "k.yaml would hold two things"),
        ("validate --yaml=", 1, "name of a file"),
        ("example a.yaml example b.yaml", 1, "one file"),
        ("validat", 1, "not a subcommand"),
        ("--yaml r.yaml", 1, "`validate`"),
        ("--config absent.yaml", 1, "absent.yaml"),
        ("--asm absent/k.s", 1, "absent"),
        ("--device 77 validate", 1, "hip:77"),
    ],
)
def test_refusals(rrfunc, flags, status, message):
    run = rrfunc(f"gemm {SMALL} generate {flags}")
    assert run.status == status
    assert message in run.err


@pytest.mark.parametrize("words", [["--help"], ["gemm", "--help"]])
def test_help_loads_neither_numpy_nor_llvm(words):
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "rrfunc", *words], capture_output=True, text=True)
    assert run.returncode == 0
    assert "validate" in run.stdout
    assert not re.search(r"\| +(numpy|llvmlite|yaml)$", run.stderr, re.M)
