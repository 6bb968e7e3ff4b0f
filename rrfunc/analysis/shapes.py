"""The shape of each value in a graph of whole tensors. Axes line up from the end, as in NumPy."""

from itertools import zip_longest
from typing import TypeAlias

from rrfunc.analysis.tensors import LOADS, view_of
from rrfunc.dispatch import Visitor
from rrfunc.ir import operations as ops
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, Expr
from rrfunc.ir.graph import KernelGraph, Statement, walk

Shape: TypeAlias = tuple[Expr, ...]
Shapes: TypeAlias = dict[int, Shape]

_shape_of = Visitor[Shape]("the shape of a value")
"""(operation, its statement, the shapes so far, the graph)"""


def shapes_of(graph: KernelGraph) -> Shapes:
    shapes: Shapes = {}
    for each in walk(graph.program):
        if (tag := result_of(each)) is not None:
            shapes[tag] = _shape_of(each.operation, each, shapes, graph)
    return shapes


def result_of(each: Statement) -> int | None:
    """The tag of the value that a statement computes."""
    return each.links["TILE"] if isinstance(each.operation, (*LOADS, ops.LoadVGPR)) else each.links.get("DEST")


def padded(shape: Shape, rank: int) -> Shape:
    return (ONE,) * (rank - len(shape)) + shape


def _broadcast(*shapes: Shape) -> Shape:
    sizes = zip_longest(*map(reversed, shapes), fillvalue=ONE)
    return tuple(next((size for size in each if size is not ONE), ONE) for each in sizes)[::-1]


_shape_of.register(LOADS)(lambda _, each, __, graph: view_of(graph, each).sizes)
_shape_of.register(ops.Reduce)(lambda it, each, shapes, _: padded(shapes[each.links["TILE"]], it.rank)[1 - it.rank :])


@_shape_of.register(ops.Operation)
def _element_wise(_: ops.Operation, each: Statement, shapes: Shapes, __: KernelGraph) -> Shape:
    return _broadcast(*(shapes.get(tag, ()) for tag, _ in effects(each).reads))


@_shape_of.register(ops.TensorContraction)
def _product(_: ops.Operation, each: Statement, shapes: Shapes, __: KernelGraph) -> Shape:
    lhs, rhs = padded(shapes[each.links["LHS"]], 2), padded(shapes[each.links["RHS"]], 2)
    return (*_broadcast(lhs[:-2], rhs[:-2]), lhs[-2], rhs[-1])


@_shape_of.register(ops.Transpose)
def _transposed(transpose: ops.Transpose, each: Statement, shapes: Shapes, _: KernelGraph) -> Shape:
    source = padded(shapes[each.links["TILE"]], -min(transpose.sources))
    sizes = {place: source[axis] for axis, place in zip(transpose.sources, transpose.places, strict=True)}
    return tuple(sizes.get(place, ONE) for place in range(min(transpose.places), 0))
