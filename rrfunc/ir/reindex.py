"""Rewriting every expression of a graph, and renaming the coordinates that statements refer to."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from attrs import evolve
from pyrsistent import pmap

from rrfunc.ir.expressions import Coordinate, DataFlowTag, Expr
from rrfunc.ir.graph import Hypergraph, KernelGraph, Program, Statement, transform
from rrfunc.ir.traversal import Rule, map_expressions, rewriter

Node = TypeVar("Node")


def rewrite_expressions(graph: KernelGraph, rule: Rule) -> KernelGraph:
    """Apply `rule` once to each distinct subexpression in the operations, dimensions and grid, operands first.

    Parameters and assumptions keep theirs: they describe the caller's arrays, not the kernel.
    """
    apply = rewriter(rule)

    def rewritten(part: Hypergraph[Node]) -> Hypergraph[Node]:
        old, edges = part.entries
        nodes = {tag: map_expressions(old[tag], apply) for tag in sorted(old)}
        return part if nodes == old else part.holding(nodes, dict(edges), part.next_tag)

    return evolve(
        graph,
        coordinates=rewritten(graph.coordinates),
        control=rewritten(graph.control),
        grid=map_expressions(graph.grid, apply),
    )


class Reindexer:
    """Renames coordinate `tags`, in connections and in every expression, and puts `values` for subexpressions.

    Each map is applied once, never to its own results.
    """

    def __init__(self, tags: Mapping[int, int] = pmap(), values: Mapping[Expr, Expr] = pmap()) -> None:
        self._tags = dict(tags)
        self._values = dict(values)
        self.expression = rewriter(self._rename)

    def _rename(self, expr: Expr) -> Expr:
        if expr in self._values:
            return self._values[expr]
        if isinstance(expr, DataFlowTag | Coordinate) and expr.tag in self._tags:
            return evolve(expr, tag=self._tags[expr.tag])
        return expr

    def node(self, node: Node) -> Node:
        return map_expressions(node, self.expression)

    def statement(self, old: Statement) -> Statement:
        """The statement itself, but not those that it contains."""
        links = old.links
        if self._tags and not self._tags.keys().isdisjoint(links.values()):
            links = pmap({role: self._tags.get(tag, tag) for role, tag in links.items()})
        return Statement(self.node(old.operation), links, *old[2:])

    def __call__(self, program: Iterable[Statement]) -> Program:
        return transform(tuple(program), lambda each: (self.statement(each),))
