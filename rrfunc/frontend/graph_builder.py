"""A graph in the making: its loads, stores and assignments, and the sizes that they must agree on."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from attrs import evolve
from pyrsistent import pmap

from rrfunc.errors import CommandError
from rrfunc.frontend.parameters import Key
from rrfunc.frontend.uses import ROWS, Use
from rrfunc.ir import edges
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import VGPR, Dimension, Linear, MacroTile, Storage, SubDimension, User
from rrfunc.ir.expressions import ONE, ZERO, DataFlowTag, Equal, Expr, Literal, Multiply
from rrfunc.ir.graph import Hypergraph, Links
from rrfunc.ir.scratch import user_of
from rrfunc.ir.signature import Assumption, Parameter
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import DataType

Node = TypeVar("Node")


class Growing(Generic[Node]):
    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.edges: dict[int, edges.Edge] = {}

    @property
    def next_tag(self) -> int:
        return len(self.nodes) + len(self.edges) + 1

    def add(self, node: Node) -> int:
        self.nodes[tag := self.next_tag] = node
        return tag

    def connect(self, kind: type[edges.Edge], sources: Iterable[int], destinations: Iterable[int]) -> None:
        self.edges[self.next_tag] = kind(tuple(sources), tuple(destinations))

    def freeze(self) -> Hypergraph[Node]:
        return Hypergraph(pmap(self.nodes), pmap(self.edges), self.next_tag)


class Size(NamedTuple):
    """A size, and what to call it in a message."""

    expr: Expr
    name: str


def size_of(parameter: Parameter, axis: int) -> Size:
    return Size(parameter.sizes[axis], f"axis {axis} of {parameter.label}")


def sub_dimensions(parameter: Parameter) -> list[SubDimension]:
    strides = list(parameter.strides)
    if parameter.layout and parameter.k_axis == len(strides) - 2:
        strides[-2:] = reversed(strides[-2:])
    return [SubDimension(axis, *each) for axis, each in enumerate(zip(parameter.sizes, strides, strict=True))]


def product_of(sizes: Iterable[Expr]) -> Expr:
    result: Expr = ONE
    for size in sizes:
        result = size if result is ONE else result if size is ONE else Multiply(result, size)
    return result


class GraphBuilder:
    """Local to one call of `translate`."""

    def __init__(self, parameters: dict[Key, Parameter], tiled: bool, rank: int) -> None:
        self.parameters, self.tiled, self.rank = parameters, tiled, rank
        self.coordinates: Growing[Dimension] = Growing()
        self.control: Growing[ops.Operation] = Growing()
        self.mapper: dict[int, Links] = {}
        self.assumptions: dict[Expr, Assumption] = {}
        self.sizes: dict[Hashable, Size] = {}
        """By its `Use.identity`, of each axis that is not broadcast everywhere."""
        self._root = self.control.add(ops.Kernel())
        self._writers: dict[int, int] = {}

    def run(self, operation: ops.Operation, reads: Iterable[int], writes: int | None, **links: int) -> None:
        tag = self.control.add(operation)
        before = dict.fromkeys(self._writers[each] for each in reads)
        for earlier in before or [self._root]:
            self.control.connect(edges.Sequence if before else edges.Body, [earlier], [tag])
        self.mapper[tag] = pmap(links)  # type: ignore[arg-type]
        if writes is not None:
            self._writers[writes] = tag

    def require_equal(self, size: Size, other: Size, reason: str) -> None:
        message = f"{size.name} must equal {other.name}: {reason}"
        if size.expr is not other.expr:
            if isinstance(size.expr, Literal) and isinstance(other.expr, Literal):
                raise CommandError(f"{message}, but they are {size.expr.value} and {other.expr.value}")
            self.require(Equal(size.expr, other.expr), message)

    def require(self, condition: Expr, message: str) -> None:
        self.assumptions.setdefault(condition, Assumption(condition, message))

    def match_sizes(self, parameter: Parameter, use: Use) -> None:
        for position, axis in enumerate(use.axes):
            self.match_size(size_of(parameter, position), use, axis)

    def match_size(self, size: Size, use: Use, axis: int) -> None:
        """A size of 1 broadcasts, unless it is the whole depth of an operand."""
        is_depth = use.product is not None and axis == use.depth
        if size.expr is not ONE or (is_depth and use.direct):
            reason = "a product sums over both" if is_depth else "they are one axis of the result"
            self.require_equal(size, self.sizes.setdefault(use.identity(axis), size), reason)

    def size(self, use: Use, axis: int) -> Size:
        return self.sizes.get(use.identity(axis), Size(ONE, "1"))

    def whole(self, operation: ops.Operation, dtype: DataType, **links: int) -> DataFlowTag:
        """The result of an operation that reads whole tensors."""
        dest = self.coordinates.add(MacroTile(dtype))
        self.run(operation, links.values(), dest, DEST=dest, **links)
        return DataFlowTag(dest, dtype)

    def _storage(self, dtype: DataType, rank: int = 0, size: Expr | None = None) -> Storage:
        return MacroTile(dtype, rank) if self.tiled else Linear(dtype, size)

    def _add_axes(self, own: Sequence[SubDimension], axes: Sequence[int], first: int) -> tuple[list[int], list[int]]:
        """Their tags in the tensor's order and in the value's, with an axis inserted wherever the tensor has none."""
        tags = {axis: self.coordinates.add(each) for axis, each in zip(axes, own, strict=True)}
        for axis in range(first, 0):
            if axis not in tags:
                tags[axis] = self.coordinates.add(SubDimension(-1, ONE, ZERO))
        return list(tags.values()), [tags[axis] for axis in range(first, 0)]

    def load(self, user: User, own: Sequence[SubDimension], use: Use) -> DataFlowTag:
        source = self.coordinates.add(user)
        if not own:
            operation: ops.Operation = ops.LoadVGPR()
            tile = self.coordinates.add(VGPR(user.dtype))
        else:
            operation = ops.LoadTiled() if self.tiled else ops.LoadLinear()
            stored, ordered = self._add_axes(own, use.axes, min(*use.axes, ROWS if use.product else 0))
            tile = self.coordinates.add(self._storage(user.dtype, len(ordered), product_of(each.size for each in own)))
            self.coordinates.connect(edges.Split, [source], stored)
            self.coordinates.connect(edges.ConstructMacroTile if self.tiled else edges.Flatten, ordered, [tile])
        self.run(operation, (), tile, USER=source, TILE=tile)
        return DataFlowTag(tile, user.dtype)

    def assign(self, expr: Expr, whole: bool = False) -> DataFlowTag:
        """The result is a scalar if all that it reads are, unless a `whole` tensor is wanted."""
        reads = [each.tag for each in postorder(expr) if isinstance(each, DataFlowTag)]
        scalar = not whole and all(isinstance(self.coordinates.nodes[tag], VGPR) for tag in reads)
        dest = self.coordinates.add(VGPR(expr.dtype) if scalar else self._storage(expr.dtype))
        self.run(ops.Assign(expr), reads, dest, DEST=dest)
        return DataFlowTag(dest, expr.dtype)

    def store(self, value: Expr, key: Key, use: Use) -> None:
        if not isinstance(value, DataFlowTag) or isinstance(self.coordinates.nodes[value.tag], VGPR):
            value = self.assign(value, whole=True)
        parameter = self.parameters[key]
        shape = [self.size(use, axis) for axis in use.axes]
        for position, size in enumerate(shape):
            self.require_equal(size_of(parameter, position), size, "the result has that size")
        self.parameters[key] = evolve(parameter, shape=tuple(size.expr for size in shape))
        user = self.coordinates.add(user_of(parameter))
        _, ordered = self._add_axes(sub_dimensions(parameter), use.axes, -self.rank)
        self.coordinates.connect(edges.DestructMacroTile if self.tiled else edges.Tile, [value.tag], ordered)
        self.coordinates.connect(edges.Join, ordered, [user])
        self.run(ops.StoreTiled() if self.tiled else ops.StoreLinear(), [value.tag], None, USER=user, TILE=value.tag)
