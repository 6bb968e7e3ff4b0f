"""Loads and stores of a lowered graph. Each element goes where the edges, or the access's address, send it."""

from functools import cached_property

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.control import execute
from rrfunc.interpreter.data import NO_POISON, Data
from rrfunc.interpreter.indices import Binding, Scope
from rrfunc.interpreter.machine import Lanes
from rrfunc.interpreter.races import COPY, STORE
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import LDS, FreeAxis, SubDimension, User
from rrfunc.ir.evaluate import Array
from rrfunc.ir.expressions import TRUE
from rrfunc.ir.graph import Links, Statement
from rrfunc.ir.indexing import Coordinates, Direction, defining_edge, direction_of, index_of, sides

_TRANSPOSED_LANES = 16


class _Elements:
    """The elements that one access moves. `live` says which of them do move, and `places` at which bit."""

    def __init__(self, machine: Lanes, access: ops.Access, links: Links, tag: int, bits: int) -> None:
        self.machine, self.bits = machine, bits
        self._access, self._tag = access, tag
        self.shape = len(access.slots), *machine.shape
        self._outer = machine.scope
        if "ELEMENT" in links:
            self._outer = machine.bind_elements(links["ELEMENT"], access.first, len(access.slots))
        self.live = machine.active
        if access.mask is not TRUE:
            self.live = self.live & machine.index(access.mask, self._outer)
        self.places = self.index(tag) if access.address is None else self._addressed(access.address)

    @cached_property
    def _inner(self) -> Scope:
        at = {axis.tag: Binding.of(self.machine.index(value, self._outer)) for axis, value in self._access.at}
        return {**self._outer, **at}

    def index(self, tag: int) -> Array:
        expr = index_of(self.machine.graph.coordinates, tag, direction_of(self._access))
        return self.machine.index(expr, self._inner)

    def _addressed(self, address: ops.Address) -> Array:
        machine = self.machine
        lane, uniform, bit = (machine.index(part) for part in (address.lane, address.uniform, address.bit))
        machine.check_uniform(uniform, "the uniform part of its address", in_workgroup=False)
        if isinstance(self._access, ops.GlobalAccess) and self._access.buffered:
            self.live = self.live & (lane < ops.OUT_OF_RANGE)
            # In a large tensor the uniform part moves the buffer itself, either way.
            is_large = machine.graph.coordinates.node(self._tag, User).large
            if (self.live & ((lane < 0) | ((uniform < 0) & (not is_large)) | (address.constant < 0))).any():
                raise InterpreterError("a part of its offset into the buffer is negative")
        first = address.constant + address.bias + uniform + lane
        if (self.live & (first % address.align != 0)).any():
            raise InterpreterError(f"its address is not a multiple of {address.align} bytes")
        return np.asarray(first * 8 + bit + np.arange(self.shape[0]).reshape(-1, 1, 1) * self.bits)

    @cached_property
    def _chosen(self) -> Array | None:
        return None if self.live.all() else np.broadcast_to(self.live, self.shape)

    def pick(self, values: Array) -> Array:
        """The entries of the live elements, in one row."""
        whole = np.empty(self.shape, values.dtype)
        whole[...] = values
        return whole.reshape(-1) if self._chosen is None else whole[self._chosen]

    def spread(self, picked: Data) -> Data:
        """The inverse of `pick`, with zeros for the others."""

        def spread(values: Array) -> Array:
            if self._chosen is None and values.ndim:
                return values.reshape(self.shape)
            whole = np.zeros(self.shape, values.dtype)
            whole[... if self._chosen is None else self._chosen] = values
            return whole

        return Data(spread(picked.codes), spread(picked.poison) if picked.poison.any() else NO_POISON)


def _sub_dimensions(coordinates: Coordinates, tag: int, direction: Direction) -> list[int]:
    """Those that the index of `tag` is made from."""
    key = "sub_dimensions", tag, direction
    if key not in coordinates.memo:
        node = coordinates.nodes[tag]
        below = () if isinstance(node, FreeAxis) else sides(defining_edge(coordinates, tag, direction), direction)[0]
        found = [each for inner in below for each in _sub_dimensions(coordinates, inner, direction)]
        coordinates.memo[key] = list(dict.fromkeys([tag] * isinstance(node, SubDimension) + found))
    return coordinates.memo[key]  # type: ignore[no-any-return]


