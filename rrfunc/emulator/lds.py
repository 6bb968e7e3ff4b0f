"""The LDS of a batch of workgroups, with the record of who touched each byte that finds races in it.

Waves run from one barrier to the next in no particular order, so any two accesses of one byte between the
same two barriers race, if they come from different waves and one is a write. A write lasts from its issue
until the wait that covers it. A read happens at its issue.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array, gather, scatter
from rrfunc.emulator.memory import Access, LocalMemory
from rrfunc.emulator.waves import Waves

# A byte's writer is 0 for nobody since the last barrier, or the wave's number plus one, with these flags.
_WAVE = 0x3F
_SEVERAL = _WAVE
"""Stands for several waves that wrote the same value."""
_IN_FLIGHT = {"lds": 0x40, "load": 0x80}
_LAST_STAMP = 255


class LdsWrite(NamedTuple):
    offsets: Array
    writers: Array
    """The record that each piece has while it is in flight."""
    waves: Array
    size: int
    overwrites: bool
    """Whether it landed on an earlier write, whose completion must not pass for its own."""


class Lds(LocalMemory):
    name = "LDS"

    def __init__(self, workgroups: int, waves_per_group: int, size: int, checks: bool) -> None:
        super().__init__(workgroups, size, checks)
        self.waves_per_group = waves_per_group
        self.writers = np.zeros(workgroups * size * checks, np.uint8)
        self.read_stamps = np.zeros(waves_per_group * len(self.writers), np.uint8)
        """For each wave of a workgroup and each byte, the interval between barriers of its last read."""
        self.stamp = 1
        self.readers: set[int] = set()
        self.has_finished_writes = False

    def owners(self, waves: Waves) -> Array:
        return np.asarray(waves.ids[:, None, None] // self.waves_per_group)

    def pass_barrier(self) -> None:
        if self.has_finished_writes:
            self.writers *= self.writers > _WAVE
        if self.stamp == _LAST_STAMP:
            self.read_stamps[:] = 0
        self.stamp = self.stamp % _LAST_STAMP + 1
        self.readers, self.has_finished_writes = set(), False

    def check_read(self, waves: Waves, access: Access, offsets: Array) -> None:
        numbers = waves.ids % self.waves_per_group
        own = access.chosen(numbers[:, None, None])
        writers = gather(self.writers, offsets, access.size)
        if writers.any():
            conflicts = _by_others(writers, own) | (writers >= _IN_FLIGHT["load"])
            _refuse_conflicts(waves, access, "reads", writers, conflicts)
        self.readers.update(numbers.tolist())
        stamps = np.full((1, access.size), self.stamp, np.uint8)
        scatter(self.read_stamps, offsets + own * len(self.writers), stamps)

    def check_write(self, waves: Waves, access: Access, offsets: Array, rows: Array, queue: str) -> None:
        ids = access.chosen(waves.ids[:, None, None])
        own = ids % self.waves_per_group
        for reader in sorted(self.readers):
            was_read = gather(self.read_stamps[reader * len(self.writers) :], offsets, access.size) == self.stamp
            if was_read.any() and (races := was_read.any(axis=1) & (own != reader)).any():
                message = f"LDS race: lane {{lane}} writes address {{address}}, which wave {reader} reads"
                raise access.fault(waves, int(races.argmax()), f"{message} with no barrier between")
        mine = (own + 1 | _IN_FLIGHT[queue]).astype(np.uint8)
        earlier = gather(self.writers, offsets, access.size)
        shared: Any = np.zeros(len(offsets), np.bool_)
        if overwrites := bool(earlier.any()):
            unordered = _by_others(earlier, own) | (earlier & (0xC0 ^ _IN_FLIGHT[queue]) != 0)
            differs = gather(self.data, offsets, access.size) != rows
            _refuse_conflicts(waves, access, "writes", earlier, unordered & differs)
            shared = _by_others(earlier, own).any(axis=1)
        self._mark(offsets, mine, access.size)
        # Waves of one batch write at once, so a clash among them shows as a record that did not stay.
        winners = gather(self.writers, offsets, access.size)
        if (lost := winners != mine[:, None]).any():
            scatter(self.data, offsets, rows)
            _refuse_conflicts(
                waves, access, "writes", winners, lost & (gather(self.data, offsets, access.size) != rows)
            )
            shared |= lost.any(axis=1)
        if shared.any():
            self._mark(offsets[shared], mine[shared] | _SEVERAL, access.size)
        waves.lds_write = LdsWrite(offsets, mine, ids, access.size, overwrites)

    def complete(self, ids: Array, finished: Sequence[LdsWrite], unfinished: Sequence[LdsWrite]) -> None:
        """Record that these waves have waited for some of their writes."""
        self.has_finished_writes = True
        is_waiting = np.zeros(len(self.writers) // max(self.size, 1) * self.waves_per_group, np.bool_)
        is_waiting[ids] = True
        for write in finished:
            offsets = write.offsets[is_waiting[write.waves]]
            scatter(self.writers, offsets, gather(self.writers, offsets, write.size) & _WAVE)
        for write in unfinished:
            if write.overwrites:
                chosen = is_waiting[write.waves]
                offsets, flags = write.offsets[chosen], write.writers[chosen, None] & 0xC0
                scatter(self.writers, offsets, gather(self.writers, offsets, write.size) | flags)

    def _mark(self, offsets: Array, writers: Array, size: int) -> None:
        scatter(self.writers, offsets, np.repeat(writers, size).reshape(-1, size))


def _by_others(writers: Array, own: Array) -> Array:
    return np.asarray((writers != 0) & (writers & _WAVE != (own + 1).astype(np.uint8)[:, None]))


def _refuse_conflicts(waves: Waves, access: Access, verb: str, writers: Array, conflicts: Array) -> None:
    if not conflicts.any():
        return
    piece, byte = divmod(int(conflicts.argmax()), access.size)
    writer = int(writers[piece, byte])
    who = "several waves" if writer & _WAVE == _SEVERAL else f"wave {(writer & _WAVE) - 1}"
    what = f"lane {{lane}} {verb} LDS address {{address}}"
    if writer >= _IN_FLIGHT["load"]:
        message = f"{what} before the wait that completes the load into it by {who}"
    else:
        message = f"LDS race: {what}, written by {who} without a wait and then a barrier between"
    raise access.fault(waves, piece, message)
