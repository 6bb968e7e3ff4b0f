"""What changed between two graphs."""

import difflib
from collections.abc import Mapping
from typing import NamedTuple

import attrs
from attrs import frozen

from rrfunc.ir.forms.text import to_text
from rrfunc.ir.graph import KernelGraph, require_graph, walk


class Changes(NamedTuple):
    """Tags."""

    added: tuple[int, ...]
    removed: tuple[int, ...]
    changed: tuple[int, ...]


def _changes(before: Mapping[int, object], after: Mapping[int, object]) -> Changes:
    changed = (tag for tag in before.keys() & after.keys() if before[tag] != after[tag])
    return Changes(*(tuple(sorted(tags)) for tags in (after.keys() - before, before.keys() - after, changed)))


def _substance(graph: KernelGraph) -> tuple[object, ...]:
    return len(graph.earlier), *map(_substance_of_launch, graph.launches)


def _substance_of_launch(graph: KernelGraph) -> tuple[object, ...]:
    """All but the facts, the counters of tags, and the numbering of the control graph and of edges."""
    others = attrs.asdict(graph, recurse=False)
    for name in ("coordinates", "control", "mapper", "facts"):
        del others[name]
    program = [(each.operation, each.links, len(each.body), len(each.orelse)) for each in walk(graph.program)]
    return others, graph.coordinates.nodes, frozenset(graph.coordinates.edges.values()), program


@frozen(repr=False)
class Diff:
    """True if the two kernels differ in more than bookkeeping. As a string, a unified diff of their text forms.

    Each launch has tags of its own, and `coordinates` and `operations` give the main one's.
    """

    before: KernelGraph
    after: KernelGraph

    @property
    def coordinates(self) -> Changes:
        """Of dimensions and edges."""
        parts = self.before.coordinates, self.after.coordinates
        return _changes(*(dict([*part.nodes.items(), *part.edges.items()]) for part in parts))

    @property
    def operations(self) -> Changes:
        """An operation also counts as changed if its connections did."""
        return _changes(
            *(
                {tag: (node, graph.mapper.get(tag) or None) for tag, node in graph.control.nodes.items()}
                for graph in (self.before, self.after)
            )
        )

    def lines(self, context: int = 2) -> list[str]:
        texts = (to_text(graph, tags=False).splitlines() for graph in (self.before, self.after))
        return list(difflib.unified_diff(next(texts), next(texts), n=context, lineterm=""))[2:]

    def __bool__(self) -> bool:
        return _substance(self.before) != _substance(self.after)

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def diff(before: KernelGraph, after: KernelGraph) -> Diff:
    for graph in (before, after):
        require_graph(graph, "diff")
    return Diff(before, after)
