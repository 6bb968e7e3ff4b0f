"""Takes a rehearsal past most iterations of a long loop.

When the sides of the comparison that ends a loop close in steadily, the iterations left are known. Every register
that has moved steadily is moved on by that many, and the latest iterations stand for those skipped. All waves of a
workgroup decide alike, from counts that they share, so their barriers still match.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.registers import GLOBAL_BIT, LDS_BIT, SCRATCH_BIT, members
from rrfunc.emulator.slicing import Slice
from rrfunc.emulator.trails import Visit

if TYPE_CHECKING:
    from rrfunc.emulator.program import Program
    from rrfunc.emulator.waves import Waves

_SAMPLES = 3
_INNER_ITERATIONS_FOLLOWED, _OUTER_ITERATIONS_FOLLOWED = 32, 6
"""Before anything is skipped, over all stays in the loop."""
_OUTER_ITERATIONS_WITH_CARE = 64
_LAST_ITERATIONS = 3
"""Of an outer loop these are followed, since they often differ: under Stream-K they hold the shared tiles."""
_ITERATIONS_UNTIL_ENDLESS = 1000


class _Sample(NamedTuple):
    """The start of an iteration. Each array's first axis is the wave."""

    position: int
    state: Array
    gaps: Mapping[int, Array]
    """By line, how far apart the sides of each comparison were on the iteration before."""


class _Stay(NamedTuple):
    iterations: int = 0
    samples: tuple[_Sample, ...] = ()
    owed: int = 0
    """Iterations skipped that no visit stands for yet."""


class Course:
    """What a rehearsal remembers of some waves."""

    def __init__(self) -> None:
        self.trail: list[Visit] = []
        self.gaps: dict[int, Array] = {}
        self.visits: Counter[int] = Counter()
        """By block, those that were really made."""
        self.stays: dict[int, _Stay] = {}

    def subset(self, chosen: Array) -> "Course":
        def of_chosen(gaps: Mapping[int, Array]) -> dict[int, Array]:
            return {line: gap[chosen] for line, gap in gaps.items()}

        part = Course()
        part.trail, part.gaps, part.visits = list(self.trail), of_chosen(self.gaps), self.visits.copy()
        for header, stay in self.stays.items():
            samples = (_Sample(position, state[chosen], of_chosen(gaps)) for position, state, gaps in stay.samples)
            part.stays[header] = stay._replace(samples=tuple(samples))
        return part


