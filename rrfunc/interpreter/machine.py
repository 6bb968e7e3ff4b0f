"""The state of a running graph: as whole tensors before lowering, and as the lanes of workgroups after it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.data import NO_POISON, Data, Origins, spread_poison
from rrfunc.interpreter.indices import Binding, IndexCache, Scope
from rrfunc.interpreter.lds import Arena
from rrfunc.interpreter.memory import Memory
from rrfunc.interpreter.races import Races
from rrfunc.ir import dimensions as d
from rrfunc.ir.evaluate import Array, evaluate
from rrfunc.ir.expressions import Argument, Coordinate, DataFlowTag, Expr
from rrfunc.ir.forms.infix import Notation
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import DataType

_LANES_AT_ONCE = 4096


def workgroup_batches(graph: KernelGraph, count: int) -> Iterator[Array]:
    """No workgroup waits for another, so they run in batches, which bounds the memory taken."""
    batch = max(_LANES_AT_ONCE // graph.workgroup_size, 1)
    return (np.arange(first, min(first + batch, count)) for first in range(0, count, batch))


class Machine:
    """`active` says where the current statement runs, and `scope` holds the coordinates set around it."""

    def __init__(
        self, graph: KernelGraph, arguments: Mapping[str, int], memories: Mapping[str, Memory], origins: Origins
    ) -> None:
        self.graph = graph
        self.arguments = arguments
        self.memories = memories
        self.origins = origins
        self.name = Notation(graph.coordinates.nodes).name
        self.active: Array = np.ones((), bool)
        self.scope: Scope = {}
        self.storage: dict[int, Data] = {}
        self.extensions: dict[Any, Any] = {}
        """The state of operations that are defined elsewhere."""
        self._indices = IndexCache(self._index_leaf)

    def memory(self, user: d.User) -> Memory:
        if user.parameter is None or user.parameter not in self.memories:
            raise InterpreterError(f"the kernel has no parameter {user.parameter!r}")
        return self.memories[user.parameter]

    def dtype(self, tag: int) -> DataType:
        return self.graph.coordinates.node(tag, d.Storage).dtype

    def value(self, expr: Expr, scope: Scope | None = None, count: int = 1) -> Data:
        """The expression for `count` elements of the tiles that it reads."""
        scope = self.scope if scope is None else scope
        stored = {leaf: self._stored(leaf, count) for leaf in leaves(expr) if isinstance(leaf, DataFlowTag)}
        if not stored:
            return Data.of(self._indices(expr, scope))

        def leaf(each: Any) -> Array:
            return stored[each].values(each.dtype) if each in stored else self._indices(each, scope)

        poison: dict[Expr, Array] = {each: data.poison for each, data in stored.items()}
        return Data.of(evaluate(expr, leaf), spread_poison(expr, poison, leaf))

    def index(self, expr: Expr, scope: Scope | None = None) -> Array:
        """An expression that decides an address or a branch, and so must not be poison."""
        data = self.value(expr, scope)
        if data.poison is not NO_POISON and (poison := data.poison * self.active).any():
            raise InterpreterError(f"it depends on {self.origins.of(poison)}")
        return data.values(expr.dtype)

    def control_value(self, expr: Expr) -> Array:
        """A condition or a bound, in a shape that broadcasts to that of `active`."""
        raise NotImplementedError

    def check_uniform(self, values: Array, what: str, *, in_workgroup: bool) -> None:
        """The active lanes of each wave, or of each workgroup, must agree on `values`."""

    def write(self, tag: int, data: Data, slots: Any = (0,)) -> None:
        raise NotImplementedError

    def _read_leaf(self, leaf: DataFlowTag, count: int) -> Data:
        raise NotImplementedError

    def _stored(self, leaf: DataFlowTag, count: int) -> Data:
        if leaf.dtype is not self.dtype(leaf.tag):
            raise InterpreterError(f"it reads {self.name(leaf.tag)}, of {self.dtype(leaf.tag)}, as {leaf.dtype}")
        return self._read_leaf(leaf, count)

    def _variable(self, tag: int, shape: tuple[int, ...]) -> Data:
        if tag not in self.storage:
            poison_code = self.origins.number(f"a read of {self.name(tag)} before anything wrote it")
            self.storage[tag] = Data.unwritten(shape, self.dtype(tag), poison_code)
        return self.storage[tag]

    def _index_leaf(self, leaf: Expr, scope: Scope) -> Array:
        if isinstance(leaf, Coordinate):
            return scope[leaf.tag].values if leaf.tag in scope else self._hardware_index(leaf.tag)
        if isinstance(leaf, Argument) and leaf.name in self.arguments:
            return np.array(self.arguments[leaf.name], np.int64)
        raise InterpreterError(f"no parameter gives a value to {leaf!r}")

    def _hardware_index(self, tag: int) -> Array:
        raise InterpreterError(f"it needs the index of {self.name(tag)}, which nothing around it sets")


class Tensors(Machine):
    """Each variable is one NumPy array."""

    def control_value(self, expr: Expr) -> Array:
        values = self.index(expr)
        if values.size != 1:
            raise InterpreterError("before lowering, conditions and bounds can read only scalars")
        return values.reshape(())

    def read(self, tag: int) -> Data:
        return self._variable(tag, ())

    def write(self, tag: int, data: Data, slots: Any = (0,)) -> None:
        self.storage[tag] = data

    def _read_leaf(self, leaf: DataFlowTag, count: int) -> Data:
        return self.read(leaf.tag)


class Lanes(Machine):
    """Some workgroups in lockstep. Arrays broadcast to (slots, workgroups, lanes of a workgroup)."""

    def __init__(self, identities: Array, grid: tuple[int, ...], *launch: Any) -> None:
        super().__init__(*launch)
        self.identities = identities
        self.groups = np.unravel_index(identities, grid, order="F")
        """The workgroups' numbers along each axis of the grid."""
        self.wave_size = self.graph.target.wave_size
        self.shape = len(identities), self.graph.workgroup_size
        self.items = np.arange(self.shape[1])

    @cached_property
    def lds(self) -> Arena:
        return Arena(self.graph, self.shape[0], self.origins)

    @cached_property
    def races(self) -> Races | None:
        if "add_barriers" not in self.graph.facts:
            return None
        return Races(self.shape[0], self.shape[1] // self.wave_size, self.lds.cells)

    def by_wave(self, values: Array) -> Array:
        """(workgroups, waves, lanes of a wave)"""
        return np.broadcast_to(values, self.shape).reshape(self.shape[0], -1, self.wave_size)

    def active_waves(self) -> Array:
        return np.asarray(self.by_wave(self.active).any(2))

    def control_value(self, expr: Expr) -> Array:
        values = self.index(expr)
        return values[0] if values.ndim == 3 else values

    def check_uniform(self, values: Array, what: str, *, in_workgroup: bool) -> None:
        if values.shape[-1:] in ((), (1,)):
            return
        values, active = self.by_wave(values).astype(np.int64), self.by_wave(self.active)
        axes, limits = (1, 2) if in_workgroup else 2, np.iinfo(np.int64)
        if (
            values.min(axes, where=active, initial=limits.max) < values.max(axes, where=active, initial=limits.min)
        ).any():
            raise InterpreterError(f"{what} differs between the lanes of a {'workgroup' if in_workgroup else 'wave'}")

    def bind_elements(self, tag: int, first: int, count: int) -> Scope:
        return {**self.scope, tag: Binding((first, count), np.arange(first, first + count).reshape(-1, 1, 1))}

    def read(self, tag: int, slots: Any = (0,)) -> Data:
        """A copy. A `VGPR` is one value, whatever the slots."""
        return self._registers(tag).take(self._rows(tag, slots))

    def write(self, tag: int, data: Data, slots: Any = (0,)) -> None:
        registers, rows = self._registers(tag), self._rows(tag, slots)
        if data.codes.itemsize != registers.codes.itemsize:
            raise InterpreterError(
                f"it puts {data.codes.itemsize}-byte values in {self.name(tag)}, of {self.dtype(tag)}"
            )
        registers.put(rows, data if self.active.all() else data.where(self.active, registers.take(rows)))

    def _read_leaf(self, leaf: DataFlowTag, count: int) -> Data:
        return self.read(leaf.tag, [leaf.slot + each * leaf.step for each in range(count)])

    def _registers(self, tag: int) -> Data:
        if tag in self.storage:
            return self.storage[tag]
        node = self.graph.coordinates.node(tag, d.Storage)
        if not isinstance(node, d.ThreadTile | d.VGPR):
            raise InterpreterError(f"{self.name(tag)} is a whole tensor, which a lowered graph cannot hold")
        return self._variable(tag, (node.slots if isinstance(node, d.ThreadTile) else 1, *self.shape))

    def _rows(self, tag: int, slots: Any) -> list[int]:
        node = self.graph.coordinates.nodes[tag]
        if not isinstance(node, d.ThreadTile):
            return [0] * len(slots)
        if not 0 <= min(slots) <= max(slots) < node.slots:
            raise InterpreterError(
                f"it uses slots {min(slots)} to {max(slots)} of the {node.slots} in {self.name(tag)}"
            )
        return list(slots)

    def _hardware_index(self, tag: int) -> Array:
        match self.graph.coordinates.nodes.get(tag):
            case d.Workgroup(dim=dim) if dim < len(self.groups):
                return self.groups[dim][:, None]
            case d.Workitem():
                return self.items
            case d.Wavefront():
                return self.items // self.wave_size
            case d.Lane():
                return self.items % self.wave_size
        return super()._hardware_index(tag)