class GlobalElements(_Elements):
    def __init__(self, machine: Lanes, access: ops.GlobalAccess, links: Links) -> None:
        coordinates, tag = machine.graph.coordinates, links["USER"]
        self.user = coordinates.node(tag, User)
        super().__init__(machine, access, links, tag, self.user.bits)
        if access.address is None:
            self.places = self.places * self.bits
        if not access.masked:
            for axis in _sub_dimensions(coordinates, tag, direction_of(access)):
                index = self.index(axis)
                self.live = (
                    self.live & (index >= 0) & (index < machine.index(coordinates.node(axis, SubDimension).size))
                )

    def _workgroups(self) -> Array | None:
        shared = self.machine.memory(self.user).parameter.role != "input"
        return self.pick(self.machine.identities[:, None]) if shared else None

    def load(self) -> Data:
        places = self.pick(self.places)
        if self.user.parameter is None:
            return self.spread(Data.of((places // self.bits).astype(self.user.dtype.numpy)))
        return self.spread(self.machine.memory(self.user).load(places, self.bits, self._workgroups()))

    def store(self, data: Data) -> None:
        memory = self.machine.memory(self.user)
        memory.store(self.pick(self.places), self.bits, data.each(self.pick), self._workgroups())


class _Local(_Elements):
    def __init__(self, machine: Lanes, access: ops.LDSAccess, links: Links) -> None:
        tag = links["LDS"]
        lds = machine.graph.coordinates.node(tag, LDS)
        super().__init__(machine, access, links, tag, lds.dtype.bits)
        buffer = machine.index(access.buffer)
        if (self.live & ((buffer < 0) | (buffer >= lds.buffers))).any():
            raise InterpreterError(f"it names a buffer that is not among the {lds.buffers} of {machine.name(tag)}")
        start = (machine.lds.offsets[tag] + buffer * lds.size) * 8
        if access.address is None:
            self.places = start + self.places
        if isinstance(access, ops.LoadLDSTile) and access.transposed:
            self.places = (
                np.broadcast_to(self.places, self.shape)[0] + np.arange(self.shape[0])[:, None, None] * self.bits
            )
        inside = self.places - start
        if (self.live & ((inside < 0) | (inside > lds.size * 8 - self.bits))).any():
            raise InterpreterError(f"it reaches outside its {lds.size}-byte buffer of {machine.name(tag)}")
        self._cells = machine.lds.locate(
            self.pick(np.arange(self.shape[1])[:, None]), self.pick(self.places), self.bits
        )

    def _waves(self) -> Array:
        return self.pick(self.machine.items // self.machine.wave_size)

    def load(self) -> Data:
        if self.machine.races:
            self.machine.races.read(self._cells, self._waves())
        return self.spread(self.machine.lds.load(self._cells))

    def store(self, data: Data, kind: int) -> None:
        if data.codes.itemsize != -(-self.bits // 8):
            raise InterpreterError(f"it stores {data.codes.itemsize}-byte values as elements of {self.bits} bits")
        changed = self.machine.lds.store(self._cells, data.each(self.pick))
        if self.machine.races:
            self.machine.races.write(kind, self._cells, self._waves(), changed)


@execute.register(ops.LoadGlobal, Lanes)
def _load_global(load: ops.LoadGlobal, machine: Lanes, statement: Statement) -> None:
    machine.write(statement.links["TILE"], GlobalElements(machine, load, statement.links).load(), load.slots)


@execute.register(ops.StoreGlobal, Lanes)
def _store_global(store: ops.StoreGlobal, machine: Lanes, statement: Statement) -> None:
    GlobalElements(machine, store, statement.links).store(machine.read(statement.links["TILE"], store.slots))


@execute.register(ops.AtomicAdd, Lanes)
def _atomic_add(add: ops.AtomicAdd, machine: Lanes, statement: Statement) -> None:
    """Elements that meet at one place take turns, in the order of their slots, workgroups and lanes."""
    elements = GlobalElements(machine, add, statement.links)
    memory, dtype = machine.memory(elements.user), elements.user.dtype
    places, addends = (
        elements.pick(elements.places),
        machine.read(statement.links["TILE"], add.slots).each(elements.pick),
    )
    old, waiting = addends.each(np.zeros_like), np.arange(places.size)
    while waiting.size:
        first = np.unique(places[waiting], return_index=True)[1]
        turn, waiting = waiting[first], np.delete(waiting, first)
        old.put(turn, memory.load(places[turn], elements.bits))
        total = old.values(dtype)[turn] + addends.values(dtype)[turn]
        memory.store(places[turn], elements.bits, Data.of(total, np.maximum(old.poison[turn], addends.poison[turn])))
    if "DEST" in statement.links:
        machine.write(statement.links["DEST"], elements.spread(old), add.slots)


@execute.register(ops.LoadLDSTile, Lanes)
def _load_lds(load: ops.LoadLDSTile, machine: Lanes, statement: Statement) -> None:
    def transposed(values: Array) -> Array:
        if not values.ndim:
            return values
        joined = np.moveaxis(values, 0, 2).reshape(machine.shape[0], -1, len(values), _TRANSPOSED_LANES)
        return np.moveaxis(joined, 2, 0).reshape(values.shape)

    data = _Local(machine, load, statement.links).load()
    machine.write(statement.links["TILE"], data.each(transposed) if load.transposed else data, load.slots)


@execute.register(ops.StoreLDSTile, Lanes)
def _store_lds(store: ops.StoreLDSTile, machine: Lanes, statement: Statement) -> None:
    _Local(machine, store, statement.links).store(machine.read(statement.links["TILE"], store.slots), STORE)


@execute.register(ops.LoadTileDirect2LDS, Lanes)
def _load_direct(copy: ops.LoadTileDirect2LDS, machine: Lanes, statement: Statement) -> None:
    destination = _Local(machine, copy.store, statement.links)
    count, lanes = destination.shape[0], machine.items % machine.wave_size
    start = destination.places - (lanes * count + np.arange(count)[:, None, None]) * destination.bits
    starts = np.broadcast_to(start, destination.shape).reshape(count, machine.shape[0], -1, machine.wave_size)
    if (np.ptp(starts, axis=(0, 3)) * machine.active_waves()).any():
        raise InterpreterError("its lanes are not back to back in LDS")
    destination.store(GlobalElements(machine, copy.load, statement.links).load(), COPY)
    if machine.races:
        machine.races.start_copy(machine.active_waves())
