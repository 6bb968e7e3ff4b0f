"""A search whose winner is saved for `matmul`, if it beats whatever a call with no schedule would run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from rrfunc.errors import Error, FormatError
from rrfunc.ir.schedule import Schedule
from rrfunc.library.matmul import jitted
from rrfunc.passes.tensor.complete_schedule import candidates
from rrfunc.runtime.tuned.accuracy import arithmetic_of
from rrfunc.runtime.tuned.results import NotSavedError, save_schedule, saved_schedule
from rrfunc.tuning.search import Interrupted, Judge, Tuning, search
from rrfunc.tuning.trials import Workload


def tune_for_matmul(
    workload: Workload,
    later_calls: Sequence[Workload],
    judge: Judge,
    seconds: float,
    max_candidates: int | None,
    progress: bool | None = None,
) -> Tuning:
    """`later_calls` are the same arrays with no field of the schedule fixed."""
    earlier_best = _in_use(workload) if workload in later_calls else None
    interrupt = None
    try:
        tuning = search(workload, judge, seconds, max_candidates, progress, earlier_best)
    except Interrupted as raised:
        interrupt, tuning = raised, raised.tuning
    try:
        tuning = _kept(tuning, workload, later_calls, judge)
    except KeyboardInterrupt:
        raise Interrupted(evolve(tuning, why_not_saved="it was interrupted")) from None
    finally:
        jitted.cache_clear()
    if interrupt:
        raise Interrupted(tuning) from None
    return tuning


def _in_use(workload: Workload) -> Schedule:
    variant = workload.variant
    schedule = saved_schedule(variant.command, variant.target, variant.schedule)
    return next(candidates(evolve(workload.graph(), schedule=schedule)))


def _kept(tuning: Tuning, searched: Workload, later_calls: Sequence[Workload], judge: Judge) -> Tuning:
    paths, reasons = [], []
    for later in later_calls:
        try:
            paths.append(_save_if_better(tuning, later, judge, later.variant.command == searched.variant.command))
        except FormatError as fault:
            reasons.append(f"{fault}; set RRFUNC_CACHE_DIR")
            logging.getLogger("rrfunc").warning("the tuning result serves only this process: %s", reasons[-1])
        except Error as refusal:
            reasons.append(str(refusal))
    return evolve(tuning, saved_to=paths[0]) if paths else evolve(tuning, why_not_saved=reasons[0])


def _save_if_better(tuning: Tuning, later: Workload, judge: Judge, was_searched: bool) -> Path:
    graph = later.graph()

    def for_later(schedule: Schedule) -> Schedule:
        return evolve(schedule, problem=graph.schedule.problem, batch=graph.schedule.batch)

    winner, default = for_later(tuning.schedule), next(candidates(graph))
    if arithmetic_of(graph, winner) != arithmetic_of(graph, default):
        raise NotSavedError("its instruction takes other types than the default's, which could change matmul's results")
    rivals = {_in_use(later): "the schedule that was saved before", default: "the default"}
    trials = {for_later(each.schedule): each for each in tuning.trials if was_searched and not each.error}
    # A rival whose worker died may yet be the faster, so it has another try.
    untried = [each for each in dict.fromkeys((winner, *rivals)) if each not in trials]
    trials |= {each.schedule: each for each in judge.trials(later, untried)}
    if trials[winner].error:
        raise NotSavedError(trials[winner].error)
    if faster := [each for each in rivals if trials[each].cost < trials[winner].cost]:
        raise NotSavedError(f"{rivals[faster[0]]} is faster, with {tuning.describe(trials[faster[0]])}")
    return save_schedule(graph, winner, tuning.is_measured)
