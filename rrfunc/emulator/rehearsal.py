"""Runs only what steers a few workgroups, writing nothing, to learn how much work a launch is."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve, frozen

from rrfunc.emulator.bits import Array
from rrfunc.emulator.dispatch import Dispatch
from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.machine import CALL_OVERHEAD, Batch, OutOfWork
from rrfunc.emulator.memory import GlobalMemory
from rrfunc.emulator.skipping import Course, Loop
from rrfunc.emulator.trails import Trail, Visit, visits_by_block
from rrfunc.emulator.waves import Fault, Waves

WORK_PER_SECOND = 10_000_000
"""About what one processor core emulates, with the checks on."""

DEFAULT_MAX_WORK = 240 * WORK_PER_SECOND

_STEPS_REHEARSED = 100_000
_STATE_BYTES_PER_WORK = 400
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@frozen
class Estimate:
    """What emulating a launch costs. One unit of work is a simple vector instruction in one wave."""

    workgroups: int
    waves_per_workgroup: int
    work_per_wave: int
    batch_size: int
    other_work: int = 0
    """Of a kernel's other launches, which run whole however few workgroups of this one do."""

    def with_others(self, others: "Sequence[Estimate]") -> "Estimate":
        return evolve(self, other_work=self.other_work + sum(each.work for each in others))

    def work_of(self, workgroups: int) -> int:
        batches = -(-workgroups // self.batch_size)
        return self.work_per_wave * (workgroups * self.waves_per_workgroup + batches * CALL_OVERHEAD)

    @property
    def work(self) -> int:
        return self.work_of(self.workgroups) + self.other_work

    @property
    def seconds(self) -> float:
        """A rough CPU time."""
        return self.work / WORK_PER_SECOND

    def workgroups_within(self, work: float) -> int:
        """How many of the workgroups fit in this much work; perhaps none."""
        batches, rest = divmod(max(int(work) - self.other_work, 0), self.work_of(self.batch_size))
        extra = max(rest // self.work_per_wave - CALL_OVERHEAD, 0) // self.waves_per_workgroup
        return min(batches * self.batch_size + extra, self.workgroups)


class Rehearsal(Batch):
    """Notes the blocks that each wave visits. Its work counts steps: the blocks and instructions that it runs."""

    def __init__(
        self, dispatch: Dispatch, workgroups: Sequence[int], steps: float, atomic_result: int | None = None
    ) -> None:
        memory = GlobalMemory(dispatch.spans, is_rehearsal=True)
        memory.atomic_result = atomic_result
        super().__init__(dispatch, workgroups, memory, False, steps)
        self.runnable[0].course = Course()
        self._loops = {header: Loop(self.program, header) for header in self.program.loops}
        self._comparisons = {line for loop in self._loops.values() for line in loop.comparisons}

    def execute(self, waves: Waves) -> None:
        assert waves.course
        if loop := self._loops.get(waves.block):
            loop.start_iteration(waves, waves.course)
        self.work += 1
        waves.course.trail.append(Visit(waves.block))
        waves.course.visits[waves.block] += 1
        self.rehearse(waves)

    def rehearse(self, waves: Waves) -> None:
        for step, _ in self.program.steering.steps[waves.block]:
            self.run_step(waves, step)

    def run_step(self, waves: Waves, step: Step) -> None:
        self.work += 1
        if step[0].line in self._comparisons and waves.course and (gaps := compared_gaps(waves, step)) is not None:
            waves.course.gaps[step[0].line] = gaps
        try:
            step[1].run(waves)
        except Fault as fault:
            raise self.error(step[0], fault) from None

    def refuse_endless_wait(self, waves: Waves) -> None:
        """Memory does not change in a rehearsal, so waiting for it proves nothing."""

    def trails_by_wave(self, *unfinished: Waves) -> dict[int, Trail]:
        cohorts = [*unfinished, *self.runnable, *(waves for stopped in self.stopped.values() for waves in stopped)]
        return {wave: waves.course.trail for waves in cohorts if waves.course for wave in waves.ids.tolist()}

    def work_of(self, trail: Trail) -> int:
        """What emulating a wave that takes this path costs."""
        return sum(self.program.work[block] * count for block, count in visits_by_block(trail).items())


def compared_gaps(waves: Waves, step: Step) -> Array | None:
    """For a comparison of integers, how far apart its sides are, by wave and perhaps by lane."""
    sides = [read(waves) for read in step[1].compared]
    if len(sides) != 2 or sides[0].dtype.kind not in "iu":
        return None
    return np.asarray(sides[1].astype(np.int64) - sides[0].astype(np.int64) + np.zeros((len(waves.ids), 1), np.int64))


def work_by_workgroup(dispatch: Dispatch, workgroups: Sequence[int], others: int = 0) -> dict[int, int]:
    """The work of the busiest wave, as far as it is rehearsed, in the first, middle and last, and in some `others`."""
    # Steps of the golden ratio fall in with no period of the grid.
    places = [0, len(workgroups) // 2, -1, *(int(n * _GOLDEN_RATIO % 1 * len(workgroups)) for n in range(others))]
    sample = sorted({workgroups[place] for place in places})
    rehearsal = Rehearsal(dispatch, sample, _STEPS_REHEARSED)
    try:
        rehearsal.run()
        trails = rehearsal.trails_by_wave()
    except OutOfWork as stop:
        trails = rehearsal.trails_by_wave(stop.waves)
    work, size = dict.fromkeys(sample, 0), dispatch.waves_per_group
    # Waves that took one path share one trail.
    for (group, _), trail in {(wave // size, id(trail)): trail for wave, trail in trails.items()}.items():
        work[sample[group]] = max(work[sample[group]], rehearsal.work_of(trail))
    return work


def estimate_work(dispatch: Dispatch, workgroups: Sequence[int]) -> Estimate:
    program, count = dispatch.program, len(workgroups)
    per_wave = max(work_by_workgroup(dispatch, workgroups).values()) if program.loops and count else sum(program.work)
    setup = dispatch.state_bytes // dispatch.waves_per_group // _STATE_BYTES_PER_WORK
    return Estimate(count, dispatch.waves_per_group, per_wave + setup, dispatch.batch_size)
