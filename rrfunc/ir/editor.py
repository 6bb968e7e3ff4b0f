"""Batches a pass's edits to the coordinate graph, and freezes them once."""

from collections.abc import Iterable
from typing import Any, TypeVar

from attrs import evolve

from rrfunc.ir.dimensions import Dimension, FreeAxis
from rrfunc.ir.edges import Edge, Transform
from rrfunc.ir.expressions import Coordinate
from rrfunc.ir.graph import KernelGraph, Statement
from rrfunc.ir.indexing import coordinate_of

Kind = TypeVar("Kind")


class Editor:
    """Local to one call of a pass, so its mutation is never seen. The graph that it starts from is untouched."""

    def __init__(self, graph: KernelGraph) -> None:
        self.graph = graph
        self.nodes: dict[int, Dimension] = dict(graph.coordinates.entries[0])
        self.edges: dict[int, Edge] = dict(graph.coordinates.entries[1])
        self._next_tag = graph.coordinates.next_tag

    def add(self, element: Dimension | Edge) -> int:
        """Add a dimension or an edge, and return its tag."""
        tag = self._next_tag
        self._next_tag += 1
        if isinstance(element, Edge):
            self.edges[tag] = element
        else:
            self.nodes[tag] = element
        return tag

    def node(self, tag: int, kind: type[Kind]) -> Kind:
        found = self.nodes[tag]
        return found if isinstance(found, kind) else self.graph.coordinates.node(tag, kind)

    def coordinate(self, tag: int) -> Coordinate:
        return coordinate_of(tag, self.node(tag, FreeAxis))

    def remove(self, tags: Iterable[int]) -> None:
        """Remove these dimensions and every edge that touches one."""
        gone = set(tags)
        self.nodes = {tag: node for tag, node in self.nodes.items() if tag not in gone}
        self.edges = {
            tag: edge for tag, edge in self.edges.items() if gone.isdisjoint(edge.sources + edge.destinations)
        }

    def finish(self, program: Iterable[Statement] | None = None, **changes: Any) -> KernelGraph:
        """The edited graph, with `program` as its control and `changes` made to its other fields."""
        old = self.graph.coordinates
        new = old.holding(dict(self.nodes), dict(self.edges), self._next_tag)
        if self._keeps_index_arithmetic():
            new.memo.update(old.memo)
        graph = evolve(self.graph, coordinates=new, **changes)
        return graph if program is None else graph.with_program(program)

    def _keeps_index_arithmetic(self) -> bool:
        old = self.graph.coordinates
        added = (self.edges.get(tag) for tag in range(old.next_tag, self._next_tag))
        return (
            not any(isinstance(edge, Transform) for edge in added)
            and all(self.edges.get(tag) is edge for tag, edge in old.entries[1].items())
            and all(self.nodes.get(tag) is node for tag, node in old.entries[0].items() if hasattr(node, "dim"))
        )
