"""The ways to launch a listing."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TypedDict, Unpack

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.dispatch import Dispatch, bind_arguments
from rrfunc.emulator.listing import Listing, parse
from rrfunc.emulator.machine import Batch, OutOfWork
from rrfunc.emulator.memory import GlobalMemory, span_of
from rrfunc.emulator.profiling import Profile, profile_of
from rrfunc.emulator.program import load_program
from rrfunc.emulator.races import Races
from rrfunc.emulator.rehearsal import DEFAULT_MAX_WORK, WORK_PER_SECOND, Estimate, estimate_work
from rrfunc.emulator.wait_states.checking import refuse_hazards
from rrfunc.errors import ArgumentError, LimitError

Sizes = int | Sequence[int]


class Options(TypedDict, total=False):
    """See `launch`."""

    checks: bool
    seed: int | None
    workgroups: Iterable[int] | None
    max_work: float | None
    profile: bool


def launch(
    assembly: str,
    grid: Sizes,
    arguments: Sequence[object],
    dynamic_lds: int = 0,
    *,
    kernel: str | None = None,
    workgroup_size: Sizes | None = None,
    **options: Unpack[Options],
) -> Profile | None:
    """Run a kernel on `grid` workgroups. Arrays among `arguments` are pointers, and are changed in place.

    Options:
        kernel: its name, if the listing holds several.
        workgroup_size: threads in a workgroup; by default, what the listing's metadata says.
        checks: whether to look for races, missing waits or wait states, and undefined data; true by default.
        seed: shuffles the order of the workgroups.
        workgroups: the flat ids (x fastest) of the only workgroups to run.
        max_work: a launch whose `estimate` is larger is refused; None allows any.
        profile: whether to return the launch's `profile`.
    """
    return _run(_dispatch(parse(assembly, kernel), grid, arguments, dynamic_lds, workgroup_size), **options)


def launch_raw(
    assembly: str,
    grid: Sizes,
    kernarg: bytes,
    allocations: Iterable[tuple[int, Array]],
    dynamic_lds: int = 0,
    *,
    kernel: str | None = None,
    workgroup_size: Sizes | None = None,
    **options: Unpack[Options],
) -> Profile | None:
    """Like `launch`, as a driver sees it: the arguments' bytes, and each array with its device address."""
    spans = [span_of(f"the allocation at {address:#x}", address, array) for address, array in allocations]
    program = load_program(parse(assembly, kernel))
    return _run(Dispatch(program, grid, bytes(kernarg), spans, dynamic_lds, workgroup_size), **options)


def estimate(
    assembly: str,
    grid: Sizes,
    arguments: Sequence[object],
    dynamic_lds: int = 0,
    *,
    kernel: str | None = None,
    workgroup_size: Sizes | None = None,
) -> Estimate:
    """What it would cost to emulate this launch. It takes milliseconds and changes no argument."""
    dispatch = _dispatch(parse(assembly, kernel), grid, arguments, dynamic_lds, workgroup_size)
    return estimate_work(dispatch, range(dispatch.workgroups))


def profile(
    assembly: str,
    grid: Sizes,
    arguments: Sequence[object],
    dynamic_lds: int = 0,
    *,
    kernel: str | None = None,
    workgroup_size: Sizes | None = None,
) -> Profile:
    """Counts and modelled cycles for a launch of any size, without running it or changing an argument.

    Arrays are read only where they steer the kernel, so those of `np.empty` will do and cost no memory.
    """
    return profile_of(_dispatch(parse(assembly, kernel), grid, arguments, dynamic_lds, workgroup_size))


def _dispatch(
    listing: Listing, grid: Sizes, arguments: Sequence[object], dynamic_lds: int, workgroup_size: Sizes | None
) -> Dispatch:
    return Dispatch(load_program(listing), grid, *bind_arguments(listing, arguments), dynamic_lds, workgroup_size)


def _run(
    dispatch: Dispatch,
    *,
    checks: bool = True,
    seed: int | None = None,
    workgroups: Iterable[int] | None = None,
    max_work: float | None = DEFAULT_MAX_WORK,
    profile: bool = False,
) -> Profile | None:
    chosen = _chosen_workgroups(dispatch, workgroups)
    if max_work is not None and (cost := estimate_work(dispatch, chosen)).work > max_work:
        raise LimitError(
            f"emulating {len(chosen)} workgroups is an estimated {cost.work:.3g} units of work, about"
            f" {cost.seconds:,.0f} s, and the limit is {max_work:.3g}, about {max_work / WORK_PER_SECOND:,.0f} s;"
            " pass max_work=None to allow it, or workgroups=[...] to run a sample"
        )
    if checks:
        refuse_hazards(dispatch.program.listing)
    report = profile_of(dispatch) if profile else None
    size = dispatch.batch_size
    if seed is not None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ArgumentError(f"seed must be an integer that is not negative, not {seed!r}")
        # Workgroups of one batch run in step, so their order shows only across batches.
        chosen, size = np.random.default_rng(seed).permutation(chosen).tolist(), min(size, -(-len(chosen) // 3) or 1)
    races = Races(dispatch, chosen) if checks and len(chosen) > 1 else None
    memory, allowed = GlobalMemory(dispatch.spans, races=races), math.inf if max_work is None else 4 * max_work
    for start in range(0, len(chosen), size):
        batch = Batch(dispatch, chosen[start : start + size], memory, checks, allowed)
        if races:
            races.start_batch(start, len(batch.workgroups))
        try:
            batch.run()
        except OutOfWork as stop:
            reason = "it has used four times max_work; pass max_work=None if it does end"
            raise batch.no_progress(stop.waves, reason) from None
        allowed -= batch.work
    return report


def _chosen_workgroups(dispatch: Dispatch, workgroups: Iterable[int] | None) -> Sequence[int]:
    if workgroups is None:
        return range(dispatch.workgroups)
    try:
        chosen = list(dict.fromkeys(map(operator.index, workgroups)))
    except TypeError:
        raise ArgumentError(f"workgroups must be a list of flat workgroup ids, not {workgroups!r}") from None
    if outside := [workgroup for workgroup in chosen if not 0 <= workgroup < dispatch.workgroups]:
        raise ArgumentError(f"workgroup {outside[0]} is not among the grid's {dispatch.workgroups}")
    return chosen