class Loop:
    def __init__(self, program: "Program", header: int) -> None:
        self._program, self._header, self._body = program, header, program.loops[header]
        inner = [body for other, body in program.loops.items() if other != header and other in self._body]
        self._own_blocks, self._is_outer = self._body.difference(*inner), bool(inner)
        self.comparisons = self._comparisons(program.steering)
        """The lines of those that steer it, outside the loops within."""

    def _comparisons(self, part: Slice) -> set[int]:
        return {step[0].line for block in self._own_blocks for step, _ in part.steps[block] if step[1].compared}

    @cached_property
    def _exits(self) -> Slice:
        successors = self._program.listing.successors
        return self._program.slicer.slice({b for b in self._body if not self._body.issuperset(successors(b))})

    @cached_property
    def _memories_read_by_exits(self) -> int:
        uses = 0
        for block in self._body:
            for (_, instruction), _ in self._exits.steps[block]:
                uses |= instruction.uses
        return uses & (GLOBAL_BIT | LDS_BIT)

    def start_iteration(self, waves: "Waves", course: Course) -> None:
        is_new = not course.trail or course.trail[-1].block not in self._body
        iterations, samples, owed = _Stay() if is_new else course.stays.get(self._header, _Stay())
        gaps = {line: course.gaps.pop(line) for line in self.comparisons & course.gaps.keys()}
        followed = _OUTER_ITERATIONS_FOLLOWED if self._is_outer else _INNER_ITERATIONS_FOLLOWED
        if iterations and course.visits[self._header] > followed - _SAMPLES:
            state = np.concatenate([array for _, array in self._state(waves)], axis=1)
            samples = (*samples, _Sample(len(course.trail), state, gaps))[-_SAMPLES:]
        if len(samples) == _SAMPLES:
            with_care = self._is_outer and course.visits[self._header] < _OUTER_ITERATIONS_WITH_CARE
            count = max(self._iterations_left(waves, samples, iterations) - _LAST_ITERATIONS * with_care, 0)
            # Iterations from the middle stand for the rest best, and exactly so if they grow steadily.
            is_first_half = with_care and not owed and count > 2 * _SAMPLES
            count = (count - _SAMPLES) // 2 if is_first_half else count
            if count or owed:
                self._move(waves, _steady_step([sample.state for sample in samples]) * np.uint32(count % 2**32))
                if not is_first_half:
                    factor, start = 1 + (owed + count) / (_SAMPLES - 1), samples[0].position
                    course.trail[start:] = [Visit(block, weight * factor) for block, weight in course.trail[start:]]
                samples, owed = (), count * is_first_half
        course.stays[self._header] = _Stay(iterations + 1, samples, owed)

    def _state(self, waves: "Waves") -> Iterator[tuple[int, Array]]:
        """All that steers the waves from here on: each register's bit, and its words by wave."""
        needed = self._program.steering.needs[self._header]
        yield from ((register.bits, waves.row(register)) for register in members(needed))
        yield SCRATCH_BIT, _scratch_words(waves)[waves.ids, : None if needed & SCRATCH_BIT else 0]

    def _move(self, waves: "Waves", amounts: Array) -> None:
        for bit, array in self._state(waves):
            array += amounts[:, : array.shape[1]]
            amounts = amounts[:, array.shape[1] :]
            if bit == SCRATCH_BIT:
                _scratch_words(waves)[waves.ids, : array.shape[1]] = array
        waves.refresh_active()

    def _iterations_left(self, waves: "Waves", samples: tuple[_Sample, ...], iterations: int) -> int:
        """How many will surely pass before a comparison that ends the loop changes; 0 if that is not known."""
        series = {line: [sample.gaps.get(line) for sample in samples] for line in self.comparisons}
        seen = {line: np.array(gaps) for line, gaps in series.items() if all(gap is not None for gap in gaps)}
        ending, part = [seen[line] for line in self._comparisons(self._exits) & seen.keys()], self._exits
        if not self._memories_read_by_exits and all((gaps == gaps[0]).all() for gaps in ending):
            # The exit tests a flag, which another branch sets.
            ending, part = list(seen.values()), self._program.steering
        counts, is_moving = [], False
        for gaps in ending:
            step, last = _steady_step(list(gaps)), gaps[-1]
            closing = (step != 0) & (np.sign(step) != np.sign(last))
            counts += ((np.abs(last[closing]) - 1) // np.abs(step[closing])).tolist()
            is_moving |= bool(step.any())
        if self._memories_read_by_exits & LDS_BIT or not (
            counts or (is_moving and iterations > _ITERATIONS_UNTIL_ENDLESS)
        ):
            return 0
        # A carry, or a change of sign, is left to the instructions themselves.
        needed = part.needs[self._header] & ~SCRATCH_BIT
        counters = np.concatenate([np.full(array.shape[1], bool(bit & needed)) for bit, array in self._state(waves)])
        steps = _steady_step([sample.state for sample in samples]).view(np.int32).astype(np.int64)
        moving = (steps != 0) & counters
        low = samples[-1].state[moving].astype(np.int64) % 2**31
        counts += (np.where(steps[moving] > 0, 2**31 - 1 - low, low) // np.abs(steps[moving])).tolist()
        return min(counts, default=0) if steps.any() else 0


def _steady_step(series: list[Array]) -> Array:
    """What each entry gains from one to the next, or 0 where that varies."""
    first, middle, last = series
    return np.asarray((last - middle) * (last - middle == middle - first))


def _scratch_words(waves: "Waves") -> Array:
    """[wave, word] for the whole batch."""
    data, words = waves.scratch.data, waves.scratch.size * waves.shape[1] // 4
    return data.view(np.uint32).reshape(-1, words) if words else np.empty((waves.ids.max() + 1, 0), np.uint32)
