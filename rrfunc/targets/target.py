"""What the compiler knows of a GPU."""

from attrs import frozen

from rrfunc.numerics.dtypes import DataType
from rrfunc.targets.instructions import Instruction


@frozen(eq=False, repr=False, kw_only=True)
class Target:
    """There is one instance of each target. Subclasses name the families that visitors dispatch on."""

    name: str
    wave_size: int
    lds_bytes: int
    registers: int
    """For each lane of a SIMD, shared by the waves on it, accumulators included."""
    most_registers: int = 512
    """For each lane of one wave."""
    chiplets: int = 1
    compute_units: int
    bytes_per_cycle: int
    """Global memory's rate, for the whole device."""
    lds_banks: int
    global_align: int = 1
    """No access to global memory, however wide, needs more alignment than this."""
    direct_to_lds_bytes: tuple[int, ...] = ()
    """The sizes, for each lane, of loads that go straight into LDS."""
    transposing_reads: tuple[int, ...] = ()
    """The element widths, in bits, for which LDS has a transposing read."""
    has_lane_swaps: bool = False
    flushes_halves: bool = False
    """Whether its matrix instructions take a subnormal f16 or bf16 as 0."""
    fp8_types: tuple[DataType, ...] = ()
    """The E4M3 and E5M2 encodings that the hardware knows."""

    def instructions(self, a: DataType, b: DataType, accumulator: DataType) -> tuple[Instruction, ...]:
        """The matrix instructions for these types, the preferred one first."""
        raise NotImplementedError

    def lds_read_groups(self, access_bytes: int) -> tuple[tuple[int, ...], ...]:
        """The sets of lanes that LDS serves together; only lanes of one set can conflict."""
        width = min(self.wave_size, 32, self.lds_banks * 4 // max(access_bytes, 4))
        return tuple(tuple(range(first, first + width)) for first in range(0, self.wave_size, width))

    def __repr__(self) -> str:
        return self.name
