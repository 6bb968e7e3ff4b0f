"""The slowest compiles among generated functions and schedules, in seconds of CPU time with no cache.

python -m benchmarks.compile_limits [--count 300] [--seed 0] [--targets sm_90a]

For sm_90a the time includes ptxas if that is on the PATH, since the driver does the same work on the first launch.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import rrfunc as rr
from rrfunc import testing
from rrfunc.testing import Case

GIVE_UP_SECONDS = 40
DEFAULT_LIMIT, GIVEN_LIMIT = 3, 20


class Timing(NamedTuple):
    seconds: float
    outcome: str
    case: Case


def kinds(targets: list[str] | None) -> dict[str, tuple]:
    """Each strategy, and the seconds that its cases may take."""
    products, crowded = testing.products(), testing.crowded(testing.computations())
    return {
        "default": (testing.cases(products, targets, testing.default_schedules), DEFAULT_LIMIT),
        "crowded": (testing.cases(crowded, targets, testing.default_schedules), DEFAULT_LIMIT),
        "fitting": (testing.cases(products, targets), GIVEN_LIMIT),
        "any": (testing.cases(products, targets, testing.any_schedules), GIVEN_LIMIT),
        "any, crowded": (testing.cases(crowded, targets, testing.any_schedules), GIVEN_LIMIT),
    }


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


def compile_whole(case: Case) -> None:
    code = rr.compile(case.command, case.target, schedule=case.schedule).code_object
    if case.target == "sm_90a" and shutil.which("ptxas"):
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "kernel.ptx")).write_bytes(code)
            subprocess.run(["ptxas", "-arch=sm_90a", source, "-o", os.devnull], check=True, capture_output=True)


def _in_child(case: Case, answer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (GIVE_UP_SECONDS, GIVE_UP_SECONDS))
    try:
        compile_whole(case)
        answer.send((cpu_seconds(), "compiled"))
    except rr.ScheduleError:
        answer.send((cpu_seconds(), "refused"))


def timed(case: Case) -> Timing:
    """In a child, since nothing can interrupt LLVM."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_in_child, args=(case, writer))
    child.start()
    child.join()
    return Timing(*(reader.recv() if reader.poll() else (GIVE_UP_SECONDS, "failed or gave up")), case)


def drawn(strategy: object, count: int, seed: int) -> Iterator[Case]:
    found: list[Case] = []
    testing.search([strategy], lambda case: not found.append(case), examples=count, tries=20 * count, seed=seed)
    return iter(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="cases of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=kinds(None), default=list(kinds(None)))
    parser.add_argument("--targets", nargs="+")
    options = parser.parse_args()
    os.environ["RRFUNC_CACHE_BYTES"] = "0"
    warm_up = rr.trace(lambda a, b: a @ b, *[rr.Tensor(rr.f16, 2, align=16)] * 2)
    for target in ("gfx950", "sm_90a"):
        rr.compile(warm_up, target)
    print("| Kind | Compiled | Refused | Median s | 99% s | Slowest s | Slowest refusal s | Over the limit |")
    print("|---|---|---|---|---|---|---|---|")
    over: list[Timing] = []
    for name in options.kinds:
        strategy, limit = kinds(options.targets)[name]
        timings = [timed(case) for case in drawn(strategy, options.count, options.seed)]
        times = sorted(each.seconds for each in timings if each.outcome != "refused")
        refusals = [each.seconds for each in timings if each.outcome == "refused"]
        over += (late := [each for each in timings if each.seconds > limit])
        figures = times[len(times) // 2], times[len(times) * 99 // 100], times[-1], max(refusals, default=0)
        shown = " | ".join(f"{each:.2f}" for each in figures)
        print(f"| {name} | {len(times)} | {len(refusals)} | {shown} | {len(late)} |", flush=True)
    for each in over:
        print(f"\n# {each.outcome} after {each.seconds:.1f} s\n{each.case!r}")


if __name__ == "__main__":
    main()
