"""Holds generated cases to NumPy. `python -m tests.laws.judging 5000` does so for that many fresh ones."""

import argparse
import os
import random
import time
import traceback
import warnings
from collections import Counter

import numpy as np
from attrs import evolve

import rrfunc as rr
from rrfunc import testing
from rrfunc.analysis.loops import Loop, is_main_loop
from rrfunc.ir import walk
from rrfunc.testing import assert_same_bits, cases, elementwise, products, search
from rrfunc.testing.loop_edits import CHANGES

NOT_EMULATED = {"gfx1250", "sm_90a"}
UNAIDED = rr.Schedule()
FAIR_REFUSALS = {
    "needs a loop that only merges new terms": set(CHANGES) - {"double_operand", "change_staged"},
    "the producer cannot follow": {"stop_early"},
    "under 'BufferToLDS' that is never in registers": {"change_staged"},
}
"""The reasons for which an edited loop may be refused, each with the changes that can give it."""


def judge(case, device=None):
    """Whether its schedule could be honoured. Machine code runs on `device`, or on the emulator if that can."""
    expected = case.expected
    assert_same_bits(rr.interpret(case.graph, *case.inputs), expected)
    try:
        kernel = rr.compile(case.command, case.target, schedule=case.schedule)
    except rr.ScheduleError:
        if evolve(case.schedule, problem=None, batch=None) == UNAIDED:
            raise
        return False
    if device := device_for(case, device):
        assert_same_bits(kernel(*case.inputs, device=device), expected)
    else:
        assert_same_bits(rr.interpret(rr.default_pipeline()(case.graph), *case.inputs), expected)
    return True


def device_for(case, given):
    return given or (None if case.target in NOT_EMULATED else f"emulator:{case.target}")


def judge_edit(case, device=None):
    """Whether it was compiled. The passes after the edit must keep its result, and still pipeline its loop."""
    pipeline = case.edited(rr.default_pipeline())
    try:
        steps = {step.name: step.graph for step in pipeline.steps(case.graph)}
        lowered = steps[pipeline.names[-1]]
        kernel = rr.compile(case.command, case.target, schedule=case.schedule, pipeline=lambda _: lowered)
    except rr.ScheduleError as refusal:
        excused = {name for reason, names in FAIR_REFUSALS.items() if reason in str(refusal) for name in names}
        if excused.isdisjoint(case.edit.changes) and compiles(case):
            raise
        return False
    expected = rr.interpret(steps["LoopEdit"], *case.inputs)
    assert_same_bits(rr.interpret(lowered, *case.inputs), expected)
    if device := device_for(case, device):
        assert_same_bits(kernel(*case.inputs, device=device), expected)
    for before, after in zip(steps["add_convert"].launches, steps["add_prefetch"].launches, strict=True):
        staged = [tag for each in walk(before.program) if is_main_loop(each) for tag in Loop(before, each).staged]
        assert {after.coordinates.nodes[tag].buffers for tag in staged} <= {after.schedule.stages}
    return True


def compiles(case):
    """Without its edit."""
    try:
        rr.compile(case.command, case.target, schedule=case.schedule)
    except rr.ScheduleError:
        return False
    return True


def judge_idiom(idiom, device="emulator:gfx950"):
    """Whether it was compiled. What NumPy refuses must be refused, and so must a change to an argument."""
    arguments = idiom.arguments()
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            expected = idiom.function(*arguments)
    except (ArithmeticError, TypeError, ValueError) as error:
        expected = error
    try:
        found = rr.jit(idiom.function, device)(*idiom.arguments())
    except (rr.CommandError, rr.ArgumentError):
        return False
    assert not isinstance(expected, Exception), f"NumPy raises {expected!r}"
    assert_same_bits(tuple(arguments[:2]), tuple(idiom.arguments()[:2]))
    # Which of -0 and +0 NumPy's minimum gives is left to the platform.
    found, expected = (
        tuple(each + each.dtype.type(0) for each in (results if isinstance(results, tuple) else [results]))
        for results in (found, expected)
    )
    assert_same_bits(found, expected)
    return True


def kinds(targets=None):
    """Each strategy, with its judge."""
    chains, multiplied = elementwise(approximate=False), products(approximate=False)
    reduced, layered = testing.reductions(approximate=False), testing.networks(approximate=False)
    return {
        "products": (cases(multiplied, targets), judge),
        "tidy products": (cases(products(tidy=True, approximate=False), targets), judge),
        "default schedules": (cases(multiplied, targets, testing.default_schedules), judge),
        "element-wise": (cases(chains, targets), judge),
        "any schedules": (cases(multiplied, targets, testing.any_schedules), judge),
        "crowded": (cases(testing.crowded(chains | multiplied), targets, testing.default_schedules), judge),
        "reductions": (cases(reduced, targets), judge),
        "networks": (cases(layered, targets), judge),
        "default networks": (cases(layered | reduced, targets, testing.default_schedules), judge),
        "edited loops": (
            cases(multiplied | products(tidy=True, approximate=False), targets, edits=testing.loop_edits()),
            judge_edit,
        ),
        "idioms": (testing.idioms(), judge_idiom),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="cases that compile, shared evenly among the kinds")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31))
    parser.add_argument("--kinds", nargs="+", choices=kinds(), default=list(kinds()))
    parser.add_argument("--targets", nargs="+")
    parser.add_argument("--device", help="a GPU, for its target alone")
    options = parser.parse_args()
    os.environ["RRFUNC_CACHE_BYTES"] = "0"
    failures = 0
    for name in options.kinds:
        strategy, check = kinds(options.targets)[name]
        tally, start, wanted = Counter(), time.process_time(), -(-options.count // len(options.kinds))

        def attempt(case, check=check, tally=tally):
            try:
                outcome = "right" if check(case, *filter(None, [options.device])) else "refused"
            except Exception:
                outcome = "FAILED"
                print(f"{case!r}\n# seed {getattr(case, 'seed', None)}\n{traceback.format_exc(-3)}", flush=True)
            tally[outcome] += 1
            return outcome != "refused"

        search([strategy], attempt, examples=wanted, tries=20 * wanted, seed=options.seed)
        print(f"{name}, seed {options.seed}: {dict(tally)} in {time.process_time() - start:.0f} s", flush=True)
        failures += tally["FAILED"]
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
