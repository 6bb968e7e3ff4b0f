"""How the operands of a tile are to reach the lanes, where the user has not said."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rrfunc.errors import ScheduleError
from rrfunc.ir.schedule import Schedule
from rrfunc.schedule.costs import Tile
from rrfunc.schedule.scale_tiles import swizzle_tile
from rrfunc.schedule.sources import Source
from rrfunc.targets import Instruction, Target

_DIRECT_ALIGN_BITS = 32
"""Of a load straight into LDS. Other loads take any address."""


class LoadPaths:
    """The fields of a schedule hold for every product, so each choice must suit all the sources of that name."""

    def __init__(self, target: Target, given: Schedule, sources: Sequence[tuple[Source, Instruction]]) -> None:
        self._target, self._given = target, given
        self._scales = [(source, instruction) for source, instruction in sources if source.is_scale]
        names = dict.fromkeys(source.name for source, _ in sources)
        self._named = {name: [each for each in sources if each[0].name == name] for name in names}
        self.must_swizzle = bool(given.swizzle_scale or given.swizzle_tile_a or given.swizzle_tile_b)

    def path(self, name: str, tile: Tile) -> str:
        sources, given = [source for source, _ in self._named[name]], getattr(self._given, f"load_{name}")
        if cut := [source for source in sources if source.is_cut(tile)]:
            if "ToLDS" in str(given):
                raise ScheduleError(
                    f"load_{name}={given!r} needs a tile that is a multiple of {cut[0].operand.unit(cut[0].view)} rows "
                    f"and depth, for its blocks and layout; change the tile, or use load_{name}='BufferToVGPR'"
                )
            return given or ("GlobalToVGPR" if any(source.view.user.large for source in cut) else "BufferToVGPR")
        is_aligned = all(source.aligned_bits >= _DIRECT_ALIGN_BITS for source in sources)
        if given == "BufferToLDS" and self._target.direct_to_lds_bytes and not is_aligned:
            raise ScheduleError(
                f"load_{name}='BufferToLDS' needs a contiguous axis and rows aligned to 4 bytes; "
                f"give the Tensor an `align`, or use load_{name}='BufferToLDSViaVGPR'"
            )
        if given is not None:
            return str(given)
        if not all(source.view.fits_buffers for source in sources):
            return "GlobalToLDSViaVGPR"
        is_direct = all(self._suits_direct(source, tile) for source in sources) and self.pad(name, tile)[0] % 1024 == 0
        return "BufferToLDS" if is_direct else "BufferToLDSViaVGPR"

    def _suits_direct(self, source: Source, tile: Tile) -> bool:
        bits, target = source.view.user.bits, self._target
        is_readable = source.along_k or source.is_scale or bits in target.transposing_reads
        is_aligned = source.aligned_bits >= (_DIRECT_ALIGN_BITS if source.along_k else 128)
        is_whole = source.stored_tile(tile)[1] * bits % 32 == 0 and bits != 6
        return 16 in target.direct_to_lds_bytes and is_readable and is_aligned and is_whole

    def pad(self, name: str, tile: Tile) -> tuple[int, int]:
        given: tuple[int, int] | None = getattr(self._given, f"pad_{name}", None)
        (source, instruction), *others = self._named[name]
        if given is not None or others:
            return given or (0, 0)
        # Transposing reads of 4-bit elements all take the same half of a chunk, which no swizzle of chunks can mend.
        is_transposed = source.view.user.bits == 4 and not source.along_k and 4 in self._target.transposing_reads
        stretch = instruction.runs[0] * source.stored_tile(tile)[1] // 2
        return (stretch, 8) if is_transposed and instruction.m == 16 and stretch % 1024 == 0 else (0, 0)

    def swizzle_tiles(self, tile: Tile, waves: tuple[int, int]) -> dict[str, tuple[int, int]]:
        if not self._scales:
            raise ScheduleError("swizzle_scale needs an operand with a scale for each block")
        found: dict[str, tuple[int, int]] = {}
        for source, instruction in self._scales:
            field = f"swizzle_tile_{'ab'[source.side]}"
            asked = found.get(field) or getattr(self._given, field)
            found[field] = swizzle_tile(self._target, source, instruction, tile, waves, asked)
        return found

    def fields(self, tile: Tile, waves: tuple[int, int]) -> dict[str, Any]:
        """Unless asked, scales are swizzled if they come pre-swizzled or bypass LDS, and if the tile allows it."""
        fields: dict[str, Any] = {f"load_{name}": self.path(name, tile) for name in self._named}
        fields |= {"pad_a": self.pad("a", tile), "pad_b": self.pad("b", tile), "swizzle_scale": False}
        gains = any(each.view.user.layout or "ToLDS" not in fields[f"load_{each.name}"] for each, _ in self._scales)
        if self._given.swizzle_scale is not False and (self.must_swizzle or gains):
            with suppress(ScheduleError):  # If it was asked for, tiles that do not allow it are already refused.
                fields |= {"swizzle_scale": True, **self.swizzle_tiles(tile, waves)}
        return fields
