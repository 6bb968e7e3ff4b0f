"""Invariants of tags, and of the shape of the control graph."""

import graphlib
from collections import Counter
from typing import Any

from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import Dimension
from rrfunc.ir.edges import Body, Edge, Else, Sequence
from rrfunc.ir.graph import Hypergraph, KernelGraph, walk
from rrfunc.ir.signature import signature_faults
from rrfunc.ir.verify.invariants import CONTROL, COORDINATES, Faults, Level, invariant

_LOOPS = (ops.ForLoopOp, ops.DoWhileOp)
_CONTAINERS = (ops.Kernel, ops.ConditionalOp, ops.SetCoordinate, *_LOOPS)


def _parts(graph: KernelGraph) -> tuple[tuple[str, Hypergraph[Any]], ...]:
    return (COORDINATES, graph.coordinates), (CONTROL, graph.control)


@invariant(Level.TAGS)
def one_root(graph: KernelGraph) -> Faults:
    roots = graph.control.tags_of(ops.Kernel)
    if len(roots) != 1:
        yield CONTROL, max(roots, default=0), f"there are {len(roots)} Kernel nodes, and there must be one"
    for root in roots:
        if graph.control.edges_into(root):
            yield CONTROL, root, "an edge leads into the root"


@invariant(Level.TAGS)
def parameters_are_coherent(graph: KernelGraph) -> Faults:
    root = min(graph.control.tags_of(ops.Kernel), default=0)
    yield from ((CONTROL, root, fault) for fault in signature_faults(graph.parameters))


@invariant(Level.TAGS)
def distinct_tags(graph: KernelGraph) -> Faults:
    for part, hypergraph in _parts(graph):
        for tag, uses in sorted(Counter([*hypergraph.nodes, *hypergraph.edges]).items()):
            if uses > 1:
                yield part, tag, "it is both a node and an edge"
            if tag >= hypergraph.next_tag:
                yield part, tag, f"it would be given out again, since next_tag is {hypergraph.next_tag}"


@invariant(Level.TAGS)
def nodes_belong(graph: KernelGraph) -> Faults:
    for (part, hypergraph), kind in zip(_parts(graph), (Dimension, ops.Operation), strict=True):
        for tag, node in sorted(hypergraph.nodes.items()):
            if not isinstance(node, kind):
                yield part, tag, f"a {type(node).__name__} is no {kind.__name__}"
        for tag, edge in sorted(hypergraph.edges.items()):
            if not isinstance(edge, Edge) or isinstance(edge, Sequence | Body | Else) != (part == CONTROL):
                yield part, tag, f"a {type(edge).__name__} is no edge of the {part} graph"


@invariant(Level.TAGS)
def no_dangling_edge(graph: KernelGraph) -> Faults:
    for part, hypergraph in _parts(graph):
        nodes = set(hypergraph.nodes)
        for tag, edge in sorted(hypergraph.edges.items()):
            for end in edge.sources + edge.destinations:
                if end not in nodes:
                    yield part, tag, f"this {type(edge).__name__} ends at {end}, which is no node"


@invariant(Level.TAGS)
def no_dangling_connection(graph: KernelGraph) -> Faults:
    operations, dimensions = set(graph.control.nodes), set(graph.coordinates.nodes)
    for tag, links in sorted(graph.mapper.items()):
        if links and tag not in operations:
            yield CONTROL, tag, "the mapper connects it, but it is no operation"
        for role, end in sorted(links.items()):
            if end not in dimensions:
                yield CONTROL, tag, f"its {role} is {end}, which is no dimension"


@invariant(Level.TAGS)
def no_cycle(graph: KernelGraph) -> Faults:
    order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for _, edge in sorted(graph.control.edges.items()):
        for end in edge.destinations:
            order.add(end, *edge.sources)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        yield CONTROL, error.args[1][0], f"it is on the cycle {' -> '.join(map(str, error.args[1]))}"


@invariant(Level.SHAPE)
def one_place_each(graph: KernelGraph) -> Faults:
    """Every operation is in exactly one body."""
    places = Counter([graph.root, *(each.tag for each in walk(graph.program))])
    for tag in sorted(graph.control.nodes):
        if places[tag] != 1:
            yield CONTROL, tag, f"it is in {places[tag]} bodies" if places[tag] else "the root does not lead to it"


@invariant(Level.SHAPE)
def bodies_fit(graph: KernelGraph) -> Faults:
    for each in walk(graph.program):
        kind = type(each.operation)
        assert each.tag is not None
        if each.body and not issubclass(kind, _CONTAINERS) and kind.__module__ == ops.__name__:
            yield CONTROL, each.tag, f"a {kind.__name__} has no body"
        if each.orelse and not issubclass(kind, ops.ConditionalOp):
            yield CONTROL, each.tag, "only a ConditionalOp has an Else"
    loops = [each for each in walk(graph.program) if isinstance(each.operation, _LOOPS)]
    in_loops = {each.tag for loop in loops for each in loop.body}
    for tag in graph.control.tags_of(ops.Break):
        if tag not in in_loops:
            yield CONTROL, tag, "a Break must be directly in a loop's body"
