"""AMD's CDNA and gfx12 GPUs."""

from collections.abc import Iterator

from rrfunc.numerics.dtypes import (
    DataType,
    bf6,
    bf8,
    bf8_fnuz,
    bf16,
    f16,
    f32,
    f64,
    fp4,
    fp6,
    fp8,
    fp8_fnuz,
    i8,
    i32,
)
from rrfunc.targets.instructions import Instruction
from rrfunc.targets.target import Target

SCALED_FORMATS = (fp8, bf8, fp6, bf6, fp4)
"""The operand types of the block-scaled instructions, in the order of their format codes."""


class Amd(Target):
    def _fp8_suffix(self, a: DataType, b: DataType) -> str | None:
        if a in self.fp8_types and b in self.fp8_types:
            return f"{a.name[:3]}.{b.name[:3]}"
        return None


def _scaled_runs(a: DataType, b: DataType) -> tuple[int, int]:
    return 16 if a.bits == 8 else 32, 16 if b.bits == 8 else 32


class Cdna(Amd):
    """Waves of 64 lanes, with MFMA."""

    def instructions(self, a: DataType, b: DataType, accumulator: DataType) -> tuple[Instruction, ...]:
        if accumulator is not {f64: f64, i8: i32}.get(a, f32):
            return ()
        found = []
        for depth, suffix, cycles in self._forms(a, b):
            scaled = suffix == ".f8f6f4"
            for m in (16,) if a is f64 else (16, 32):
                k = depth * 16 // m
                name = f"mfma.{'scale.' * scaled}{accumulator}.{m}x{m}x{k}{suffix}"
                runs = _scaled_runs(a, b) if scaled else (depth // 4, depth // 4)
                result_run = 1 if a is f64 else 4
                found.append(
                    Instruction(name, m, m, k, a, b, accumulator, 64, runs, result_run, cycles * m // 16, int(scaled))
                )
        return tuple(found)

    def _forms(self, a: DataType, b: DataType) -> Iterator[tuple[int, str, int]]:
        """The depth, name suffix and cycles of each 16x16 form. Its 32x32 twin is half as deep."""
        oldest, newest = self.name == "gfx90a", self.name == "gfx950"
        if newest and a in SCALED_FORMATS and b in SCALED_FORMATS:
            yield 128, ".f8f6f4", 32 if 8 in (a.bits, b.bits) else 16
        if suffix := self._fp8_suffix(a, b):
            yield 32, f".{suffix}", 16
        if a is not b:
            return
        if a in (f32, f64):
            yield 4, a.name, 32
        if a in (f16, bf16):
            if newest:
                yield 32, f".{a}", 16
            yield 16, "f16" if a is f16 else "bf16.1k", 32 if oldest else 16
            if oldest and a is bf16:
                yield 8, "bf16", 32
        if a is i8:
            if newest:
                yield 64, ".i8", 16
            yield (16, "i8", 32) if oldest else (32, ".i8", 16)

    def lds_read_groups(self, access_bytes: int) -> tuple[tuple[int, ...], ...]:
        if access_bytes < 16:
            return super().lds_read_groups(access_bytes)
        quads = ((0, 3, 5, 6), (1, 2, 4, 7)) if self.lds_banks == 64 else ((0, 5), (1, 4), (2, 7), (3, 6))
        return tuple(
            tuple(half + 4 * quad + lane for quad in group for lane in range(4)) for half in (0, 32) for group in quads
        )


class Gfx12(Amd):
    """Waves of 32 lanes, with WMMA."""

    def instructions(self, a: DataType, b: DataType, accumulator: DataType) -> tuple[Instruction, ...]:
        narrow_sum = a is b is accumulator and a.bits == 16 and self.name == "gfx1201"
        if accumulator is not (i32 if a is i8 else f32) and not narrow_sum:
            return ()
        found = []
        for k, suffix, runs, cycles in self._forms(a, b):
            scaled = suffix == "f8f6f4"
            name = f"wmma.{'scale.' * scaled}{accumulator}.16x16x{k}.{suffix}"
            found.append(Instruction(name, 16, 16, k, a, b, accumulator, 32, runs, 8, cycles, 4 * scaled))
        return tuple(found)

    def _forms(self, a: DataType, b: DataType) -> Iterator[tuple[int, str, tuple[int, int], int]]:
        """The depth, name suffix, runs and cycles of each form. gfx1250's cycles only rank its forms."""
        byte_suffix = "iu8" if a is b is i8 else self._fp8_suffix(a, b)
        halves = a is b and a in (f16, bf16)
        if self.name == "gfx1201":
            if halves:
                yield 16, a.name, (4, 4), 16
            if byte_suffix:
                yield 16, byte_suffix, (8, 8), 8
            return
        if a in SCALED_FORMATS and b in SCALED_FORMATS:
            yield 128, "f8f6f4", _scaled_runs(a, b), 16
        if byte_suffix:
            yield 64, byte_suffix, (16, 16), 16
        if halves:
            yield 32, a.name, (8, 8), 16
        if a is b is f32:
            yield 4, "f32", (2, 2), 16


# fmt: off
AMD_TARGETS = (
    Cdna(name="gfx90a", wave_size=64, lds_bytes=65536, registers=512, compute_units=104, bytes_per_cycle=960,
         lds_banks=32, direct_to_lds_bytes=(4,), flushes_halves=True),
    Cdna(name="gfx942", wave_size=64, lds_bytes=65536, registers=512, compute_units=304, bytes_per_cycle=2480,
         chiplets=8, lds_banks=32, direct_to_lds_bytes=(4,), fp8_types=(fp8_fnuz, bf8_fnuz)),
    Cdna(name="gfx950", wave_size=64, lds_bytes=163840, registers=512, compute_units=256, bytes_per_cycle=3330,
         chiplets=8, lds_banks=64, direct_to_lds_bytes=(16, 4), transposing_reads=(16, 8, 6, 4),
         has_lane_swaps=True, fp8_types=(fp8, bf8)),
    Gfx12(name="gfx1201", wave_size=32, lds_bytes=65536, registers=1536, compute_units=32, bytes_per_cycle=220,
          most_registers=256, lds_banks=32, fp8_types=(fp8, bf8)),
    Gfx12(name="gfx1250", wave_size=32, lds_bytes=327680, registers=1024, compute_units=256, bytes_per_cycle=3330,
          lds_banks=64, fp8_types=(fp8, bf8)),
)
# fmt: on
