"""Runs a batch of workgroups: steps its waves through blocks, splits them at branches, matches barriers."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rrfunc.emulator.dispatch import Dispatch
from rrfunc.emulator.isa.decoding import Instruction
from rrfunc.emulator.listing import BARRIERS, Statement
from rrfunc.emulator.memory import GlobalMemory
from rrfunc.emulator.registers import MEMORY_BITS, members, name_of
from rrfunc.emulator.waves import Fault, Waves
from rrfunc.errors import EmulatorError

CALL_OVERHEAD = 16
"""Each instruction costs NumPy as much for being called as for this many waves."""

_FIRST_LOOK_FOR_PROGRESS = 64

_Stop = Literal["ended", "barrier", "spinning"]


class OutOfWork(Exception):
    """The batch has used up the work that it was allowed."""

    def __init__(self, waves: Waves) -> None:
        self.waves = waves


class Batch:
    def __init__(
        self, dispatch: Dispatch, workgroups: Sequence[int], memory: GlobalMemory, checks: bool, allowed: float
    ) -> None:
        self.dispatch, self.program = dispatch, dispatch.program
        self.workgroups, self.checks, self.allowed = workgroups, checks, allowed
        first = dispatch.start(workgroups, memory, checks)
        self.runnable = [first]
        self.memories = (memory, first.lds, first.scratch)
        self.stopped: dict[_Stop, list[Waves]] = {"ended": [], "barrier": [], "spinning": []}
        self.work = 0
        self._iterations: Counter[tuple[int, int]] = Counter()
        self._snapshots: dict[tuple[int, int], tuple[int, list[bytes]]] = {}

    def run(self) -> None:
        with np.errstate(all="ignore"):
            while self.runnable:
                changes = self._changes()
                while self.runnable:
                    waves = self.runnable.pop()
                    self.stopped[self._advance(waves)].append(waves)
                self._release_barriers()
                spinning = self.stopped["spinning"]
                if spinning and not self.runnable and changes == self._changes():
                    self.refuse_endless_wait(spinning[0])
                    return
                self.runnable += spinning
                spinning.clear()

    def error(self, statement: Statement, fault: Fault) -> EmulatorError:
        group, wave = divmod(fault.wave, self.dispatch.waves_per_group)
        where = f"wave {wave} of workgroup {self.dispatch.coordinates(self.workgroups[group])}"
        return EmulatorError(f"{statement}, {where}: {fault}")

    def no_progress(self, waves: Waves, reason: str) -> EmulatorError:
        statement = next(steps[0][0] for steps in self.program.steps[waves.block :] if steps)
        return self.error(statement, waves.fault(f"the launch makes no progress in this loop: {reason}"))

    def refuse_endless_wait(self, waves: Waves) -> None:
        raise self.no_progress(waves, "it waits for memory that no running wave will change")

    def execute(self, waves: Waves) -> None:
        """Run the block at which the waves stand."""
        self.work += self.program.work[waves.block] * (len(waves.ids) + CALL_OVERHEAD)
        twin = waves.twin
        for statement, instruction in self.program.steps[waves.block]:
            try:
                if twin is None:
                    instruction.run(waves)
                else:
                    _run_checked(waves, twin, statement, instruction)
            except Fault as fault:
                raise self.error(statement, fault) from None

    def _advance(self, waves: Waves) -> _Stop:
        program = self.program
        while True:
            if waves.block in program.loops and self._is_spinning(waves):
                return "spinning"
            self.execute(waves)
            if self.work > self.allowed:
                raise OutOfWork(waves)
            block, steps = program.listing.blocks[waves.block], program.steps[waves.block]
            if block.target is None and not block.falls_through:
                return "ended"
            if block.falls_through and waves.block + 1 == len(program.steps):
                last = next(steps[-1][0] for steps in reversed(program.steps) if steps)
                raise self.error(last, waves.fault("the wave runs past the end of the code; s_endpgm is missing"))
            if block.target is None:
                waves.block += 1
                if steps and steps[-1][0].opcode in BARRIERS:
                    return "barrier"
            else:
                self._branch(waves, steps[-1][1], block.target)

    def _branch(self, waves: Waves, instruction: Instruction, target: int) -> None:
        taken = np.ones(1, np.bool_) if instruction.condition is None else instruction.condition(waves)
        if taken.all():
            waves.block = target
            return
        if taken.any():
            leaving = waves.subset(taken)
            leaving.block = target
            self.runnable.append(leaving)
            vars(waves).update(vars(waves.subset(~taken)))
        waves.block += 1

    def _changes(self) -> int:
        return sum(memory.changes for memory in self.memories)

    def _is_spinning(self, waves: Waves) -> bool:
        """Whether all that steers these waves is as it was on an earlier iteration, found by Brent's method."""
        key = (id(waves), waves.block)
        self._iterations[key] += 1
        iterations = self._iterations[key]
        if iterations < _FIRST_LOOK_FOR_PROGRESS:
            return False
        needed = self.program.steering.needs[waves.block]
        reads_memory = bool(needed & MEMORY_BITS)
        state = (self._changes() * reads_memory, [waves.row(register).tobytes() for register in members(needed)])
        if state == self._snapshots.get(key):
            if not reads_memory:
                raise self.no_progress(waves, "nothing that could end it ever changes")
            del self._iterations[key], self._snapshots[key]
            return True
        if iterations.bit_count() == 1:
            self._snapshots[key] = state
        return False

    def _groups(self, stop: _Stop) -> list[int]:
        return [int(wave) // self.dispatch.waves_per_group for waves in self.stopped[stop] for wave in waves.ids]

    def _release_barriers(self) -> None:
        waiting, self.stopped["barrier"] = self.stopped["barrier"], []
        held, ended = self._groups("spinning"), self._groups("ended") if self.checks else []
        for waves in waiting:
            groups = waves.ids // self.dispatch.waves_per_group
            if ended and (abandoned := np.isin(groups, ended)).any():
                raise self._abandoned_barrier(waves, waves.fault("", abandoned).wave)
            self._credit_late_wait(waves, waiting)
            if not held or not (stays := np.isin(groups, held)).any():
                self.runnable.append(waves)
                continue
            self.stopped["barrier"].append(waves.subset(stays))
            if not stays.all():
                self.runnable.append(waves.subset(~stays))
        if self.runnable:
            self.runnable[0].lds.pass_barrier()
        for waves in self.runnable:
            if waves.memory.ordering:
                waves.memory.ordering.pass_barrier(waves)

    def _credit_late_wait(self, waves: Waves, waiting: list[Waves]) -> None:
        """Among staggered waves, an LDS wait that directly follows the barrier counts as standing before it.

        Triton's ping-pong loops have this form. It is safe because LDS serves all waves in one order, as
        LLVM's memory model states; everywhere else the stricter rule holds. Loads into LDS get no such credit.
        """
        steps, size = self.program.steps[waves.block], self.dispatch.waves_per_group
        if steps and "lds" in (waits := steps[0][1].waits):
            elsewhere = [other.ids // size for other in waiting if other.block != waves.block]
            if elsewhere and np.isin(waves.ids // size, np.concatenate(elsewhere)).all():
                waves.wait("lds", waits["lds"])

    def _abandoned_barrier(self, waves: Waves, wave: int) -> EmulatorError:
        size = self.dispatch.waves_per_group
        absent = min(int(i) % size for other in self.stopped["ended"] for i in other.ids if i // size == wave // size)
        message = f"wave {absent} never reaches this barrier: it has ended after fewer barriers"
        return self.error(self.program.steps[waves.block - 1][-1][0], Fault(message, wave))


def _run_checked(waves: Waves, twin: Waves, statement: Statement, instruction: Instruction) -> None:
    waves.line = statement.line
    waves.touched = touched = instruction.uses | instruction.defines
    if touched & waves.pending:
        _refuse_early_use(waves, instruction)
    undefined = waves.undefined
    if undefined & (instruction.uses if waves.active is None else touched):
        waves.fork()
    instruction.run(waves)
    if undefined & instruction.defines:
        waves.undefined &= ~instruction.defines
    if waves.forked:
        waves.forked = False
        if instruction.runs_on_twin:
            instruction.run(twin)
            waves.compare_with(twin, instruction.defines)
    if instruction.queue:
        waves.issue(instruction.queue, statement, instruction.loads)


def _refuse_early_use(waves: Waves, instruction: Instruction) -> None:
    for name, queue in waves.queues.items():
        touched = instruction.uses | instruction.defines
        if name == instruction.queue and name != "scalar":
            # Loads of one queue land in order, so a later one may take over the register.
            touched &= ~instruction.loads | (instruction.traffic.uses if instruction.traffic else instruction.uses)
        for entry in queue:
            if early := entry.registers & touched:
                register = name_of(min(members(early)))
                raise waves.fault(f"{register} is used before the wait that completes its load ({entry.statement})")
