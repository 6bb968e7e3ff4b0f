"""Gives the axes that must be equally long one size, so that a kernel takes each of M, N and K once.

A[m, k], scales[r, c], B[k2, n], D[m2, n2]   ->   A[m, k], scales[m, ceil(k / 32)], B[k, n], D[m, n]
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from attrs import evolve

from rrfunc.analysis.sets import merge_sets
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import SubDimension
from rrfunc.ir.edges import ConstructMacroTile, Flatten, Join
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, Argument, Equal, Expr, Literal, ceil_divide
from rrfunc.ir.graph import KernelGraph, Statement, walk
from rrfunc.ir.operations import Assign, LoadLinear, LoadTiled, Reduce, Role, StoreLinear, StoreTiled, TensorContraction
from rrfunc.ir.reindex import rewrite_expressions
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify
from rrfunc.ir.traversal import rewrite
from rrfunc.passes.declaration import declare_pass

Axes = tuple[int, ...]

_SIDES: tuple[tuple[Role, Role, int], ...] = (("LHS", "LHS_SCALE", -1), ("RHS", "RHS_SCALE", -2))
"""Each operand's roles, and which of its axes is K."""


@declare_pass(precedes=("lower_tiles",), idempotent=True)
def identify_parallel_dimensions(graph: KernelGraph) -> KernelGraph:
    """Each equality that this relies on is checked at launch."""
    flow = _Flow(graph)
    counts = dict(flow.block_counts())
    pairs = [[flow.size(tag) for tag in sorted(pair)] for pair in flow.pairs() if len(pair - counts.keys()) == 2]
    counts = {tag: count for tag, count in counts.items() if isinstance(flow.size(tag), Argument)}
    order = {flow.size(tag): tag for tag in reversed(graph.coordinates.tags_of(SubDimension))}
    survivors: dict[Expr, Expr] = {}
    for sizes in merge_sets(pairs):
        survivor = _survivor(sorted(sizes, key=order.__getitem__))
        survivors |= {size: survivor for size in sizes if isinstance(size, Argument)}
    graph = _with_checks(graph, [*pairs, *[[flow.size(tag), count] for tag, count in counts.items()]])
    graph = rewrite_expressions(graph, lambda expr: survivors.get(expr, expr))
    nodes = graph.coordinates.nodes
    for tag, count in counts.items():
        count = rewrite(count, lambda expr: survivors.get(expr, expr))
        nodes = nodes.set(tag, evolve(graph.coordinates.node(tag, SubDimension), size=simplify(count)))
    return evolve(graph, coordinates=evolve(graph.coordinates, nodes=nodes))


def parallel_dimension_sets(graph: KernelGraph) -> list[set[int]]:
    """Pairs of `SubDimension`s that have one size, before merging."""
    return list(_Flow(graph).pairs())


def _survivor(sizes: list[Expr]) -> Expr:
    """A literal if there is one, or else the first argument, with all that is known of any."""
    literals = [size for size in sizes if isinstance(size, Literal)]
    arguments = [size for size in sizes if isinstance(size, Argument)]
    if len(literals) > 1:
        raise GraphError(f"axes that must be equally long have the sizes {literals[0].value} and {literals[1].value}")
    if literals or not arguments:
        return (literals or sizes)[0]
    low, high = max(each.low for each in arguments), min(each.high for each in arguments)
    return Argument(arguments[0].name, low, high, math.lcm(*[each.multiple for each in arguments]))


def _with_checks(graph: KernelGraph, pairs: list[list[Expr]]) -> KernelGraph:
    """`translate` has made them all, but a pass may have added a load since."""

    def identity(size: Expr) -> Expr | str:
        return size.name if isinstance(size, Argument) else simplify(size)

    checked = [each.condition.operands for each in graph.assumptions if isinstance(each.condition, Equal)]
    groups = merge_sets(map(identity, each) for each in checked)
    group_of = {member: number for number, group in enumerate(groups) for member in group}
    names = {
        identity(size): f"axis {axis} of {parameter.label}"
        for parameter in graph.parameters
        for axis, size in enumerate(parameter.sizes)
        if isinstance(size, Argument)
    }
    added: dict[Assumption, None] = {}
    for pair in pairs:
        lhs, rhs = map(identity, pair)
        if group_of.get(lhs, lhs) != group_of.get(rhs, rhs):
            message = " must equal ".join(names.get(each, "the size that the kernel expects") for each in (lhs, rhs))
            added[Assumption(Equal(*pair), message)] = None
    return evolve(graph, assumptions=(*graph.assumptions, *added))


