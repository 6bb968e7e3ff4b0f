"""The search: the compiler's own shortlist, in turn with small changes to the best schedule so far."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from attrs import asdict, evolve, frozen
from tqdm import tqdm

from rrfunc.analysis.products import instructions_for, products
from rrfunc.errors import ArgumentError, Error, ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import STORE_PATHS, Schedule
from rrfunc.passes.tensor.complete_schedule import candidates
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.tuned.accuracy import arithmetic_of
from rrfunc.tuning import trials
from rrfunc.tuning.trials import Workload
from rrfunc.tuning.workers import is_bar_hidden, run_each

_TIMING_ROUNDS = 3


class Trial(NamedTuple):
    """`cost` is measured seconds on a GPU and modelled cycles otherwise, or infinite if there is an `error`."""

    schedule: Schedule
    cost: float
    error: str | None = None


@frozen
class Tuning:
    """`trials` are best first. `default` is that of the schedule that the compiler would have chosen."""

    kernel: Kernel
    trials: tuple[Trial, ...]
    default: Trial
    is_measured: bool
    saved_to: Path | None = None
    why_not_saved: str | None = None

    @property
    def schedule(self) -> Schedule:
        return self.trials[0].schedule

    def describe(self, trial: Trial) -> str:
        cost = f"{trial.cost * 1e6:,.1f} us measured" if self.is_measured else f"{trial.cost:,.0f} modelled cycles"
        return trial.error or cost

    def changes(self, trial: Trial) -> str:
        """How its schedule differs from the default."""
        fields, usual = (asdict(each.schedule, recurse=False) for each in (trial, self.default))
        return ", ".join(f"{name}={value!r}" for name, value in fields.items() if value != usual[name]) or "the default"

    def __str__(self) -> str:
        failed = sum(each.error is not None for each in self.trials)
        default = f"; the default has {self.describe(self.default)}" if not self.default.error else ""
        return f"best of {len(self.trials)} candidates ({failed} failed): {self.describe(self.trials[0])}{default}"


class OnGpu(NamedTuple):
    """The call to time."""

    gpu: Driver
    arguments: tuple[Any, ...]


class Interrupted(KeyboardInterrupt):
    """`tuning` is what the search had found."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(str(tuning))
        self.tuning = tuning


class Judge(NamedTuple):
    """Where candidates are built, and how they are ranked."""

    on_gpu: OnGpu | None
    executor: Any
    workers: int | None

    def trials(
        self, workload: Workload, schedules: Iterable[Schedule], seconds_left: Callable[[], float | None] = lambda: None
    ) -> Generator[Trial, None, None]:
        work: Any = partial(trials.build if self.on_gpu else trials.model, workload)
        with closing(run_each(work, schedules, self.executor, self.workers, seconds_left)) as outcomes:
            for schedule, outcome in outcomes:
                yield _trial(workload, schedule, outcome, self.on_gpu)


def search(
    workload: Workload,
    judge: Judge,
    seconds: float,
    max_candidates: int | None,
    progress: bool | None = None,
    earlier_best: Schedule | None = None,
) -> Tuning:
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise ArgumentError(f"seconds must be a finite number from 0 up, not {seconds!r}")
    if max_candidates is not None and not (isinstance(max_candidates, Integral) and max_candidates >= 1):
        raise ArgumentError(f"max_candidates must be a positive integer or None, not {max_candidates!r}")
    start, graph, seconds = time.monotonic(), workload.graph(), float(min(seconds, threading.TIMEOUT_MAX / 2))
    # Left to itself each launch chooses its own, which no one complete schedule can say.
    default = graph.schedule if len(graph.launches) > 1 else next(candidates(graph))
    done, is_measured = list[Trial](), judge.on_gpu is not None

    def proposed() -> Iterator[Schedule]:
        for count, schedule in enumerate(_proposals(graph, default, earlier_best, done, is_measured)):
            if count and (count == max_candidates or time.monotonic() >= start + seconds):
                return
            yield schedule

    def seconds_left() -> float | None:
        """The search waits for the default in any case, so that it never ends with something slower."""
        has_default = any(each.schedule == default for each in done)
        return max(start + seconds - time.monotonic(), 0) if has_default and not min(done, key=_cost).error else None

    layout = "tuning: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"
    try:
        with (
            tqdm(total=max(seconds, 1), bar_format=layout, disable=is_bar_hidden(progress)) as bar,
            closing(judge.trials(workload, proposed(), seconds_left)) as finishing,
        ):
            for trial in finishing:
                done.append(trial)
                bar.set_postfix_str(f"{len(done)} candidates", refresh=False)
                bar.update(min(time.monotonic() - start, seconds) - bar.n)
    except KeyboardInterrupt:
        if all(each.error for each in done):
            raise
        raise Interrupted(_ranked(workload, done, default, is_measured)) from None
    return _ranked(workload, done, default, is_measured)


