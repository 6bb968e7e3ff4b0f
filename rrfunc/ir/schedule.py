"""How a kernel is to do its work."""

import operator
from collections.abc import Callable
from typing import Any

import attrs
from attrs import field, frozen

from rrfunc.errors import ScheduleError

LOAD_PATHS = ("BufferToVGPR", "BufferToLDSViaVGPR", "BufferToLDS", "GlobalToVGPR", "GlobalToLDSViaVGPR")
STORE_PATHS = (
    "VGPRToGlobalMemoryWithBuffer",
    "VGPRToGlobalMemoryWithGlobal",
    "VGPRToGlobalMemoryViaLDSWithBuffer",
    "VGPRToGlobalMemoryViaLDSWithGlobal",
)
LONGEST_SIDE = 2048
STREAM_K_MODES = ("standard", "two_tile", "two_tile_dp_first")


def _option(convert: Callable[[Any], Any], expected: str) -> Any:
    """A field that is None, or else what `convert` makes of the value; it refuses one by raising."""

    def checked(value: Any, attribute: "attrs.Attribute[Any]") -> Any:
        try:
            return None if value is None else convert(value)
        except (TypeError, ValueError):
            raise ScheduleError(f"{attribute.name} must be {expected}, not {value!r}") from None

    return field(default=None, converter=attrs.Converter(checked, takes_field=True))


def _within(value: Any, low: int, high: int) -> int:
    if not low <= operator.index(value) <= high:
        raise ValueError
    return int(value)


def _integer(low: int, high: int) -> Any:
    return _option(lambda value: _within(value, low, high), f"an integer from {low} to {high}")


def _integers(count: int, low: int, high: int) -> Any:
    def convert(values: Any) -> tuple[int, ...]:
        return tuple(_within(value, low, high) for value, _ in zip(values, range(count), strict=True))

    return _option(convert, f"{count} integers from {low} to {high}")


def _one_of(*choices: object) -> Any:
    return _option(lambda value: choices[choices.index(value)], f"one of {', '.join(map(repr, choices))}")


@frozen(repr=False)
class Schedule:
    """The compiler chooses each field left as None. What is given is honoured, or refused with the reason."""

    tile: tuple[int, int, int] | None = _integers(3, 1, LONGEST_SIDE)
    """The workgroup's tile: M, N and the depth of one iteration of the K loop."""
    waves: tuple[int, int] | None = _integers(2, 1, 32)
    """Waves along M and N."""
    instruction: tuple[int, int, int] | None = _integers(3, 1, 256)
    stages: int | None = _integer(1, 8)
    """LDS buffers for each operand."""
    prefetch: bool | None = _one_of(False, True)
    """Whether each iteration loads for later ones."""
    prefetch_scale: bool | None = _one_of(False, True)
    """Whether that includes the scales that skip LDS."""
    interleave: bool | None = _one_of(False, True)
    """Whether memory operations are spread among the multiplies."""
    unroll: int | None = _integer(1, 32)
    """Copies of the K loop's body: a multiple of `stages`, or 1."""
    fuse_loops: bool | None = _one_of(False, True)
    """Whether products that have an operand in common share one loop, and so load it once."""
    load_a: str | None = _one_of(*LOAD_PATHS)
    load_b: str | None = _one_of(*LOAD_PATHS)
    load_scale_a: str | None = _one_of(*LOAD_PATHS)
    load_scale_b: str | None = _one_of(*LOAD_PATHS)
    store: str | None = _one_of(*STORE_PATHS)
    pad_a: tuple[int, int] | None = _integers(2, 0, 1 << 16)
    """(c, p) leaves p bytes of LDS unused after every c."""
    pad_b: tuple[int, int] | None = _integers(2, 0, 1 << 16)
    bank_swizzle: bool | None = _one_of(False, True)
    """Whether the columns of each tile in LDS are permuted to avoid bank conflicts."""
    swizzle_scale: bool | None = _one_of(False, True)
    """Whether scales are loaded as whole dwords."""
    swizzle_tile_a: tuple[int, int] | None = _integers(2, 1, 256)
    """Rows and scale blocks that one such load covers."""
    swizzle_tile_b: tuple[int, int] | None = _integers(2, 1, 256)
    workgroup_mapping: tuple[int, int] | None = _integers(2, 0, 1 << 16)
    """(axis, g) visits tiles in bands g tiles wide along M (0) or N (1). A width of 0 is the plain order."""
    xcc_remap: int | None = _integer(1, 64)
    """The number of chiplets that take workgroups in turn; each is given neighbouring tiles. 1 is off."""
    stream_k: str | None = _one_of(*STREAM_K_MODES)
    workgroups: int | None = _integer(1, 1 << 15)
    """How many workgroups share the work under Stream-K, and always on the tensor cores of sm_90a."""
    cluster: tuple[int, int] | None = _integers(2, 1, 2)
    """Workgroups along M and N that load the operand they have in common once, on the tensor cores of sm_90a."""
    split_k: int | None = _integer(1, 1024)
    """Workgroups that share each tile's K loop there. A second launch adds their sums."""
    vector: int | None = _integer(1, 64)
    """Neighbouring elements for each lane, in element-wise kernels."""
    problem: tuple[int, int, int] | None = _integers(3, 0, 1 << 62)
    """The M, N and K to choose the other fields for. The kernel still takes any size."""
    batch: int | None = _integer(0, 1 << 62)
    """How many such products to choose for."""

    def __repr__(self) -> str:
        given = attrs.asdict(self, recurse=False, filter=lambda _, value: value is not None)
        return f"Schedule({', '.join(f'{name}={value!r}' for name, value in given.items())})"
