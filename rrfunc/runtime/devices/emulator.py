"""The emulator as a device."""

import operator
from numbers import Integral, Real
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from rrfunc.emulator import DEFAULT_MAX_WORK
from rrfunc.errors import ArgumentError, DeviceError
from rrfunc.targets import Amd, as_target

DEFAULT_TARGET = "gfx950"


def _emulated(target: Any) -> str | None:
    if target is None:
        return None
    if not isinstance(found := as_target(target), Amd):
        raise DeviceError(f"the emulator runs AMD's machine code, not {found.name}'s; use a GPU, or rr.interpret")
    return found.name


def _ids(workgroups: Any) -> tuple[int, ...] | None:
    try:
        return None if workgroups is None else tuple(map(operator.index, workgroups))
    except TypeError:
        raise ArgumentError(
            f"workgroups must list the numbers of workgroups, as in [0, 3], not {workgroups!r}"
        ) from None


def _work(limit: Any) -> float | None:
    if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
        raise ArgumentError(f"max_work must be a number from 0 up, or None for no limit, not {limit!r}")
    return None if limit is None else float(limit)


def _switch(checks: Any) -> bool:
    if not isinstance(checks, Integral | np.bool_):
        raise ArgumentError(f"checks must be True or False, not {checks!r}")
    return bool(checks)


def _seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise ArgumentError(f"seed must be an integer from 0 up, or None, not {seed!r}")
    return None if seed is None else int(seed)


@frozen
class Emulator:
    """`device="emulator:<target>"` with the options of `rr.emulator.launch`.

    With no `target` it is the kernel's own, or gfx950 where one is still to be compiled.
    Of several launches, each has `max_work` to itself, and `workgroups` chooses among the main one's.
    """

    target: str | None = field(default=None, converter=_emulated)
    max_work: float | None = field(default=DEFAULT_MAX_WORK, converter=_work, kw_only=True)
    checks: bool = field(default=True, converter=_switch, kw_only=True)
    seed: int | None = field(default=None, converter=_seed, kw_only=True)
    workgroups: tuple[int, ...] | None = field(default=None, converter=_ids, kw_only=True)

    @property
    def name(self) -> str:
        return f"emulator:{self.target}" if self.target else "emulator"

    def of(self, target: str) -> "Emulator":
        return evolve(self, target=target)