def _ranked(workload: Workload, done: list[Trial], default: Schedule, is_measured: bool) -> Tuning:
    ranked = tuple(sorted(done, key=lambda each: (each.cost, each.schedule != default, repr(each.schedule))))
    if ranked[0].error:
        raise ScheduleError(f"none of the {len(ranked)} candidates worked; the first: {ranked[0].error}")
    unfinished = Trial(default, math.inf, "the search was interrupted before it finished")
    first = next((each for each in ranked if each.schedule == default), unfinished)
    return Tuning(workload.variant.compile(ranked[0].schedule), ranked, first, is_measured)


def _cost(trial: Trial) -> float:
    return trial.cost


def _trial(workload: Workload, schedule: Schedule, outcome: Any, on_gpu: OnGpu | None) -> Trial:
    """The GPU is timed from here, one candidate at a time, so that none disturbs another."""
    try:
        if isinstance(outcome, Error):
            raise outcome
        if on_gpu is None:
            return Trial(schedule, outcome)
        trials.check(workload, workload.compile(schedule) if workload.variant.flat_rank else outcome, on_gpu.gpu)
        return Trial(schedule, min(outcome.time(*on_gpu.arguments, device=on_gpu.gpu) for _ in range(_TIMING_ROUNDS)))
    except Exception as fault:  # Whatever one candidate meets, the others still count.
        return Trial(schedule, math.inf, str(fault) if isinstance(fault, Error) else f"it failed: {fault!r}")


def _proposals(
    graph: KernelGraph, default: Schedule, earlier_best: Schedule | None, done: list[Trial], is_measured: bool
) -> Iterator[Schedule]:
    """Only those that compute as the default does. `done` grows between one proposal and the next."""
    seen, arithmetic = dict.fromkeys(filter(None, (default, earlier_best))), arithmetic_of(graph, default)
    yield from list(seen)

    def first_new(source: Iterator[Schedule]) -> Schedule | None:
        with suppress(Exception):  # A source that fails has run out.
            return next(each for each in source if each not in seen and arithmetic_of(graph, each) == arithmetic)
        return None

    shortlist = candidates(graph)
    while True:
        nearby = _neighbours(graph, min(done, key=_cost).schedule if done else default, is_measured)
        count = len(seen)
        for source in (nearby, shortlist):
            if schedule := first_new(source):
                seen[schedule] = None
                yield schedule
        if len(seen) == count:
            return


def _neighbours(graph: KernelGraph, best: Schedule, is_measured: bool) -> Iterator[Schedule]:
    """The schedules that fit and differ from `best` in one choice that the user left open."""
    for change in _changes(graph, best, is_measured):
        if all(getattr(graph.schedule, name) is None for name in change):
            dependent = {name: getattr(graph.schedule, name) for name in ("swizzle_tile_a", "swizzle_tile_b")}
            try:
                yield next(candidates(evolve(graph, schedule=evolve(best, **dependent, **change))))
            except Exception:  # One that cannot even be completed is no candidate.
                continue


def _changes(graph: KernelGraph, best: Schedule, is_measured: bool) -> Iterator[dict[str, Any]]:
    found = products(graph)
    if not found:
        yield from ({"vector": vector} for vector in (4, 8, 16, 2))
        yield from ({"waves": (waves, 1)} for waves in (2, 8, 16))
        return
    yield from ({"waves": waves} for waves in ((2, 2), (2, 4), (4, 2), (1, 4), (4, 1)))
    yield from ({"store": store} for store in STORE_PATHS if store.endswith("Buffer"))
    yield from ({"instruction": each.shape} for each in instructions_for(graph.target, found[0])[:2])
    yield from ({"load_a": path, "load_b": path} for path in ("BufferToLDS", "BufferToLDSViaVGPR"))
    yield from ({f"load_{side}": "BufferToVGPR"} for side in "ab")
    if scaled := [f"load_scale_{each.name}" for each in found[0].operands if each.scales]:
        for path in ("BufferToVGPR", "BufferToLDS", "BufferToLDSViaVGPR"):
            yield dict.fromkeys(scaled, path) | {"swizzle_scale": None}
    yield {"interleave": not best.interleave}
    if is_measured:  # The model knows nothing of caches.
        yield from ({"workgroup_mapping": (0, band)} for band in (0, 4, 8, 16))
        yield from ({"xcc_remap": chiplets} for chiplets in (1, graph.target.chiplets))
