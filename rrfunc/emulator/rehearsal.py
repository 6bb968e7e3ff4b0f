"""Runs only what steers a few workgroups, writing nothing, to learn how much work a launch is."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from rrfunc.emulator.dispatch import Dispatch
from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.machine import CALL_OVERHEAD, Batch, OutOfWork
from rrfunc.emulator.memory import GlobalMemory
from rrfunc.emulator.waves import Fault, Waves

WORK_PER_SECOND = 10_000_000
"""About what one processor core emulates, with the checks on."""

DEFAULT_MAX_WORK = 240 * WORK_PER_SECOND

_BLOCKS_REHEARSED = 20_000
_STATE_BYTES_PER_WORK = 400


@frozen
class Estimate:
    """What emulating a launch costs. One unit of work is a simple vector instruction in one wave."""

    workgroups: int
    waves_per_workgroup: int
    work_per_wave: int
    batch_size: int

    def work_of(self, workgroups: int) -> int:
        batches = -(-workgroups // self.batch_size)
        return self.work_per_wave * (workgroups * self.waves_per_workgroup + batches * CALL_OVERHEAD)

    @property
    def work(self) -> int:
        return self.work_of(self.workgroups)

    @property
    def seconds(self) -> float:
        """A rough CPU time."""
        return self.work / WORK_PER_SECOND

    def workgroups_within(self, work: float) -> int:
        """How many of the workgroups fit in this much work; perhaps none."""
        batches, rest = divmod(int(work), self.work_of(self.batch_size))
        extra = max(rest // self.work_per_wave - CALL_OVERHEAD, 0) // self.waves_per_workgroup
        return min(batches * self.batch_size + extra, self.workgroups)


class Rehearsal(Batch):
    """Counts each block as one unit of work, and notes the blocks that each wave visits."""

    def __init__(
        self, dispatch: Dispatch, workgroups: Sequence[int], blocks: float, atomic_result: int | None = None
    ) -> None:
        memory = GlobalMemory(dispatch.spans, is_rehearsal=True)
        memory.atomic_result = atomic_result
        super().__init__(dispatch, workgroups, memory, False, blocks)

    def execute(self, waves: Waves) -> None:
        self.work += 1
        waves.trail.append(waves.block)
        self.rehearse(waves)

    def rehearse(self, waves: Waves) -> None:
        for step, _ in self.program.steering.steps[waves.block]:
            self.run_step(waves, step)

    def run_step(self, waves: Waves, step: Step) -> None:
        try:
            step[1].run(waves)
        except Fault as fault:
            raise self.error(step[0], fault) from None

    def refuse_endless_wait(self, waves: Waves) -> None:
        """Memory does not change in a rehearsal, so waiting for it proves nothing."""

    def all_waves(self) -> list[Waves]:
        return [*self.runnable, *(waves for stopped in self.stopped.values() for waves in stopped)]


def compared_gap(waves: Waves, step: Step) -> int | None:
    """For a comparison of integers, how far apart its sides are in the first lane."""
    sides = [read(waves).flat[0] for read in step[1].compared]
    return int(sides[1]) - int(sides[0]) if len(sides) == 2 and isinstance(sides[0], np.integer) else None


class _Count(Rehearsal):
    """Also remembers what the comparisons saw, to tell how long an unfinished loop would go on."""

    def __init__(self, dispatch: Dispatch, workgroups: Sequence[int], blocks: int) -> None:
        super().__init__(dispatch, workgroups, blocks)
        self._watch_from = blocks * 0.95
        self.gaps: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)

    def run_step(self, waves: Waves, step: Step) -> None:
        if self.work > self._watch_from and (gap := compared_gap(waves, step)) is not None:
            self.gaps[id(waves), step[0].line].append((len(waves.trail), gap))
        super().run_step(waves, step)

    def work_left(self, waves: Waves) -> int:
        """Until the first comparison whose two sides are steadily closing in would change."""
        estimates = []
        for (owner, _), samples in self.gaps.items():
            steps = set(np.diff([gap for _, gap in samples]).tolist())
            if owner == id(waves) and len(samples) > 8 and len(steps) == 1 and (step := steps.pop()):
                (start, _), (end, gap) = samples[-2:]
                trip_work = sum(self.program.work[block] for block in waves.trail[start:end])
                estimates.append((-gap // step if gap * step <= 0 else 2**32 // abs(step)) * trip_work)
        return min(estimates, default=0)


def work_by_workgroup(dispatch: Dispatch, workgroups: Sequence[int], blocks: int = _BLOCKS_REHEARSED) -> dict[int, int]:
    """For the first, middle and last of these workgroups, the work of the busiest wave.

    Past `blocks` blocks it extends the loop that is running, and so misses the further trips of any loop around that.
    """
    sample = sorted({workgroups[0], workgroups[len(workgroups) // 2], workgroups[-1]})
    count = _Count(dispatch, sample, blocks)
    try:
        count.run()
        cohorts = count.all_waves()
    except OutOfWork as stop:
        cohorts = [*count.all_waves(), stop.waves]
    work = dict.fromkeys(sample, 0)
    for waves in cohorts:
        total = sum(dispatch.program.work[block] for block in waves.trail) + count.work_left(waves)
        for group in waves.ids // dispatch.waves_per_group:
            work[sample[group]] = max(work[sample[group]], total)
    return work


def estimate_work(dispatch: Dispatch, workgroups: Sequence[int]) -> Estimate:
    program, count = dispatch.program, len(workgroups)
    per_wave = max(work_by_workgroup(dispatch, workgroups).values()) if program.loops and count else sum(program.work)
    setup = dispatch.state_bytes // dispatch.waves_per_group // _STATE_BYTES_PER_WORK
    return Estimate(count, dispatch.waves_per_group, per_wave + setup, dispatch.batch_size)
