"""Runs amdgcn assembly, finds faults in it and counts its cycles. NumPy is loaded on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rrfunc.emulator.launching import estimate, launch, launch_raw, profile
    from rrfunc.emulator.profiling import BankConflict, LoopTiming, Profile
    from rrfunc.emulator.rehearsal import DEFAULT_MAX_WORK, WORK_PER_SECOND, Estimate
    from rrfunc.emulator.static import Mix, Resources, main_loop, resources, whole_kernel
    from rrfunc.emulator.wait_states.checking import hazards
    from rrfunc.emulator.wait_states.rules import Hazard

__all__ = [
    "DEFAULT_MAX_WORK",
    "WORK_PER_SECOND",
    "BankConflict",
    "Estimate",
    "Hazard",
    "LoopTiming",
    "Mix",
    "Profile",
    "Resources",
    "estimate",
    "hazards",
    "launch",
    "launch_raw",
    "main_loop",
    "profile",
    "resources",
    "whole_kernel",
]
_MODULES = ("static", "wait_states.checking", "rehearsal", "profiling", "launching")


def __getattr__(name: str) -> object:
    """Look in the lightest module first."""
    for module in _MODULES if name in __all__ else ():
        if name in (names := vars(import_module(f"{__name__}.{module}"))):
            return names[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
