"""The emulator as a device."""

from collections.abc import Iterable
from typing import Any

from attrs import evolve, field, frozen

from rrfunc.emulator import DEFAULT_MAX_WORK
from rrfunc.errors import DeviceError
from rrfunc.targets import Amd, as_target

DEFAULT_TARGET = "gfx950"


def _emulated(target: Any) -> str | None:
    if target is None:
        return None
    if not isinstance(found := as_target(target), Amd):
        raise DeviceError(f"the emulator runs AMD's machine code, not {found.name}'s; use a GPU, or rr.interpret")
    return found.name


def _ids(workgroups: Iterable[int] | None) -> tuple[int, ...] | None:
    return None if workgroups is None else tuple(workgroups)


@frozen
class Emulator:
    """`device="emulator:<target>"` with the options of `rr.emulator.launch`.

    With no `target` it is the kernel's own, or gfx950 where one is still to be compiled.
    """

    target: str | None = field(default=None, converter=_emulated)
    max_work: float | None = field(default=DEFAULT_MAX_WORK, kw_only=True)
    checks: bool = field(default=True, kw_only=True)
    seed: int | None = field(default=None, kw_only=True)
    workgroups: tuple[int, ...] | None = field(default=None, converter=_ids, kw_only=True)

    @property
    def name(self) -> str:
        return f"emulator:{self.target}" if self.target else "emulator"

    def of(self, target: str) -> "Emulator":
        return evolve(self, target=target)
