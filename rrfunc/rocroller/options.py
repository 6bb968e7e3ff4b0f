"""The options of `rocroller-gemm`, under its names. Flags, help and YAML files all come from this one table."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs
from attrs import frozen

from rrfunc.errors import ArgumentError
from rrfunc.ir.schedule import LOAD_PATHS, STORE_PATHS
from rrfunc.rocroller import values
from rrfunc.rocroller.values import Reader, boolean, integer, integers, one_of, real

Group: TypeAlias = Literal["problem", "types", "solution", "launch", "run", "shorthand"]
Settings: TypeAlias = dict[str, Any]
"""The values of the options that were given, by name."""


class Spec(NamedTuple):
    group: Group
    read: Reader
    help: str
    default: object = None


def _option(group: Group, read: Reader, help: str, default: object = None) -> Any:
    return attrs.field(default=default, metadata={"spec": Spec(group, read, help, default)})


TYPE_NAMES = ("float", "half", "bf16", "fp8", "bf8", "fp6", "bf6", "fp4", "double", "int8", "int32")
STREAM_K_NAMES = ("None", "Standard", "TwoTile", "TwoTileDPFirst")

element_type = one_of(*TYPE_NAMES, f32="float", f16="half", bfloat16="bf16", f64="double", i8="int8", i32="int32")
stream_k = one_of(*STREAM_K_NAMES, true="Standard", false="None")
_transpose = one_of("N", "T")
_scale_mode = one_of("None", "Separate", "SingleScale")
_scale_type = one_of("None", "E8M0")
_scale_order = one_of("None", "PreSwizzleScale", "PreSwizzleScaleGFX950", true="PreSwizzleScale", false="None")
_load_path = one_of(*LOAD_PATHS)
_size = integer(1, unset=-1)
_pair = integers("RxC", 0, 2)
_triple = integers("TxWxQ", 0, 3)
_padding = integers("BYTES,PAD", 2)
_SAME = "the same for B"


@frozen(kw_only=True)
class Options:
    """A solution option that is None is left to the compiler."""

    M: int = _option("problem", integer(0), "rows of A and D", 3072)
    N: int = _option("problem", integer(0), "columns of B and D", 4096)
    K: int = _option("problem", integer(0), "the length of each sum", 4096)
    alpha: float | None = _option("problem", real, "multiplies A B (default 2)")
    beta: float | None = _option("problem", real, "multiplies C (default 0.5, or 1 for integers); at 0, C is ignored")
    scaleValue_A: float = _option("problem", real, "A's SingleScale, rounded down to a power of two", 1.0)
    scaleValue_B: float = _option("problem", real, _SAME, 1.0)
    initMode_A: str | None = _option(
        "problem", values.init_mode, f"{', '.join(values.INIT_MODES)}(mean, sd); by default, data that sums exactly"
    )
    initMode_B: str | None = _option("problem", values.init_mode, _SAME)
    initMode_C: str | None = _option("problem", values.init_mode, "the same for C")

    type_A: str = _option("types", element_type, f"{', '.join(TYPE_NAMES)}; fp8 and bf8 are FNUZ on gfx942", "float")
    type_B: str = _option("types", element_type, _SAME, "float")
    type_C: str | None = _option("types", element_type, "the same for C (default: the type of the sums)")
    type_D: str | None = _option("types", element_type, "the same for D (default: the type of the sums)")
    type_acc: str | None = _option("types", element_type, "of the sums (default float; int32 or double for those)")
    trans_A: str = _option("types", _transpose, "N is column-major and T row-major", "N")
    trans_B: str = _option("types", _transpose, _SAME, "N")
    scale_A: str = _option("types", _scale_mode, "None, Separate or SingleScale", "None")
    scaleType_A: str = _option("types", _scale_type, "E8M0, which a scaled operand has in any case", "None")
    scale_B: str = _option("types", _scale_mode, _SAME, "None")
    scaleType_B: str = _option("types", _scale_type, _SAME, "None")
    scaleBlockSize: int | None = _option("types", _size, "elements that share a Separate scale (default 32)")
    scaleSkipPermlane: str = _option(
        "types", _scale_order, "the host's order of scales: None, PreSwizzleScale or PreSwizzleScaleGFX950", "None"
    )
    scaleShuffleTileA: tuple[int, ...] = _option("types", _triple, "PreSwizzleScale's tile (default: from --sts)", ())
    scaleShuffleTileB: tuple[int, ...] = _option("types", _triple, _SAME, ())
    pretileScale: bool = _option("types", boolean, "scales are stored tile by tile", False)
    scalePreTileA: tuple[int, ...] = _option("types", _pair, "that tile, ROWSxBLOCKS (default: from --sts)", ())
    scalePreTileB: tuple[int, ...] = _option("types", _pair, "that tile for B, BLOCKSxCOLUMNS", ())
    pretileA: tuple[int, ...] = _option("types", _pair, "A is stored in tiles of MxK", ())
    pretileB: tuple[int, ...] = _option("types", _pair, "B is stored in tiles of KxN", ())

    arch: str | None = _option("solution", values.architecture, "the target (default: the GPU's, or else gfx950)")
    mac_m: int | None = _option("solution", _size, "the workgroup's tile along M")
    mac_n: int | None = _option("solution", _size, "along N")
    mac_k: int | None = _option("solution", _size, "along K")
    wave_m: int | None = _option("solution", _size, "the matrix instruction's M")
    wave_n: int | None = _option("solution", _size, "its N")
    wave_k: int | None = _option("solution", _size, "its K")
    wave_b: int | None = _option("solution", _size, "its batch, which must be 1")
    workgroup_size_x: int | None = _option("solution", _size, "threads along M")
    workgroup_size_y: int | None = _option("solution", _size, "waves along N")
    workgroup_cluster_size_x: int | None = _option("solution", integer(1, unset=0), "workgroups along M; sm_90a only")
    workgroup_cluster_size_y: int | None = _option("solution", integer(1, unset=0), "along N")
    workgroup_cluster_size_z: int | None = _option("solution", integer(1, unset=0), "must be 0 or 1")
    workgroupMappingDim: int | None = _option("solution", integer(-1), "visit tiles in bands on axis 0 or 1; -1 is off")
    workgroupRemapXCC: bool | None = _option("solution", boolean, "give each chiplet neighbouring tiles")
    workgroupRemapXCCValue: int | None = _option("solution", _size, "the number of chiplets (default 8)")
    load_A: str | None = _option("solution", _load_path, ", ".join(LOAD_PATHS))
    load_B: str | None = _option("solution", _load_path, _SAME)
    loadScale_A: str | None = _option("solution", _load_path, "the same for A's scales")
    loadScale_B: str | None = _option("solution", _load_path, "the same for B's scales")
    store: str | None = _option("solution", one_of(*STORE_PATHS), ", ".join(STORE_PATHS))
    padLDS_A: tuple[int, ...] | None = _option("solution", _padding, "BYTES,PAD: PAD bytes of LDS after every BYTES")
    padLDS_B: tuple[int, ...] | None = _option("solution", _padding, _SAME)
    ldsBankSwizzle: str | None = _option("solution", one_of("None", "Swizzle"), "None or Swizzle")
    prefetch: bool | None = _option("solution", boolean, "each iteration of the K loop loads for later ones")
    prefetchInFlight: int | None = _option("solution", integer(0), "LDS buffers when prefetching, at least 2")
    prefetchLDSFactor: int | None = _option("solution", integer(0), "no effect")
    prefetchMixMemOps: bool | None = _option("solution", boolean, "spread memory operations among the multiplies")
    prefetchScale: bool | None = _option("solution", boolean, "prefetch the scales that skip LDS too")
    swizzleScale: bool | None = _option("solution", boolean, "load scales as whole dwords")
    sts: tuple[int, ...] | None = _option("solution", integers("MxK/NxL", 4), "MxK/NxL: the tiles of those loads")
    streamK: str | None = _option("solution", stream_k, ", ".join(STREAM_K_NAMES))
    tailLoops: bool = _option("solution", boolean, "False assumes that mac_k divides K", True)
    betaInFma: bool = _option("solution", boolean, "the fused multiply-add takes beta C, not alpha A B", True)
    scheduler: str | None = _option("solution", one_of("Priority", "Cooperative", "Sequential"), "no effect")
    schedulerCost: str | None = _option(
        "solution", one_of("LinearWeighted", "LinearWeightedSimple", "LinearWeightedSimpleStreamK"), "no effect"
    )
    unroll_x: int | None = _option("solution", integer(0), "no effect")
    unroll_y: int | None = _option("solution", integer(0), "no effect")
    matchMemoryAccess: bool | None = _option("solution", boolean, "no effect")
    unroll_k: int | None = _option("solution", integer(1, unset=0), "copies of the K loop's body (not in rocRoller)")
    split_k: int | None = _option("solution", _size, "workgroups that share a tile; sm_90a only (not in rocRoller)")
    K_multiple: int | None = _option(
        "solution", _size, "assume that this divides K, as far as it divides the K given (not in rocRoller)"
    )

    workgroupMappingValue: int | None = _option("launch", _size, "the width of a band, in tiles (default 8)")
    numWGs: int | None = _option("launch", integer(1, unset=0), "workgroups under Stream-K (default: fill the GPU)")

    device: str | None = _option("run", values.device, "a GPU's number, hip, cuda or emulator")
    num_warmup: int | None = _option("run", integer(0), "untimed launches in each round on a GPU (default 3)")
    num_outer: int | None = _option("run", integer(1), "rounds (default 5)")
    num_inner: int | None = _option("run", integer(1), "timed launches in each round (default 2)")
    rotating_buff_size: int | None = _option("run", integer(0), "bytes of input copies to cycle through (default 32e6)")
    emulate_seconds: int = _option("run", integer(0), "a launch that would take longer to emulate is sampled", 30)
    noCheck: bool = _option("run", boolean, "do not compare the result with NumPy's", False)
    visualize: bool = _option("run", boolean, "write the page of `rrfunc explain`, named after the kernel", False)
    yaml: str | None = _option("run", values.file_name, "a file for the result")
    timers: str | None = _option("run", values.file_name, "a CSV file for the time that each step took")

    @property
    def swizzle_tiles(self) -> list[tuple[int, ...] | None]:
        """The rows and scale blocks that `sts` gives for A and for B, if it does."""
        sts = self.sts or (0, 0, 0, 0)
        return [tile if min(tile) > 0 else None for tile in (sts[:2], sts[2:])]


SPECS: dict[str, Spec] = {field.name: field.metadata["spec"] for field in attrs.fields(Options)}


def read_value(name: str, spec: Spec, text: str) -> Any:
    try:
        return spec.read(text.strip())
    except ValueError as expected:
        raise ArgumentError(f"{name} must be {expected}, not {text[:80]!r}") from None


def in_groups(settings: Mapping[str, Any], *groups: Group) -> Settings:
    return {name: value for name, value in settings.items() if SPECS[name].group in groups}
