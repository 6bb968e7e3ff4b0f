"""Which accesses of one workgroup happen before those of another, by the memory model in LLVM's AMDGPUUsage.

Accesses are numbered as they are issued. A wave's signal, an atomic or a store of device scope, carries a message:
up to which number each wave of its workgroup has released its accesses, and all that the wave has observed.
A wave observes a message once the access that read the signal completes, and acquires it by an invalidate.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array

if TYPE_CHECKING:
    from rrfunc.emulator.program import Program
    from rrfunc.emulator.waves import Waves

_READS, _WRITES, _WRITTEN_BACK = range(3)
"""What a wave has released is counted apart for each, since different instructions release them."""


class Manner(NamedTuple):
    """How an instruction accesses global memory."""

    reads: bool
    writes: bool
    is_coherent: bool
    """Whether it passes the caches that workgroups do not share."""
    returns: bool = True
    compares: bool = False

    @property
    def is_update(self) -> bool:
        return self.reads and self.writes

    @property
    def observes(self) -> bool:
        return self.reads and self.is_coherent and self.returns


class Message:
    __slots__ = ("group", "released", "signal", "sources")

    def __init__(
        self, sources: Iterable["Message | None"], signal: int = 0, group: int = -1, released: Array | None = None
    ) -> None:
        self.sources = tuple(filter(None, dict.fromkeys(sources)))
        self.signal, self.group, self.released = signal, group, released


def _joined(messages: Iterable[Message | None]) -> Message | None:
    union = Message(messages)
    return union if len(union.sources) > 1 else next(iter(union.sources), None)


class Knowledge:
    """A message with all its sources."""

    def __init__(self, message: Message | None) -> None:
        self.signals: set[int] = set()
        self.released: dict[int, list[Array]] = defaultdict(list)
        seen, unvisited = set(), [message] if message else []
        while unvisited:
            if (message := unvisited.pop()) not in seen:
                seen.add(message)
                unvisited += message.sources
                self.signals.add(message.signal)
                if message.released is not None:
                    self.released[message.group].append(message.released)

    def covers(self, access: int, group: int, wave: int, kind: int) -> bool:
        return access in self.signals or any(access < each[wave, kind] for each in self.released.get(group, ()))


class Ordering:
    """Workgroups are numbered in the order in which they run, and waves within their batch."""

    def __init__(self, program: "Program", waves_per_group: int) -> None:
        gpu, directives = program.gpu, program.listing.directives
        self._gpu, self._size = gpu, waves_per_group
        self._shares_cache = not directives.get("workgroup_processor_mode" if gpu.is_rdna else "tg_split", gpu.is_rdna)
        self._carried: dict[int, Message] = {}
        self.knowledge = lru_cache(maxsize=16)(Knowledge)
        self.now = 1
        """The number of the next access."""

    def start_batch(self, first_group: int, groups: int) -> None:
        self._first_group = first_group
        self._released = np.zeros((groups * self._size, self._size, 3), np.uint32)
        """By wave: what it knows each wave of its workgroup to have released."""
        self._offered = np.zeros((groups, self._size, 3), np.uint32)
        self.observed: list[Message | None] = [None] * len(self._released)
        self.acquired = list(self.observed)
        self._acquired_nearby = list(self.observed)
        self._groups_with_news: set[int] = set()

    def kind_of(self, manner: Manner) -> int:
        is_cached = self._gpu.has_several_l2s and not manner.is_coherent
        return _READS if not manner.writes else _WRITTEN_BACK if is_cached else _WRITES

    def issue(self, waves: "Waves", manner: Manner, first: int, sources: Iterable[tuple[int, int]] | None) -> None:
        """Waves have made the accesses from `first` on. If those may be signals, `sources` has the write each met."""
        heard: dict[int, list[Message | None]] = defaultdict(list)
        met: dict[int, list[int]] = defaultdict(list)
        for access, source in sources or ():
            met[access].append(source)
        for access, earlier in met.items():
            wave = int(waves.ids[access - first])
            messages = [self._carried.get(source) for source in earlier] if manner.reads else []
            if manner.observes and any(messages):
                heard[wave] += messages
            if manner.writes:
                group, released = self._first_group + wave // self._size, self._released[wave].copy()
                self._carried[access] = Message([*messages, self.observed[wave]], access, group, released)
        now, kinds = self.now, slice(_READS, _WRITES + 1) if not self._gpu.is_rdna else int(manner.writes)

        in_other_spans = waves.on_completion

        def complete(ids: Array) -> None:
            if in_other_spans:
                in_other_spans(ids)
            # On RDNA a returning atomic counts among the loads, so its end says nothing of earlier stores.
            if not (self._gpu.is_rdna and manner.is_update and manner.returns):
                self._released[ids, ids % self._size, kinds] = now
            for wave in heard.keys() & ids.tolist() if heard else ():
                self.observed[wave] = _joined([self.observed[wave], *heard[wave]])
                self._groups_with_news.add(wave // self._size)

        waves.on_completion = complete

    def write_back(self, waves: "Waves") -> None:
        """It covers the wave's own earlier stores, complete or not, and those that a barrier has put before it."""
        covered = np.zeros(self._released.shape[:2], np.uint32)
        covered[waves.ids] = self._released[waves.ids, :, _WRITES]
        covered[waves.ids, waves.ids % self._size] = self.now

        def complete(ids: Array) -> None:
            self._released[ids, :, _WRITTEN_BACK] = np.maximum(self._released[ids, :, _WRITTEN_BACK], covered[ids])

        waves.on_completion = complete

    def invalidate(self, waves: "Waves", is_device_wide: bool) -> None:
        for wave in waves.ids.tolist():
            news = (
                self.observed[wave] if is_device_wide else _joined([self.acquired[wave], self._acquired_nearby[wave]])
            )
            if news is not self.acquired[wave]:
                self.acquired[wave] = news
                self._groups_with_news.add(wave // self._size)

    def arrive(self, waves: "Waves") -> None:
        offered = self._released[waves.ids]
        if self._shares_cache and not self._gpu.is_rdna:
            # One compute unit serves its waves in order, so for the others a wave need not wait.
            offered[np.arange(len(offered)), waves.ids % self._size, :_WRITTEN_BACK] = self.now
        np.maximum.at(self._offered, waves.ids // self._size, offered)

    def pass_barrier(self, waves: "Waves") -> None:
        ids, groups = waves.ids, waves.ids // self._size
        own = self._released[ids, ids % self._size, :_WRITTEN_BACK]
        self._released[ids] = np.maximum(self._released[ids], self._offered[groups])
        self._released[ids, ids % self._size, :_WRITTEN_BACK] = own
        for group in self._groups_with_news.intersection(groups.tolist()):
            self._groups_with_news.remove(group)
            members = slice(group * self._size, (group + 1) * self._size)
            self.observed[members] = [_joined(self.observed[members])] * self._size
            spread = self.acquired if self._shares_cache else self._acquired_nearby
            spread[members] = [_joined([*self.acquired[members], *spread[members]])] * self._size
