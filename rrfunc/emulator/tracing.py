"""The path of one workgroup through a kernel, with what its memory instructions cost on the way."""

import math
from collections import defaultdict

import numpy as np

from rrfunc.emulator.banks import bank_cycles
from rrfunc.emulator.bits import Array
from rrfunc.emulator.dispatch import Dispatch
from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.isa.operands import Traffic
from rrfunc.emulator.listing import Statement
from rrfunc.emulator.machine import OutOfWork
from rrfunc.emulator.rehearsal import Rehearsal, compared_gaps
from rrfunc.emulator.waves import Waves
from rrfunc.errors import LimitError

_VISITS_MEASURED = 6
_LONGEST_TRACE = 300_000
_UNLIKELY_COUNT = 1 << 20


class Trace(Rehearsal):
    """Addresses are worked out on a wave's first few visits to a block; later visits are taken to be alike."""

    def __init__(self, dispatch: Dispatch, workgroup: int) -> None:
        super().__init__(dispatch, [workgroup], _LONGEST_TRACE, _busiest_atomic_result(dispatch, workgroup))
        size = dispatch.waves_per_group
        self._totals: dict[int, Array] = defaultdict(lambda: np.zeros((3, size)))
        """By line and wave: the times measured, their cost, and their cost without bank conflicts."""
        self.addresses: dict[int, int] = {}
        """By line, one global address that the instruction touched."""
        _finish(self)
        by_wave = self.trails_by_wave()
        self.trails = [tuple(by_wave[wave]) for wave in range(size)]
        self.costs = {line: (totals[1:] / totals[0].clip(1, math.inf)) for line, totals in self._totals.items()}
        """By line, [2, wave]: mean bank cycles or bytes, and mean bank cycles without conflicts."""

    def rehearse(self, waves: Waves) -> None:
        if waves.course and waves.course.visits[waves.block] > _VISITS_MEASURED:
            return super().rehearse(waves)
        for step, must_run in self.program.addressing.steps[waves.block]:
            if step[1].traffic:
                self._measure(waves, step[0], step[1].traffic)
            if must_run:
                self.run_step(waves, step)
        return None

    def _measure(self, waves: Waves, statement: Statement, traffic: Traffic) -> None:
        access, totals = traffic.locate(waves), self._totals[statement.line]
        totals[0, waves.ids] += 1
        if statement.opcode.startswith("ds_"):
            totals[1:, waves.ids] += bank_cycles(self.program.gpu, statement.opcode, access)
        else:
            pieces = access.addresses[0].size if access.active is None else access.active.sum(axis=(1, 2))
            totals[1, waves.ids] += pieces * access.size
            for address in access.chosen(access.addresses)[:1]:
                self.addresses.setdefault(statement.line, int(address))


def _finish(rehearsal: Rehearsal) -> None:
    try:
        rehearsal.run()
    except OutOfWork:
        raise LimitError(
            f"a profile follows at most {_LONGEST_TRACE:,} steps, and cannot tell when these loops end"
            " without following them; shorten the loops"
        ) from None


class _Guess(Rehearsal):
    """A run in which every atomic returns one value, with the gaps that its comparisons saw."""

    def __init__(self, dispatch: Dispatch, workgroup: int, atomic_result: int) -> None:
        super().__init__(dispatch, [workgroup], _LONGEST_TRACE, atomic_result)
        self.gaps: list[int] = []
        _finish(self)
        self.total_work = sum(map(self.work_of, self.trails_by_wave().values()))

    def run_step(self, waves: Waves, step: Step) -> None:
        if (gaps := compared_gaps(waves, step)) is not None:
            self.gaps.append(int(gaps[0, 0]))
        super().run_step(waves, step)


def _busiest_atomic_result(dispatch: Dispatch, workgroup: int) -> int | None:
    """Where workgroups count themselves in and the last does more, the count that makes this one the last.

    Two runs with neighbouring counts show which comparisons test the count, and against what.
    """
    steering = (step for steps in dispatch.program.steering.steps for step, _ in steps)
    if not any("_atomic_" in statement.opcode for statement, _ in steering):
        return None
    first, second = (_Guess(dispatch, workgroup, _UNLIKELY_COUNT + n).gaps for n in (0, 1))
    counts = {_UNLIKELY_COUNT - a * (b - a) for a, b in zip(first, second, strict=False) if abs(b - a) == 1}
    candidates = sorted(count for count in counts if 0 <= count < _UNLIKELY_COUNT)[-3:]
    return max(candidates, key=lambda count: _Guess(dispatch, workgroup, count).total_work, default=None)
