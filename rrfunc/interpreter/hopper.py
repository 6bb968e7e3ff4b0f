"""Hopper's rings and bulk transfers.

All that is asynchronous happens at its worst time, so a missing wait shows in the results. The producer runs as far
ahead as the ring lets it. A load spoils its buffer when it is issued, and fills it only when the stage is awaited.
A store reads LDS only when a wait covers it.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.control import execute, run
from rrfunc.interpreter.data import Data
from rrfunc.interpreter.machine import Lanes
from rrfunc.ir import hopper as ops
from rrfunc.ir.dimensions import LDS, User
from rrfunc.ir.evaluate import Array
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import Statement


def swizzled(addresses: Array, span: int) -> Array:
    return np.asarray(addresses ^ (addresses >> 7) % (span // 16) << 4)


def of_each_wave(machine: Lanes, expr: Expr) -> Array:
    """(workgroups, waves)"""
    return machine.by_wave(machine.control_value(expr))[:, :, 0]


class InFlight:
    """The batches of work that each workgroup has issued, and has not yet waited for."""

    def __init__(self) -> None:
        self._batches: list[tuple[Array, list[Callable[[Array], None]]]] = []

    def add(self, workgroups: Array, work: list[Callable[[Array], None]]) -> None:
        """Each of `work` is given those of these workgroups for which it is to be done."""
        self._batches.append((workgroups.copy(), work))

    def wait(self, workgroups: Array, pending: int) -> None:
        left = sum((issuers.astype(int) for issuers, _ in self._batches), np.zeros(len(workgroups), int))
        for issuers, work in self._batches:
            due = issuers & workgroups & (left > pending)
            left -= issuers
            issuers &= ~due
            for each in work if due.any() else ():
                each(due)
        self._batches = [batch for batch in self._batches if batch[0].any()]


def state_of(machine: Lanes, key: object, make: Callable[[], Any]) -> Any:
    if key not in machine.extensions:
        machine.extensions[key] = make()
    return machine.extensions[key]


class _Stage:
    """One stage of one workgroup's ring. `fills` and `frees` count the phases that its barriers have completed."""

    def __init__(self) -> None:
        self.fills = self.frees = self.releases = self.missing_bytes = 0
        self.is_claimed = False
        self.landing: list[tuple[Array, Data]] = []

    def count(self, size: int) -> None:
        self.missing_bytes += size
        if self.is_claimed and not self.missing_bytes:
            self.fills, self.is_claimed = self.fills + 1, False


class _Rings:
    """`queues` has what each workgroup's producer has yet to do. A step returns False while it must wait."""

    def __init__(self, machine: Lanes) -> None:
        self.cluster = prod(machine.graph.schedule.cluster or ())
        self.opened: set[int] = set()
        self.queues: list[deque[Callable[[], bool]]] = [deque() for _ in machine.identities]
        self._stages: dict[tuple[int, int, int], _Stage] = defaultdict(_Stage)

    def stage(self, statement: Statement, workgroup: int, buffer: int) -> _Stage:
        if statement.links["BARRIER"] not in self.opened:
            raise InterpreterError("no OpenRing has come before it")
        return self._stages[statement.links["BARRIER"], workgroup, buffer]

    def peers(self, workgroup: int) -> range:
        first = workgroup - workgroup % self.cluster
        if first + self.cluster > len(self.queues):
            raise InterpreterError(f"the workgroups do not make whole clusters of {self.cluster}")
        return range(first, first + self.cluster)

    def produce(self) -> None:
        for queue in self.queues:
            while queue and queue[0]():
                queue.popleft()


def _rings(machine: Lanes) -> _Rings:
    found: _Rings = state_of(machine, _Rings, lambda: _Rings(machine))
    return found


def _each_workgroup(machine: Lanes, *expressions: Expr) -> list[list[int]]:
    """For each active workgroup: its place in the batch, then these values."""
    columns = [np.arange(machine.shape[0]), *(of_each_wave(machine, expr)[:, 0] for expr in expressions)]
    return np.stack(columns, 1)[machine.active_waves().any(1)].tolist()  # type: ignore[no-any-return]


execute.register(ops.OpenRing, Lanes)(lambda _, machine, each: _rings(machine).opened.add(each.links["BARRIER"]))


@execute.register(ops.Producer, Lanes)
def _producer(_: ops.Producer, machine: Lanes, statement: Statement) -> None:
    run(statement.body, machine)
    _rings(machine).produce()


@execute.register(ops.ClaimStage, Lanes)
def _claim(claim: ops.ClaimStage, machine: Lanes, statement: Statement) -> None:
    def claimed(stage: _Stage, phase: int) -> bool:
        if stage.frees % 2 != phase:
            return False
        if claim.size:
            stage.is_claimed = True
            stage.count(claim.size)
        return True

    rings = _rings(machine)
    for workgroup, buffer, phase in _each_workgroup(machine, claim.buffer, claim.phase):
        rings.queues[workgroup].append(partial(claimed, rings.stage(statement, workgroup, buffer), phase))


@execute.register(ops.AwaitStage, Lanes)
def _await(wait: ops.AwaitStage, machine: Lanes, statement: Statement) -> None:
    for workgroup, buffer, phase in _each_workgroup(machine, wait.buffer, wait.phase):
        stage = _rings(machine).stage(statement, workgroup, buffer)
        if stage.fills % 2 == phase:
            raise InterpreterError(f"it waits for ever, since nothing fills stage {buffer}")
        while stage.landing:
            machine.lds.store(*stage.landing.pop(0))