class _Flow:
    """Which loads and products each value is computed from, element by element."""

    def __init__(self, graph: KernelGraph) -> None:
        self._coordinates = graph.coordinates
        self._writers: dict[int, list[Statement]] = defaultdict(list)
        self._stores: list[Statement] = []
        self._products: list[tuple[Statement, TensorContraction]] = []
        self._reductions: list[tuple[Statement, Reduce]] = []
        for each in walk(graph.program):
            if isinstance(each.operation, StoreLinear | StoreTiled):
                self._stores.append(each)
            elif isinstance(each.operation, LoadLinear | LoadTiled | Assign | TensorContraction):
                self._writers[each.links["TILE" if "TILE" in each.links else "DEST"]].append(each)
            if isinstance(each.operation, TensorContraction):
                self._products.append((each, each.operation))
            elif isinstance(each.operation, Reduce):
                self._reductions.append((each, each.operation))

    def size(self, tag: int) -> Expr:
        return self._coordinates.node(tag, SubDimension).size

    def _loads(self, *tiles: int) -> list[Axes]:
        """The axes of each load that reaches these values without crossing a product."""
        seen, pending = set(tiles), list(tiles)
        while pending:
            for writer in self._writers[pending.pop()]:
                if isinstance(writer.operation, Assign):
                    read = {tag for tag, _ in effects(writer).reads} - seen
                    seen |= read
                    pending += read
        kinds = ConstructMacroTile, Flatten
        return [edge.sources for tile in sorted(seen) for edge in self._coordinates.edges_into(tile, kinds)]

    def _operand(self, product: Statement, role: Role) -> Axes:
        return next(iter(self._loads(product.links[role])), ()) if role in product.links else ()

    def _aligned(self, lhs: Axes, rhs: Axes, skip: int = 0) -> Iterator[set[int]]:
        for axis in range(-min(len(lhs), len(rhs)), 0):
            if axis != skip and ONE not in (self.size(lhs[axis]), self.size(rhs[axis])):
                yield {lhs[axis], rhs[axis]}

    def pairs(self) -> Iterator[set[int]]:
        """All outputs have one shape, so the first stands for them."""
        users = [each.links["USER"] for each in self._stores]
        outputs = [edge.sources for user in users for edge in self._coordinates.edges_into(user, Join)]
        output = next(iter(outputs), ())
        for product, contraction in self._products:
            lhs, rhs = operands = [self._operand(product, role) for role, _, _ in _SIDES]
            scales = [self._operand(product, role) for _, role, _ in _SIDES]
            if lhs and rhs:
                yield {lhs[-1], rhs[-2]}
            for operand, (_, _, k_axis) in zip(operands, _SIDES, strict=True):
                yield from self._aligned(operand, output, k_axis)
            for operand, scale, (_, _, k_axis) in zip(operands, scales, _SIDES, strict=True):
                yield from self._aligned(scale, operand, k_axis)
            if all(scales) and len(set(contraction.blocks)) == 1:
                yield {scales[0][-1], scales[1][-2]}
        for each, reduction in self._reductions:
            loads = self._loads(each.links["TILE"])
            for axes in loads:
                yield from self._aligned(axes[1 - reduction.rank :], output)
            merged = [axes[0] for axes in loads if len(axes) == reduction.rank and self.size(axes[0]) is not ONE]
            yield from map(set, pairwise(merged))
        for axes in (*self._loads(*[each.links["TILE"] for each in self._stores]), *outputs[1:]):
            yield from self._aligned(axes, output)

    def block_counts(self) -> Iterator[tuple[int, Expr]]:
        """The axis along K of each tensor of scales, with the size that follows from K."""
        for product, contraction in self._products:
            for (role, scale_role, k_axis), block in zip(_SIDES, contraction.blocks, strict=True):
                operand, scale = self._operand(product, role), self._operand(product, scale_role)
                if operand and scale:
                    yield scale[k_axis], ceil_divide(self.size(operand[k_axis]), block)
