"""The emulator's own description of each GPU. It shares nothing with the compiler's, on purpose."""

from attrs import frozen

from rrfunc.errors import EmulatorError
from rrfunc.numerics import dtypes
from rrfunc.numerics.dtypes import DataType

DEVICE_SCOPES = ("SCOPE_DEV", "SCOPE_SYS")
"""The scopes of gfx12 that take in every workgroup."""


@frozen(eq=False)
class Gpu:
    name: str
    lanes: int
    lds_bytes: int
    fp8: DataType | None
    bf8: DataType | None
    compute_units: int
    clock_hz: float
    memory_bytes_per_second: float
    registers_per_lane: int = 512
    waves_per_simd: int = 8

    @property
    def is_rdna(self) -> bool:
        return self.lanes == 32

    @property
    def has_several_l2s(self) -> bool:
        """Then a plain store reaches other workgroups only once it is written back."""
        return self.name in ("gfx942", "gfx950")

    @property
    def invalidate(self) -> str:
        """The instruction after which loads see what other workgroups have released."""
        if self.is_rdna:
            return "global_inv scope:SCOPE_DEV"
        return "buffer_inv sc1" if self.has_several_l2s else "buffer_wbinvl1_vol"


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("gfx90a", 64, 65536, None, None, 110, 1.7e9, 1.6e12),
        Gpu("gfx942", 64, 65536, dtypes.fp8_fnuz, dtypes.bf8_fnuz, 304, 2.1e9, 5.2e12),
        Gpu("gfx950", 64, 163840, dtypes.fp8, dtypes.bf8, 256, 2.4e9, 8e12),
        # The unit that holds a workgroup on RDNA is a pair of compute units, with four SIMDs.
        Gpu("gfx1201", 32, 65536, dtypes.fp8, dtypes.bf8, 32, 2.97e9, 0.64e12, 1536, 16),
    )
}


def gpu_named(name: str) -> Gpu:
    if name not in GPUS:
        raise EmulatorError(f"the emulator does not run {name}; it runs {', '.join(GPUS)}")
    return GPUS[name]