@execute.register(ops.ReleaseStage, Lanes)
def _release(release: ops.ReleaseStage, machine: Lanes, statement: Statement) -> None:
    rings, waves = _rings(machine), machine.active_waves()
    for workgroup, buffer in _each_workgroup(machine, release.buffer):
        for peer in rings.peers(workgroup):
            stage = rings.stage(statement, peer, buffer)
            stage.releases += int(waves[workgroup].sum())
            stage.frees = stage.releases // (waves.shape[1] * rings.cluster)
    rings.produce()


class _Box:
    """Where each element of a transfer's box is: in the tensor, if it is `inside`, and in LDS."""

    def __init__(self, machine: Lanes, statement: Statement, buffer: int, offset: int, origin: list[int]) -> None:
        transfer, coordinates = statement.operation, machine.graph.coordinates
        assert isinstance(transfer, ops.BulkTransfer)
        tensor, lds = transfer.tensor, coordinates.node(statement.links["LDS"], LDS)
        self._machine, self.bits = machine, lds.dtype.bits
        self.memory = machine.memory(coordinates.node(statement.links["USER"], User))
        sizes, strides = ([int(machine.index(e)) for e in each] for each in (tensor.sizes, tensor.strides))
        if any(each % 16 for each in (origin[0] * tensor.element_bytes, *strides)) or offset % (8 * tensor.span):
            raise InterpreterError("its box is not aligned as TMA needs")
        if not (0 <= buffer < lds.buffers and 0 <= offset <= lds.size - tensor.span * tensor.lines):
            raise InterpreterError(f"it reaches outside its buffer of {machine.name(statement.links['LDS'])}")
        line, bit = np.meshgrid(np.arange(tensor.lines), np.arange(0, 8 * tensor.span, self.bits), indexing="ij")
        indices: list[Any] = [origin[0] + bit // (8 * tensor.element_bytes), origin[1] + line, *origin[2:]]
        if isinstance(transfer, ops.BulkStore):
            sizes[0] += -sizes[0] % (16 // tensor.element_bytes)
        self.inside = np.ones(line.shape, bool)
        for index, size in zip(indices, sizes, strict=True):
            self.inside &= (index >= 0) & (index < size)
        steps = sum(index * stride for index, stride in zip(indices[1:], strides, strict=True))
        self.places = (8 * (steps + origin[0] * tensor.element_bytes) + bit)[self.inside]
        start = lds_start(machine, statement.links["LDS"], np.asarray(buffer))
        self._in_lds = 8 * swizzled(start + offset + line * tensor.span + bit // 8, tensor.span) + bit % 8

    def cells(self, workgroup: int, chosen: Any = ...) -> Array:
        return self._machine.lds.locate(np.asarray(workgroup), self._in_lds[chosen].reshape(-1), self.bits)


def lds_start(machine: Lanes, tag: int, buffer: Array) -> Array:
    """The swizzle goes by the address, and is the same in every buffer only if each is aligned."""
    lds = machine.graph.coordinates.node(tag, LDS)
    if lds.size % 1024 or machine.lds.offsets[tag] % 1024:
        raise InterpreterError(f"the buffers of {machine.name(tag)} do not start on multiples of 1024 bytes")
    return np.asarray(machine.lds.offsets[tag] + buffer * lds.size)


@execute.register(ops.BulkLoad, Lanes)
def _bulk_load(load: ops.BulkLoad, machine: Lanes, statement: Statement) -> None:
    rings, spoilt = _rings(machine), np.asarray(machine.origins.number("LDS that a bulk load was still filling"))

    def issued(workgroup: int, buffer: int, offset: int, *origin: int) -> bool:
        box = _Box(machine, statement, buffer, offset, list(origin))
        found = box.memory.load(box.places, box.bits)
        data = Data(np.zeros(box.inside.size, found.codes.dtype), np.zeros(box.inside.size, found.poison.dtype))
        data.put(box.inside.reshape(-1), found)
        for peer in rings.peers(workgroup) if load.shared else [workgroup]:
            if "BARRIER" in statement.links:
                stage = rings.stage(statement, peer, buffer)
                machine.lds.store(box.cells(peer), Data(data.codes, spoilt))
                stage.landing.append((box.cells(peer), data))
                stage.count(-load.tensor.span * load.tensor.lines)
            else:
                machine.lds.store(box.cells(peer), data)
        return True

    for values in _each_workgroup(machine, load.buffer, load.offset, *load.origin):
        if "BARRIER" in statement.links:
            rings.queues[values[0]].append(partial(issued, *values))
        else:
            issued(*values)


@execute.register(ops.BulkStore, Lanes)
def _bulk_store(store: ops.BulkStore, machine: Lanes, statement: Statement) -> None:
    waves = machine.active_waves()
    values = np.stack([of_each_wave(machine, expr) for expr in (store.buffer, store.offset, *store.origin)], 2)

    def stored(workgroups: Array) -> None:
        for workgroup, wave in np.argwhere(waves & workgroups[:, None]):
            buffer, offset, *origin = values[workgroup, wave].tolist()
            box = _Box(machine, statement, buffer, offset, origin)
            box.memory.store(box.places, box.bits, machine.lds.load(box.cells(workgroup, box.inside)))

    state_of(machine, ops.BulkStore, InFlight).add(waves.any(1), [stored])


@execute.register(ops.AwaitStores, Lanes)
def _await_stores(wait: ops.AwaitStores, machine: Lanes, _: Statement) -> None:
    state_of(machine, ops.BulkStore, InFlight).wait(machine.active_waves().any(1), wait.pending)
