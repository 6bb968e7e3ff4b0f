"""Waves that have taken the same path through the code, so that each instruction runs once for all.

Undefined data is followed with a twin: a second register file whose unwritten bits differ from the first's.
An instruction that reads a register on which the two disagree runs on both. What comes out equal cannot
have depended on undefined data, so no opcode needs a rule of its own and no correct program is accused.
"""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array, mask_to_lanes
from rrfunc.emulator.listing import Statement
from rrfunc.emulator.registers import EXEC, EXEC_BITS, Register, members

if TYPE_CHECKING:
    from rrfunc.emulator.lds import Lds, LdsWrite
    from rrfunc.emulator.memory import GlobalMemory, LocalMemory
    from rrfunc.emulator.skipping import Course

_LONGEST_QUEUE = 63
"""The counters have six bits, and a wave stalls rather than overflow one."""


class Fault(Exception):
    """Wrong code, seen by one wave of a batch. The machine adds the instruction and names the wave."""

    def __init__(self, message: str, wave: int) -> None:
        super().__init__(message)
        self.wave = wave


class Pending(NamedTuple):
    """A memory operation that no wait has covered yet."""

    statement: Statement
    registers: int
    lds_write: "LdsWrite | None"
    on_completion: Callable[[Array], None] | None


class Waves:
    """`scalars` is [register, wave, 1] and `vectors` [register, wave, lane]; `ids` number the waves in the batch."""

    def __init__(
        self, scalars: Array, vectors: Array, memory: "GlobalMemory", lds: "Lds", scratch: "LocalMemory"
    ) -> None:
        self.scalars, self.vectors = scalars, vectors
        self.memory, self.lds, self.scratch = memory, lds, scratch
        self.ids: Array = np.arange(vectors.shape[1])
        self.active: Array | None = None
        """EXEC as [wave, lane] booleans, or None while every lane is on."""
        self.block = 0
        self.course: Course | None = None
        """Present in a rehearsal."""
        self.has_signalled = False
        self.saturates = False
        self.queues: dict[str, list[Pending]] = {"load": [], "store": [], "lds": [], "scalar": []}
        self.pending = 0
        self.lds_write: LdsWrite | None = None
        """What the running instruction wrote to LDS."""
        self.on_completion: Callable[[Array], None] | None = None
        """What follows, for the waves with these ids, when the running instruction completes."""
        self.line = 0
        """Of the running instruction, if the checks are on."""
        self.twin: Waves | None = None
        """Present when the checks are on."""
        self.is_twin = False
        self.undefined = 0
        """The registers on which the twin disagrees. Its copies of the others are stale."""
        self.touched = 0
        """What the running instruction reads or writes."""
        self.forked = False
        """Whether the running instruction must run on the twin too."""
        self.decoded: dict[object, tuple[bytes, Array]] = {}
        self.refresh_active()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.vectors.shape[1:]

    def active_lanes(self) -> Array:
        return np.ones(self.shape, np.bool_) if self.active is None else self.active

    def refresh_active(self) -> None:
        words = self.scalars[EXEC : EXEC + self.shape[1] // 32, :, 0]
        self.active = None if words.min() == 0xFFFFFFFF else mask_to_lanes(words.T)

    def row(self, register: Register) -> Array:
        row: Array = (self.vectors if register.is_vector else self.scalars)[register.row]
        return row

    def fault(self, message: str, guilty: Array | None = None) -> Fault:
        """A fault of the first wave with a true entry in `guilty`, whose first axis is the wave."""
        index = 0 if guilty is None else int(guilty.reshape(len(guilty), -1).any(axis=1).argmax())
        return Fault(message, int(self.ids[index]))

    def subset(self, chosen: Array) -> "Waves":
        part = copy(self)
        part.scalars, part.vectors = self.scalars.compress(chosen, 1), self.vectors.compress(chosen, 1)
        part.ids, part.course, part.decoded = self.ids[chosen], self.course and self.course.subset(chosen), {}
        part.queues = {name: list(queue) for name, queue in self.queues.items()}
        part.twin = self.twin and self.twin.subset(chosen)
        part.refresh_active()
        return part

    def fork(self) -> None:
        """Prepare the twin to repeat the running instruction. Call this before the instruction writes."""
        if self.twin is None or self.forked:
            return
        self.forked, self.twin.saturates = True, self.saturates
        for register in members(self.touched & ~self.undefined):
            self.twin.row(register)[...] = self.row(register)
        if self.undefined & self.touched & EXEC_BITS:
            self.twin.refresh_active()
        else:
            self.twin.active = self.active

    def compare_with(self, twin: "Waves", written: int) -> None:
        for register in members(written):
            if self.row(register).tobytes() != twin.row(register).tobytes():
                self.undefined |= register.bits

    def issue(self, queue: str, statement: Statement, registers: int) -> None:
        self.queues[queue].append(Pending(statement, registers, self.lds_write, self.on_completion))
        self.pending |= registers
        self.lds_write = self.on_completion = None
        if queue != "scalar" and len(self.queues[queue]) > _LONGEST_QUEUE:
            self.wait(queue, _LONGEST_QUEUE)

    def wait(self, queue: str, allowed: int) -> None:
        """Complete all but the `allowed` youngest operations. Scalar loads finish in any order."""
        entries = self.queues[queue]
        count = len(entries) - allowed
        if count <= 0 or (queue == "scalar" and allowed):
            return
        done, self.queues[queue] = entries[:count], entries[count:]
        if finished := [entry.lds_write for entry in done if entry.lds_write]:
            self.lds.complete(self.ids, finished, [e.lds_write for e in entries[count:] if e.lds_write])
        for entry in done:
            if entry.on_completion:
                entry.on_completion(self.ids)
        if any(entry.registers for entry in done):
            self.pending = 0
            for remaining in self.queues.values():
                for entry in remaining:
                    self.pending |= entry.registers
