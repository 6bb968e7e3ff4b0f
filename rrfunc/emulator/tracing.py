"""The path of one workgroup through a kernel, with what its memory instructions cost on the way."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rrfunc.emulator.banks import bank_cycles
from rrfunc.emulator.bits import Array
from rrfunc.emulator.dispatch import Dispatch
from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.isa.operands import Traffic
from rrfunc.emulator.listing import Statement
from rrfunc.emulator.machine import OutOfWork
from rrfunc.emulator.rehearsal import Rehearsal, compared_gap
from rrfunc.emulator.waves import Waves
from rrfunc.errors import LimitError

_VISITS_MEASURED = 6
LONGEST_TRACE = 2_000_000
_UNLIKELY_COUNT = 1 << 20

Trail = tuple[int, ...]


class Trace(Rehearsal):
    """Addresses are worked out on a wave's first few visits to a block; later visits are taken to be alike."""

    def __init__(self, dispatch: Dispatch, workgroup: int) -> None:
        super().__init__(dispatch, [workgroup], LONGEST_TRACE, _busiest_atomic_result(dispatch, workgroup))
        size = dispatch.waves_per_group
        self._visits: Counter[tuple[int, int]] = Counter()
        self._totals: dict[int, Array] = defaultdict(lambda: np.zeros((3, size)))
        """By line and wave: the times measured, their cost, and their cost without bank conflicts."""
        self.addresses: dict[int, int] = {}
        """By line, one global address that the instruction touched."""
        _finish(self)
        by_wave = {int(wave): tuple(waves.trail) for waves in self.all_waves() for wave in waves.ids}
        self.trails: list[Trail] = [by_wave[wave] for wave in range(size)]
        self.costs = {line: (totals[1:] / totals[0].clip(1, math.inf)) for line, totals in self._totals.items()}
        """By line, [2, wave]: mean bank cycles or bytes, and mean bank cycles without conflicts."""

    def rehearse(self, waves: Waves) -> None:
        self._visits[id(waves), waves.block] += 1
        if self._visits[id(waves), waves.block] > _VISITS_MEASURED:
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
        raise LimitError(f"a profile follows at most {LONGEST_TRACE:,} branches; shorten the loops") from None


class _Guess(Rehearsal):
    """A run in which every atomic returns one value, with the gaps that its comparisons saw."""

    def __init__(self, dispatch: Dispatch, workgroup: int, atomic_result: int) -> None:
        super().__init__(dispatch, [workgroup], LONGEST_TRACE, atomic_result)
        self.gaps: list[int] = []
        _finish(self)

    def run_step(self, waves: Waves, step: Step) -> None:
        if (gap := compared_gap(waves, step)) is not None:
            self.gaps.append(gap)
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
    return max(candidates, key=lambda count: _Guess(dispatch, workgroup, count).work, default=None)


def with_trips(trail: Sequence[int], header: int, body: frozenset[int], trips: int, grow: bool) -> Trail:
    """The trail with each stay in this loop cut to so many trips, or also stretched to that if `grow`."""
    result: list[int] = []
    for is_inside, blocks in groupby(trail, body.__contains__):
        stay = list(blocks)
        starts = [index for index, block in enumerate(stay) if is_inside and block == header]
        if len(starts) > trips:
            stay[starts[trips - 1] : starts[-1]] = []
        elif grow and starts:
            trip = stay[starts[-2] : starts[-1]] if len(starts) > 1 else stay[starts[0] :]
            stay[starts[-1] : starts[-1]] = trip * (trips - len(starts))
        result += stay
    return tuple(result)
