"""How a workgroup copies a tile into LDS, and how much room the tile takes there."""

from math import gcd

from attrs import frozen

from rrfunc.errors import ScheduleError, UnsupportedError
from rrfunc.schedule.tiling import WIDE_BITS, wide_elements
from rrfunc.targets import Target


@frozen
class Staging:
    """The tile has `lines` lines of `width` neighbours in global memory. A lane copies `turns` blocks of it.

    A block is `depth` lines of `vector` elements. If `turned`, LDS holds the transpose.
    In LDS a line is cut into chunks, which are what a swizzle moves and what padding falls between.
    """

    lines: int
    width: int
    vector: int
    depth: int
    turns: int
    turned: bool
    direct: bool
    chunk: int
    chunk_bits: int
    padding: tuple[int, int]
    size: int
    """The bytes of one buffer."""

    @property
    def blocks(self) -> int:
        return self.lines * self.width // (self.vector * self.depth)

    @property
    def slots(self) -> int:
        return self.turns * self.depth * self.vector


def plan_staging(
    target: Target,
    name: str,
    path: str,
    shape: tuple[int, int],
    bits: int,
    along_k: bool,
    lanes: int,
    padding: tuple[int, int],
) -> Staging:
    """`shape` is (lines, width), and `along_k` says whether a line runs along K."""
    lines, width = shape
    direct, is_data = path == "BufferToLDS", not name.startswith("scale")
    reads_transposed = is_data and not along_k and bits in target.transposing_reads
    turned = is_data and not (along_k or direct or reads_transposed)
    widest, whole_bytes = 16 if bits == 6 and not along_k else wide_elements(bits), 8 // gcd(bits, 8)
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
    elif turned:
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
    chunk = gcd(lines if turned else width, 16 if spread else wide_elements(bits))
    chunk_bits = WIDE_BITS if spread else chunk * bits
    size = (turns * vector * lanes if direct else lines * width) // chunk * chunk_bits // 8
    every, extra = padding if all(padding) else (0, 0)
    unit = max(vector * bits * target.wave_size if direct else chunk_bits, 8) // 8
    grain = 16 if spread else 8 if reads_transposed or bits == 64 else 4
    if every % unit or every * 8 % chunk_bits or extra % grain:
        raise ScheduleError(
            f"pad_{name} must leave a multiple of {grain} bytes after a multiple of {unit}, not {padding}"
        )
    size += (size - 1) // every * extra if every else 0
    return Staging(
        lines, width, vector, depth, turns, turned, direct, chunk, chunk_bits, (every, extra), -(-size // 16) * 16
    )
