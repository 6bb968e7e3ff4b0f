"""What flags and files mean, short of compiling anything."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc.cli.flags import GemmParser
from rrfunc.rocroller.files import read_document
from rrfunc.rocroller.job import merge_files, plan
from tests.cli.support import MXFP4, SMALL


def settings_of(line):
    return GemmParser("test", None, "").parse(line.split(), ("generate",))[0]


def job_of(line):
    return plan(settings_of(line))


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("--WGTS=64X32x16 -m 5", "--mac_m 64 --mac_n 32 --mac_k 16 --M 5"),
        (
            "--mi 32x32x8x1 --wgs 128x2",
            "--wave_m 32 --wave_n 32 --wave_k 8 --wave_b 1 --workgroup_size_x 128 --workgroup_size_y 2",
        ),
        ("--hgemm --type_D FLOAT", "--type_A half --type_B f16 --type_C half --type_D float"),
        ("--prefetch generate --swizzleScale false", "--prefetch=True --swizzleScale=0"),
        ("--lds AD", "--load_A BufferToLDSViaVGPR --load_B BufferToVGPR --store VGPRToGlobalMemoryViaLDSWithBuffer"),
        ("--lds AB --d2lds B", "--load_A BufferToLDSViaVGPR --load_B BufferToLDS --store VGPRToGlobalMemoryWithBuffer"),
        ("--mxd2lds A", "--loadScale_A BufferToLDS --loadScale_B BufferToVGPR"),
        ("--loadLDS_A=False --loadLDS_B --direct2LDS_B", "--load_A BufferToVGPR --load_B BufferToLDS"),
        (
            "--loadLDSScale_A --storeLDS_D=False",
            "--loadScale_A BufferToLDSViaVGPR --store VGPRToGlobalMemoryWithBuffer",
        ),
        ("--streamK generate", "--streamK standard"),
        ("--streamK --streamKTwoTile", "--streamK TwoTile"),
        ("--sts 64x8X64x4 --padLDS_A -1,-1", "--sts=64x8/64x4 --padLDS_A=-1,-1"),
        ("--wave_m -1 --numWGs 0", ""),
    ],
)
def test_spellings_agree(short, long):
    assert settings_of(short) == settings_of(long)


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--prefetch", {"prefetch": True}),
        ("--prefetch --prefetchInFlight 0", {"prefetch": True, "stages": 2}),
        ("--prefetchInFlight 4 --prefetchMixMemOps=False", {"prefetch": True, "stages": 4, "interleave": False}),
        ("--prefetch=False --prefetchInFlight 4", {"prefetch": False, "stages": 1}),
        ("--wgs 256x1", {"waves": (4, 1)}),
        ("--wgs 64x2 --arch gfx1201", {"waves": (2, 2)}),
        ("--streamK TwoTileDPFirst --numWGs 9", {"stream_k": "two_tile_dp_first", "workgroups": 9}),
        ("--workgroupMappingDim 1 --workgroupRemapXCC", {"workgroup_mapping": (1, 8), "xcc_remap": 8}),
        ("--workgroupMappingDim -1 --workgroupRemapXCC=False", {"workgroup_mapping": (0, 0), "xcc_remap": 1}),
        ("--padLDS_A 2048,128 --padLDS_B -1,-1 --ldsBankSwizzle None", {"pad_a": (2048, 128), "bank_swizzle": False}),
        ("--sts 64x4/32x8", {"swizzle_scale": True, "swizzle_tile_a": (64, 4), "swizzle_tile_b": (32, 8)}),
        ("--sts 64x4/64x4 --swizzleScale=False", {"swizzle_scale": False}),
        ("--wave_m 32", {"instruction": (32, 32, 64)}),
    ],
)
def test_only_what_is_given_is_fixed(flags, fields):
    assert job_of(f"{MXFP4} {flags}").schedule == rr.Schedule(problem=(3072, 4096, 4096), **fields)


def test_other_sides_of_a_tile_come_from_the_compiler():
    assert job_of(f"{MXFP4} --mac_n 160").schedule.tile[1] == 160


@pytest.mark.parametrize(("arch", "dtype"), [("gfx942", rr.fp8_fnuz), ("gfx950", rr.fp8), ("gfx90a", rr.fp8)])
def test_architecture_chooses_the_fp8_encoding(arch, dtype):
    assert job_of(f"--arch {arch} --type_A fp8").problem.a.data.dtype is dtype


@pytest.mark.parametrize(("k", "align"), [(4096, 16), (20, 8), (133, 2)])
def test_rows_are_assumed_as_aligned_as_the_sizes_allow(k, align):
    assert next(iter(job_of(f"{SMALL} --K {k}").command.inputs.values())).align == align


@pytest.mark.parametrize(
    "flags",
    [
        "--scheduler Sequential",
        "--schedulerCost LinearWeighted",
        "--prefetchLDSFactor 2",
        "--unroll_x 2",
        "--matchMemoryAccess",
        "--numWGs 3",
        "--swizzleScale",
        "--scaleValue_A 2",
        "--loadScale_B BufferToLDS",
        "--prefetchInFlight 3 --prefetch=False",
        "--workgroupMappingValue 2 --workgroupMappingDim -1",
        "--workgroupRemapXCCValue 4 --workgroupRemapXCC=False",
    ],
)
def test_flag_without_effect_is_said_to_be_so(flags):
    (note,) = job_of(f"{SMALL} {flags}").notes
    assert note.startswith(f"{flags.split()[0][2:]} has no effect")


def test_flags_with_an_effect_get_no_note():
    assert not job_of(f"{MXFP4} --swizzleScale --sts 64x4/64x4 --prefetchInFlight 2 --streamK --numWGs 3").notes


@pytest.mark.parametrize(
    "flags",
    [
        f"{MXFP4} --scaleSkipPermlane PreSwizzleScale --pretileScale --initMode_A NormalFromFloat(0,0.5)",
        f"{MXFP4} --M 16 --streamK TwoTile --padLDS_A 2048,128 --tailLoops=False",
        "--arch gfx1201 --hgemm --prefetch=False --alpha 1e-9",
        "--arch sm_90a --hgemm --trans_A T --workgroup_cluster_size_x 2",
        "--arch sm_90a --hgemm --trans_A T --M 16 --split_k 4",
    ],
)
def test_example_files_give_the_same_kernel_again(rrfunc, flags):
    assert rrfunc(f"gemm {flags} example s.yaml exampleProblem p.yaml").status == 0
    first, again = job_of(flags), plan(*merge_files({}, [Path("s.yaml"), Path("p.yaml")]))
    assert (again.command, again.problem) == (first.command, first.problem)
    chosen = [rr.default_pipeline().until("lower_tiles")(job.graph()).schedule for job in (first, again)]
    assert chosen[0] == chosen[1]


def test_flags_override_a_files_solution_but_not_its_types(tmp_path):
    (path := tmp_path / "s.yaml").write_text("mac_m: 64\ntypes: {type_A: half}\narchitecture: {ArchString: gfxunknown}")
    settings, notes = merge_files({"mac_m": 32, "type_A": "bf16", "arch": "gfx942"}, [path])
    assert settings == {"mac_m": 32, "type_A": "half", "arch": "gfx942"}
    assert notes[0].startswith("--type_A has no effect")


CLEAN = """---
architecture:
  ArchString: gfx950
  Xnack: false
