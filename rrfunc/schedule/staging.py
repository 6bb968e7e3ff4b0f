"""How a workgroup copies a tile into LDS, and how much room the tile takes there."""

from math import gcd
from typing import Literal as OneOf

from attrs import frozen

from rrfunc.errors import ScheduleError, UnsupportedError
from rrfunc.ir.layouts import LDSLayout
from rrfunc.ir.tiles import Path
from rrfunc.schedule.tiling import WIDE_BITS, wide_elements
from rrfunc.targets import Instruction, Mma, Target

WIDEST_SPAN, CHUNK_BYTES = 128, 16


@frozen
class Staging:
    """A lane copies `turns` blocks of the tile, each `depth` lines of `vector` neighbours in global memory."""

    vector: int
    depth: int
    turns: int
    layout: LDSLayout
    size: int
    """The bytes of one buffer."""

    @property
    def slots(self) -> int:
        return self.turns * self.depth * self.vector


def staging_of(load_path: str, instruction: Instruction) -> OneOf["none", "registers", "direct", "tma"]:
    """The kind of copy that one of a schedule's load paths means."""
    if "ToLDS" not in load_path:
        return "none"
    return "tma" if isinstance(instruction, Mma) else "direct" if load_path == "BufferToLDS" else "registers"


def swizzled_lines(shape: tuple[int, int], along: int, bits: int, unit: int = 0) -> LDSLayout:
    """The layout that TMA and `wgmma` know, in the widest slabs that cut no `unit` bytes of a line."""
    span = gcd(WIDEST_SPAN, shape[along] * bits // 8, unit)
    chunks = span // CHUNK_BYTES
    masks = (0,) * ((WIDEST_SPAN // span).bit_length() - 1) + tuple(n for n in (1, 2, 4) if n < chunks)
    return LDSLayout(shape, along, 8 * CHUNK_BYTES // bits, 8 * CHUNK_BYTES, chunks, masks)


def plan_staging(
    target: Target, path: Path, box: tuple[int, int], bits: int, lanes: int, name: str = "a or _b"
) -> Staging:
    """For a copy by the lanes. `name` is the tensor's in the schedule, for a refusal."""
    lines, width, direct = box[1 - path.along], box[path.along], path.staging == "direct"
    is_across = path.read_along not in (None, path.along)
    reads_transposed = is_across and bits in target.transposing_reads
    transposes = is_across and not (direct or reads_transposed)
    widest, whole_bytes = 16 if bits == 6 and not path.along else wide_elements(bits), 8 // gcd(bits, 8)
    vector, depth = gcd(width, widest), 1
    if direct:
        vectors = [8 * size // bits for size in target.direct_to_lds_bytes if bits != 6]
        vectors = [each for each in vectors if each and width % each == 0]
        if not vectors:
            raise UnsupportedError(
                f"{target} cannot load lines of {width} {bits}-bit elements straight into LDS; "
                f"use load_{name}='BufferToLDSViaVGPR'"
            )
        vector = min(vectors, key=lambda each: (-(-lines * width // (each * lanes)), each))
    elif transposes:
        share = max(lines * width // lanes, 1)
        while bits != 6 and vector > whole_bytes and vector * bits > 32 and share // vector * bits < 64:
            vector //= 2
        depth = max(gcd(lines, widest, 1 << max(share // vector, 1).bit_length() - 1), whole_bytes)
    else:
        while vector > 1 and vector * bits > 32 and bits != 6 and lines * width < vector * lanes:
            vector //= 2
    turns = -(-lines * width // (vector * depth * lanes))
    # A transposing read of 6-bit elements takes 12 bytes from a 16-byte boundary.
    spread = bits == 6 and reads_transposed
    chunk = gcd(lines if transposes else width, 16 if spread else wide_elements(bits))
    chunk_bits = WIDE_BITS if spread else chunk * bits
    size = (turns * vector * lanes if direct else lines * width) // chunk * chunk_bits // 8
    every, extra = path.padding if all(path.padding) else (0, 0)
    unit = max(vector * bits * target.wave_size if direct else chunk_bits, 8) // 8
    grain = 16 if spread else 8 if reads_transposed or bits == 64 else 4
    if every % unit or every * 8 % chunk_bits or extra % grain:
        raise ScheduleError(
            f"pad_{name} must leave a multiple of {grain} bytes after a multiple of {unit}, not {path.padding}"
        )
    size += (size - 1) // every * extra if every else 0
    layout = LDSLayout(box, path.along ^ transposes, chunk, chunk_bits, padding=(every, extra))
    return Staging(vector, depth, turns, layout, -(-size // 16) * 16)
