"""Checks that waits and barriers hold a workgroup's waves to the order in which the interpreter ran them.

Each LDS access has a time, and is a read, a store or a direct load. For each kind, a wave is done with its
accesses up to some time: reads at once, the others when a `Wait` covers them. A barrier tells every wave how far
the others were when they arrived. Barriers match by count, so one wave may run a barrier behind another.
"""

from collections import defaultdict

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.ir.evaluate import Array

READ, STORE, COPY = range(3)
_KINDS = "read", "store", "direct load"
_ALWAYS = np.iinfo(np.int32).max


class _Log:
    """Rows of integers that each wave of each workgroup appends at its own pace. Row 0 is zeros."""

    def __init__(self, waves: tuple[int, int], width: int) -> None:
        self.counts = np.zeros(waves, np.int64)
        self.rows = np.zeros((*waves, 8, width), np.int32)

    def append(self, waves: Array, rows: Array | int) -> None:
        self.counts += waves
        if self.counts.max() >= self.rows.shape[2]:
            self.rows = np.concatenate([self.rows, np.zeros_like(self.rows)], 2)
        self.rows[(*np.nonzero(waves), self.counts[waves])] = rows


class Races:
    def __init__(self, workgroups: int, waves: int, cells: int) -> None:
        self._waves, self._cells = waves, cells
        self._time = 0
        self._done = np.zeros((workgroups, waves, 3), np.int32)
        self._copies = _Log((workgroups, waves), 1)
        self._arrivals: dict[tuple[int, ...], _Log] = defaultdict(lambda: _Log((workgroups, waves), 3))
        self._known: Array | None = None
        self._read_at = np.zeros((workgroups * cells, waves), np.int32)
        self._written_at = np.zeros(workgroups * cells, np.int32)
        self._writer = np.zeros(workgroups * cells, np.int16)
        """3 * wave + kind"""

    def read(self, cells: Array, waves: Array) -> None:
        self._time += 1
        self._check_writes(READ, cells, waves, np.True_)
        self._read_at[cells, waves] = self._time

    def write(self, kind: int, cells: Array, waves: Array, changed: Array) -> None:
        """Writes of the same value may come in either order."""
        self._time += 1
        self._check_writes(kind, cells, waves, changed)
        late = self._read_at[cells] > self._knowledge()[cells[0] // self._cells, waves, :, READ]
        if late.any():
            _, element, other = np.argwhere(late)[0]
            raise self._race(kind, waves[element], READ, other, "no Barrier lies between them")
        self._written_at[cells] = self._time
        self._writer[cells] = 3 * waves + kind

    def start_copy(self, waves: Array) -> None:
        """The latest write was a direct load, which these waves issued."""
        self._copies.append(waves, self._time)

    def wait(self, waves: Array, lds: bool, copies: int | None) -> None:
        if lds:
            self._done[waves, STORE] = self._time
        if copies is not None:
            covered = np.maximum(self._copies.counts[waves] - copies, 0)
            times = self._copies.rows[(*np.nonzero(waves), covered, 0)]
            self._done[waves, COPY] = np.maximum(self._done[waves, COPY], times)
        self._known = None

    def barrier(self, waves: Array, members: tuple[int, ...] | None) -> None:
        members = tuple(range(self._waves)) if members is None else tuple(sorted(members))
        waves = waves & np.isin(np.arange(self._waves), members)
        self._done[waves, READ] = self._time
        self._arrivals[members].append(waves, self._done[waves])
        self._known = None

    def finish(self) -> None:
        for members, log in self._arrivals.items():
            if np.ptp(log.counts[:, members], axis=1).any():
                raise InterpreterError("the waves of a workgroup pass different numbers of barriers")

    def _knowledge(self) -> Array:
        """[workgroup, wave, other wave, kind]: the time up to which the other's accesses precede the wave's next."""
        if self._known is None:
            known = np.zeros((len(self._done), self._waves, self._waves, 3), np.int32)
            groups, own = np.arange(len(known))[:, None, None], np.arange(self._waves)
            so_far = np.where(np.arange(3) == READ, _ALWAYS, self._done)
            for members, log in self._arrivals.items():
                passed = log.counts[:, :, None]
                told = np.where(
                    (log.counts[:, None] < passed)[..., None], so_far[:, None], log.rows[groups, own, passed]
                )
                known = np.maximum(known, told * np.isin(own, members)[:, None])
            known[:, own, own] = np.where(np.arange(3) == COPY, self._done, _ALWAYS)
            self._known = known
        return self._known

    def _check_writes(self, kind: int, cells: Array, waves: Array, relevant: Array | np.bool_) -> None:
        groups, writers = cells[0] // self._cells, self._writer[cells]
        known = self._knowledge().reshape(-1)[(groups * self._waves + waves) * self._waves * 3 + writers]
        late = (self._written_at[cells] > known) & relevant
        if kind == COPY:
            late &= writers != 3 * waves + COPY
        if late.any():
            part, element = np.argwhere(late)[0]
            other, other_kind = divmod(int(writers[part, element]), 3)
            waited = self._done[groups[element], other, other_kind] >= self._written_at[cells[part, element]]
            cause = "no Barrier follows its Wait" if waited else "no Wait covers it"
            raise self._race(kind, waves[element], other_kind, other, cause)

    @staticmethod
    def _race(kind: int, wave: int, other_kind: int, other: int, cause: str) -> InterpreterError:
        return InterpreterError(
            f"in LDS, wave {wave}'s {_KINDS[kind]} races with an earlier {_KINDS[other_kind]} by wave {other}: {cause}"
        )
