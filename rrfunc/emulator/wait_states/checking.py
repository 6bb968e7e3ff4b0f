"""Which rules hold on which target."""

from functools import lru_cache

from rrfunc.emulator.listing import Listing, kernel_names, parse
from rrfunc.emulator.wait_states import cdna, far_jumps, gfx12, mfma
from rrfunc.emulator.wait_states.code import Code
from rrfunc.emulator.wait_states.rules import Check, Hazard
from rrfunc.errors import EmulatorError

_SHOWN = 3
CHECKS: dict[str, tuple[Check, ...]] = {
    "gfx90a": (*cdna.GFX90A, *mfma.rules("gfx90a")),
    "gfx942": (*cdna.GFX942, *mfma.rules("gfx942")),
    "gfx950": (*cdna.GFX950, *mfma.rules("gfx950")),
    "gfx1201": gfx12.GFX1201,
    "gfx1250": (*gfx12.GFX1250, far_jumps.broken_jumps),
}


def hazards(assembly: str, kernel: str | None = None) -> tuple[Hazard, ...]:
    """Each instruction that lacks a wait state or a workaround on some path, in the listing's order. Nothing runs.

    With no `kernel`, all of them are checked.
    """
    names = kernel_names(assembly) if kernel is None else [kernel]
    return tuple(sorted(hazard for name in names for hazard in _hazards_of(parse(assembly, name))))


def refuse_hazards(listing: Listing) -> None:
    if found := _hazards_of(listing):
        more = [f"and {len(found) - _SHOWN} more, which rr.emulator.hazards lists"] * (len(found) > _SHOWN)
        raise EmulatorError("\n".join([*map(str, found[:_SHOWN]), *more]))


@lru_cache(maxsize=16)
def _hazards_of(listing: Listing) -> tuple[Hazard, ...]:
    if listing.architecture not in CHECKS:
        raise EmulatorError(f"the emulator knows the hazards of {', '.join(CHECKS)}, not of {listing.architecture}")
    code = Code(listing)
    checks: tuple[Check, ...] = (*CHECKS[listing.architecture], far_jumps.LOST_CONDITION)
    found = sorted(hazard for check in checks for hazard in check(code))
    return tuple({(hazard.line, hazard.rule): hazard for hazard in found}.values())
