"""No option is ignored in silence: these are the sentences that say which change nothing, and why."""

from collections.abc import Iterator

from rrfunc.rocroller.options import SPECS, Options
from rrfunc.rocroller.problem import stored_scale

_MEANINGLESS = {
    "LLVM and the interleave pass order the instructions": ("scheduler", "schedulerCost"),
    "the interleave pass decides how early LDS is read": ("prefetchLDSFactor",),
    "a wave's tile is always fully unrolled": ("unroll_x", "unroll_y"),
    "neighbouring lanes always take neighbouring addresses": ("matchMemoryAccess",),
}
_OFF = (None, False, "None", "BufferToVGPR", (), (0, 0, 0, 0))
_OF_SCALES = ("swizzleScale", "prefetchScale", "pretileScale", "scaleSkipPermlane", "scaleBlockSize", "sts")
_OF_TIMING = ("num_warmup", "num_outer", "num_inner", "rotating_buff_size")


def notes(options: Options) -> Iterator[str]:
    for reason, names in _MEANINGLESS.items():
        yield from _note([name for name in names if getattr(options, name) is not None], reason)
    for reason, names in _switched_off(options):
        # An option that is itself off has just the effect that was asked for.
        yield from _note([name for name in names if getattr(options, name) not in (*_OFF, SPECS[name].default)], reason)
    for side in "AB":
        value = getattr(options, f"scaleValue_{side}")
        if getattr(options, f"scale_{side}") == "SingleScale" and (stored := stored_scale(value, side)) != value:
            yield f"scaleValue_{side} is taken as {stored}, since E8M0 holds only powers of two"
    if ":" in (options.arch or ""):
        yield "the xnack and sramecc modes have no effect: the code object loads under any of them"


def timing_notes(options: Options) -> Iterator[str]:
    """For a run in which nothing is timed."""
    return _note([name for name in _OF_TIMING if getattr(options, name) is not None], "only a GPU's benchmark is timed")


def _note(names: list[str], reason: str) -> Iterator[str]:
    if names:
        yield f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect: {reason}"


def _switched_off(options: Options) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each feature that is off, with the options that depend on it."""
    if "Separate" not in (options.scale_A, options.scale_B):
        yield "no operand has Separate scales", _OF_SCALES
    elif options.swizzleScale is False and options.scaleSkipPermlane == "None" and not options.pretileScale:
        yield "swizzleScale is off", ("sts",)
    for side in "AB":
        mode = getattr(options, f"scale_{side}")
        unused = [f"loadScale_{side}", f"scalePreTile{side}"] * (mode != "Separate")
        unused += [f"scaleValue_{side}"] * (mode != "SingleScale") + [f"scaleType_{side}"] * (mode == "None")
        yield f"scale_{side} is {mode}", tuple(unused)
    if options.scaleSkipPermlane == "None":
        yield "scaleSkipPermlane is None", ("scaleShuffleTileA", "scaleShuffleTileB")
    if options.prefetch is False:
        yield "prefetch is off", ("prefetchInFlight", "prefetchScale")
    if options.streamK in _OFF and str(options.arch).startswith("gfx"):
        yield "streamK is off", ("numWGs",)
    if options.workgroupMappingDim == -1:
        yield "workgroupMappingDim is -1", ("workgroupMappingValue",)
    if options.workgroupRemapXCC is False:
        yield "workgroupRemapXCC is off", ("workgroupRemapXCCValue",)
