"""What the tile level means. Each operation sees whole tiles, as arrays of (workgroups, *shape)."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.accesses import GlobalElements
from rrfunc.interpreter.control import execute, run
from rrfunc.interpreter.data import Data
from rrfunc.interpreter.indices import Binding
from rrfunc.interpreter.machine import Lanes
from rrfunc.interpreter.products import as_f64, merged, product
from rrfunc.ir import tiles as ops
from rrfunc.ir.dimensions import LDS, VGPR, ThreadTile
from rrfunc.ir.evaluate import Array
from rrfunc.ir.graph import Statement
from rrfunc.ir.layouts import TileLayout, cut, digit
from rrfunc.ir.operations import LoadGlobal, Role, StoreGlobal
from rrfunc.numerics.dtypes import DataType

Indices = tuple[Array, ...]


class _Tile:
    """A tile in LDS has no lanes of its own, so it is dealt out to them in order."""

    def __init__(self, machine: Lanes, tag: int) -> None:
        node = machine.graph.coordinates.nodes[tag]
        if not isinstance(node, ThreadTile | LDS) or node.layout is None:
            raise InterpreterError(f"{machine.name(tag)} has no layout, so it is no tile")
        self._machine, self._tag, self._in_lds = machine, tag, isinstance(node, LDS)
        self.dtype: DataType = node.dtype
        self.shape: tuple[int, ...] = node.layout.shape
        if isinstance(layout := node.layout, TileLayout):
            self.slots = range(machine.graph.coordinates.node(tag, ThreadTile).slots)
        else:
            self.slots = range(-(-prod(self.shape) // machine.shape[1]))
            flat = digit("slot", 1, len(self.slots)) + digit("workitem", 1, machine.shape[1])
            layout = TileLayout.of(*cut(flat, *self.shape[1:]), shape=self.shape)
        wave, lane = np.divmod(machine.items, machine.wave_size)
        places = {"wave": wave, "lane": lane, "workitem": machine.items, "slot": np.array(self.slots)[:, None]}
        indices = [np.broadcast_to(each, (len(self.slots), len(lane))) for each in layout.at(places)]
        self.held = reduce(np.logical_and, (index < size for index, size in zip(indices, self.shape, strict=True)))
        self.indices: Indices = tuple(np.where(self.held, index, 0) for index in indices)

    def viewed(self, view: TileLayout | None) -> Indices:
        found = self.indices if view is None else view.at(dict(enumerate(self.indices)))
        return tuple(np.broadcast_to(each, self.held.shape) for each in found)

    def registers(self) -> Data:
        if not self._in_lds:
            return self._machine.read(self._tag, self.slots)
        unwritten = self._machine.origins.number("a read of LDS that nothing wrote")
        found: Data | None = self._machine.extensions.get((_Tile, self._tag))
        return found or Data.unwritten((len(self.slots), *self._machine.shape), self.dtype, unwritten)

    def set_registers(self, data: Data) -> None:
        if self._in_lds:
            self._machine.extensions[_Tile, self._tag] = data.where(self._machine.active, self.registers())
        else:
            self._machine.write(self._tag, data, self.slots)

    def read(self) -> Data:
        """Of several copies of an element, the first."""

        def gathered(values: Array) -> Array:
            whole = np.zeros((values.shape[1], *self.shape), values.dtype)
            places = tuple(index[self.held][::-1] for index in self.indices)
            np.moveaxis(whole, 0, -1)[places] = values.swapaxes(1, 2)[self.held][::-1]
            return whole

        return self.registers().each(gathered)

    def write(self, whole: Data, view: TileLayout | None = None) -> None:
        indices = self.viewed(view)
        self.set_registers(whole.each(lambda values: np.moveaxis(values, 0, -1)[indices].swapaxes(1, 2)))


def _elements(
    machine: Lanes, each: Statement, tile: _Tile, indices: Indices, kind: Callable[..., Any]
) -> GlobalElements:
    access, outer = each.operation, machine.scope
    assert isinstance(access, ops.TileAccess)
    machine.scope = {**outer, **{a.tag: Binding.of(i[:, None]) for a, i in zip(access.axes, indices, strict=True)}}
    elements = GlobalElements(machine, kind(tuple(tile.slots), at=access.at, mask=access.mask), each.links)
    elements.live = elements.live & tile.held[:, None]
    machine.scope = outer
    return elements


@execute.register(ops.LoadTile, Lanes)
def _load(load: ops.LoadTile, machine: Lanes, statement: Statement) -> None:
    tile = _Tile(machine, statement.links["TILE"])
    tile.set_registers(_elements(machine, statement, tile, tile.viewed(load.view), LoadGlobal).load())


@execute.register(ops.StoreTile, Lanes)
def _store(_: ops.StoreTile, machine: Lanes, statement: Statement) -> None:
    tile = _Tile(machine, statement.links["TILE"])
    _elements(machine, statement, tile, tile.indices, StoreGlobal).store(tile.registers())


@execute.register(ops.ChangeLayout, Lanes)
def _change(change: ops.ChangeLayout, machine: Lanes, statement: Statement) -> None:
    _Tile(machine, statement.links["DEST"]).write(_Tile(machine, statement.links["TILE"]).read(), change.view)


@execute.register(ops.MultiplyTiles, Lanes)
def _multiply(_: ops.MultiplyTiles, machine: Lanes, statement: Statement) -> None:
    links = statement.links

    def factor(role: Role, scale_role: Role) -> tuple[Array, Array]:
        """Its values, and the poison of each row."""
        tile = _Tile(machine, links[role])
        data = tile.read()
        values, poison = data.values(tile.dtype), data.poison.max(2)
        if scale_role not in links:
            return values, poison
        tag = links[scale_role]
        is_single = isinstance(machine.graph.coordinates.nodes[tag], VGPR)
        scales = machine.read(tag).each(lambda v: v[0, :, :1, None]) if is_single else _Tile(machine, tag).read()
        factors = as_f64(scales.values(machine.dtype(tag))).repeat(tile.shape[1] // scales.codes.shape[2], 2)
        return as_f64(values) * factors, np.maximum(poison, scales.poison.max(2))

    (lhs, rows), (rhs, columns) = factor("LHS", "LHS_SCALE"), factor("RHS", "RHS_SCALE")
    dest = _Tile(machine, links["DEST"])
    old = dest.read()
    poison = np.maximum(old.poison, np.maximum(rows[:, :, None], columns[:, None]))
    dest.write(Data.of(product(lhs, rhs.swapaxes(1, 2), old.values(dest.dtype)), poison))


@execute.register(ops.ReduceTile, Lanes)
def _reduce(reduction: ops.ReduceTile, machine: Lanes, statement: Statement) -> None:
    source = _Tile(machine, statement.links["TILE"])
    data = source.read()
    result = Data.of(merged(reduction.merge, data.values(source.dtype), source.dtype, -1), data.poison.max(-1))
    _Tile(machine, statement.links["DEST"]).write(result)


execute.register(ops.InBatches, Lanes)(lambda _, machine, statement: run(statement.body, machine))