mac_m: 64
padLDS_A: [2048, 8]
prefetch: true
streamK: None
swizzleTileSize: {m: 64, k: 4, n: 32, l: 8}
types:
  trans_A: N
  scaleShuffleTileA: []
initMode_A: DataInitMode(Bounded)
version: ''
...
"""
MEANING = {"arch": "gfx950", "mac_m": 64, "padLDS_A": (2048, 8), "prefetch": True, "streamK": "None"}
MEANING |= {"sts": (64, 4, 32, 8), "trans_A": "N", "scaleShuffleTileA": (), "initMode_A": "Bounded"}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper().encode(),
        CLEAN.replace("64", '"64"').replace("2048", "' 2048 '").replace("true", "'Yes'").encode(),
        yaml.safe_dump(yaml.safe_load(CLEAN)).encode(),
        CLEAN.replace("  ", "\t").replace("mac_m: ", "mac_m:\t").encode(),
        CLEAN.replace(" ", "\xa0").encode(),
    ],
    ids=["clean", "BOM and CRLF", "UTF-16", "upper case", "quoted", "rewritten", "tabs", "pasted"],
)
def test_untidy_files_read_like_a_clean_one(tmp_path, content):
    (path := tmp_path / "s.yaml").write_bytes(content)
    assert read_document(path).settings == MEANING


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mac_m: 64\ntypes:\n  typ_A: half", "line 3: unknown key 'typ_A'; did you mean type_A"),
        ("yaml: elsewhere.yaml", "unknown key 'yaml'"),
        ("mac_m: 64\nMAC_M: 32", "line 2: mac_m is given again"),
        ("mac_m: 6.4", "line 1: mac_m must be a whole number"),
        ("M: 2.000", "line 1: M must be written without a point"),
        ("mac_m:", "mac_m must be a whole number"),
        ("mac_m: {a: 1}", "expected a value"),
        ("swizzleTileSize: {m: 1}", "needs the keys m, k, n and l"),
        ("types: half", "indented lines"),
        ("types: &loop\n  types: *loop", "nested too deeply"),
        ("[" * 5000, "nested too deeply|not valid YAML"),
        ("- 1", "key: value"),
        ('N: 1\nM: "\\U99999999"', "line 2: not valid YAML"),
        ('M: "\\U00110000"', "line 1: not valid YAML"),
        ("%YAML 1." + "1" * 5000 + "\n---\nM: 1", "line 1: not valid YAML"),
        ("", "empty"),
        ("mac_m: 1\n---\nmac_m: 2", "not valid YAML"),
        ("#" * (1 << 21), "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused_by_line(tmp_path, text, message):
    (path := tmp_path / "s.yaml").write_text(text)
    with pytest.raises(rr.Error, match=message):
        read_document(path)


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN)),
            st.integers(0, 6),
            st.binary(max_size=3) | st.sampled_from([b"&a ", b"*a", b"[", b": ", b"\n", b"!!x "]),
        ),
        max_size=4,
    )
)
def test_damaged_files_are_read_or_refused(tmp_path_factory, edits):
    content = CLEAN.encode()
    for start, length, inserted in edits:
        content = content[:start] + inserted + content[start + length :]
    (path := tmp_path_factory.getbasetemp() / "damaged.yaml").write_bytes(content)
    try:
        settings = read_document(path).settings
    except rr.FormatError as refusal:
        assert str(path) in str(refusal)
    else:
        assert edits or settings == MEANING
