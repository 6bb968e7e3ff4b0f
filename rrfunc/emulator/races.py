"""Finds accesses of two workgroups to one byte of global memory, one of them a write, that nothing orders.

Each cell remembers its latest write and read, and the latest of each by another workgroup than that one. So the
verdict depends neither on the order of the workgroups nor on which of them share a batch.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array, gather
from rrfunc.emulator.memory import Access, Span
from rrfunc.emulator.ordering import Manner, Message, Ordering
from rrfunc.emulator.shadow import Shadow
from rrfunc.emulator.waves import Waves

if TYPE_CHECKING:
    from rrfunc.emulator.dispatch import Dispatch

_LAYERS = {True: ("write", "other write"), False: ("read", "other read")}
_WIDEST_SIGNAL = 8


class _Touch(NamedTuple):
    """What an instruction does to one span, as [piece, cell]."""

    cells: Array
    accesses: Array
    data: Array | None
    """For a store, the bytes of each cell."""


class _Race(Exception):
    def __init__(self, piece: int, earlier: int) -> None:
        self.piece, self.earlier = piece, earlier


class Races:
    def __init__(self, dispatch: "Dispatch", workgroups: Sequence[int]) -> None:
        self._dispatch, self._workgroups, self._gpu = dispatch, workgroups, dispatch.program.gpu
        steps = (step for steps in dispatch.program.steps for step in steps)
        self._by_line = {statement.line: (statement, each.manner) for statement, each in steps if each.manner}
        self._ordering = Ordering(dispatch.program, dispatch.waves_per_group)
        self.ordering = self._ordering if any(manner.observes for _, manner in self._by_line.values()) else None
        """Absent if no wave could ever learn of another workgroup, which spares its upkeep."""
        self._history = np.zeros((3, 1024), np.uint32)
        """The workgroup, wave and line of each access, by its number."""
        self._shadows: dict[int, Shadow] = {}
        for span in dispatch.spans_stored_to():
            self._watch(span)

    def start_batch(self, first_group: int, groups: int) -> None:
        self._first_group = first_group
        self._ordering.start_batch(first_group, groups)

    def _watch(self, span: Span) -> None:
        """Spans that overlap share a shadow."""
        regions: list[list[Span]] = []
        for each in sorted(self._dispatch.spans, key=lambda each: each.address):
            if not regions or each.address >= max(other.end for other in regions[-1]):
                regions.append([])
            regions[-1].append(each)
        region = next(region for region in regions if any(each is span for each in region))
        if id(span) not in self._shadows:
            shadow = Shadow(region[0].address, max(each.end for each in region))
            self._shadows |= dict.fromkeys(map(id, region), shadow)

    def note(self, waves: Waves, access: Access, span: Span, inside: Array | slice, rows: Array | None = None) -> None:
        """Check and record the pieces `inside` a span. Call this before a store writes its `rows`."""
        manner = self._by_line[waves.line][1]
        if id(span) not in self._shadows:
            if not manner.writes:
                return
            self._watch(span)
        shadow, addresses = self._shadows[id(span)], access.chosen(access.addresses)[inside]
        cells, first = shadow.cells(addresses, access.size), self._number(waves)
        numbers = access.chosen(np.arange(first, self._ordering.now, dtype=np.uint32)[:, None, None])[inside, None]
        data = None if rows is None else rows[inside].reshape(*cells.shape, -1)
        touch = _Touch(cells, np.broadcast_to(numbers, cells.shape), data)
        if self.ordering:
            may_signal = manner.is_coherent or (self._may_be_atomic(manner) and access.size <= _WIDEST_SIGNAL)
            self.ordering.issue(waves, manner, first, _writes_met(shadow, touch, manner) if may_signal else None)
        try:
            for name in (*_LAYERS[True], *_LAYERS[False] * manner.writes):
                if name in shadow.layers and (earlier := shadow.layers[name][cells]).any():
                    conflicts = self._are_foreign(earlier, touch.accesses)
                    if data is not None and name in _LAYERS[True] and conflicts.any():
                        old = gather(span.data, addresses - span.address, access.size)
                        conflicts &= (old.reshape(data.shape) != data).any(axis=-1)
                    self._judge(earlier, touch.accesses, conflicts)
            self._record(shadow, touch, manner)
        except _Race as race:
            where = f"byte {int(addresses[race.piece]) - span.address} of {span.name}"
            reason = self._explain(race.earlier, int(numbers[race.piece, 0]))
            message = f"race between workgroups: lane {{lane}} {_verb(manner)} {where}, which {reason}"
            piece = np.arange(len(access.chosen(access.addresses)))[inside][race.piece]
            raise access.fault(waves, int(piece), message) from None

    def _number(self, waves: Waves) -> int:
        """Give each wave's access a number, and return the first."""
        first = self._ordering.now
        self._ordering.now = end = first + len(waves.ids)
        if end > self._history.shape[1]:
            self._history = np.pad(self._history, ((0, 0), (0, end)))
        groups, self._history[1, first:end] = np.divmod(waves.ids, self._dispatch.waves_per_group)
        self._history[0, first:end], self._history[2, first:end] = groups + self._first_group, waves.line
        return first

    def _are_foreign(self, earlier: Array, accesses: Array) -> Array:
        return np.asarray((self._history[0].take(earlier) != self._history[0].take(accesses)) & (earlier != 0))

    def _record(self, shadow: Shadow, touch: _Touch, manner: Manner) -> None:
        cells, accesses, data = touch
        latest, other = shadow.layer(_LAYERS[manner.writes][0]), _LAYERS[manner.writes][1]
        before = latest[cells]
        latest[cells] = accesses
        winners = latest[cells]
        if before.any() and (displaced := self._are_foreign(before, winners)).any():
            shadow.layer(other)[cells[displaced]] = before[displaced]
        # Workgroups of one batch access at once, so a clash among them shows as a record that did not stay.
        if (winners != accesses).any() and (lost := self._are_foreign(accesses, winners)).any():
            shadow.layer(other)[cells[lost]] = accesses[lost]
            if data is not None:
                neighbours, flat = _previous_at_same_cell(cells.ravel()), data.reshape(cells.size, -1)
                rivals = accesses.ravel()[neighbours].reshape(cells.shape)
                differs = (flat[neighbours] != flat).any(axis=-1).reshape(cells.shape)
                self._judge(rivals, accesses, differs & self._are_foreign(rivals, accesses))

    def _judge(self, earlier: Array, accesses: Array, conflicts: Array) -> None:
        for access, other in _distinct_pairs(accesses[conflicts], earlier[conflicts]):
            if not self._are_compatible(self._manner(other), self._manner(access)):
                manner = self._manner(access)
                # Only a plain read can be served from a stale cache.
                known = self._ordering.observed if manner.writes or manner.is_coherent else self._ordering.acquired
                if not self._is_known(other, access, known):
                    culprits = conflicts & (earlier == other) & (accesses == access)
                    raise _Race(int(culprits.any(axis=1).argmax()), other)

    def _manner(self, access: int) -> Manner:
        return self._by_line[int(self._history[2, access])][1]

    def _may_be_atomic(self, manner: Manner) -> bool:
        """gfx90a's atomic store is its plain one."""
        return manner.is_coherent or manner.is_update or (manner.writes and self._gpu.name == "gfx90a")

    def _are_compatible(self, *pair: Manner) -> bool:
        """Atomics do not race. Nor does the plain load with which LLVM starts a loop of compare-and-swap."""
        return any(
            ((a.is_coherent or a.is_update) and self._may_be_atomic(b)) or (a.compares and not b.writes)
            for a, b in (pair, pair[::-1])
        )

    def _wave_in_batch(self, access: int) -> int:
        group, wave, _ = self._history[:, access].tolist()
        return int((group - self._first_group) * self._dispatch.waves_per_group + wave)

    def _is_known(self, earlier: int, access: int, messages: Sequence[Message | None]) -> bool:
        group, wave, _ = self._history[:, earlier].tolist()
        knowledge = self._ordering.knowledge(messages[self._wave_in_batch(access)])
        return knowledge.covers(earlier, group, wave, self._ordering.kind_of(self._manner(earlier)))

    def _explain(self, earlier: int, access: int) -> str:
        group, wave, line = self._history[:, earlier].tolist()
        (statement, manner), observed = self._by_line[line], self._ordering.observed
        if self._is_known(earlier, access, observed):
            lack = f"this wave has not acquired it, which takes `{self._gpu.invalidate}` once the signal is read"
        elif group in self._ordering.knowledge(observed[self._wave_in_batch(access)]).released:
            steps = "`buffer_wbl2 sc1`, " * (self._gpu.has_several_l2s and manner.writes)
            lack = f"that workgroup has not released it, which takes {steps}a wait and a barrier before its signal"
        else:
            lack = "nothing orders the two, which takes a release, an atomic of device scope and an acquire"
        coordinates = self._dispatch.coordinates(self._workgroups[group])
        return f"wave {wave} of workgroup {coordinates} {_verb(manner)} ({statement}); {lack}"


def _verb(manner: Manner) -> str:
    return "updates" if manner.is_update else "writes" if manner.writes else "reads"


def _distinct_pairs(first: Array, second: Array) -> Iterator[tuple[int, int]]:
    return (divmod(pair, 1 << 32) for pair in np.unique(first.astype(np.uint64) << 32 | second).tolist())


def _previous_at_same_cell(cells: Array) -> Array:
    """For each entry, the index of the last one before it with the same cell, or else its own."""
    order, previous = np.argsort(cells, kind="stable"), np.arange(len(cells))
    repeats = cells[order[1:]] == cells[order[:-1]]
    previous[order[1:][repeats]] = order[:-1][repeats]
    return previous


def _writes_met(shadow: Shadow, touch: _Touch, manner: Manner) -> Iterator[tuple[int, int]]:
    """Each access with the writes that it finds. Atomics on one cell take turns in the order of their waves."""
    cells, accesses = touch.cells[:, 0], touch.accesses[:, 0]
    found = shadow.layer("write")[cells]
    if manner.is_update:
        previous = _previous_at_same_cell(cells)
        found = np.where(previous == np.arange(len(cells)), found, accesses[previous])
    return _distinct_pairs(accesses, found)
