"""The list of invariants, and the function that checks them."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from attrs import evolve

from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import KernelGraph, require_graph
from rrfunc.ir.traversal import expressions_in, postorder


class Violation(NamedTuple):
    """`tag` is in the `part` of the graph named, "control" or "coordinates".

    If the graph has several launches, it is in the one at the place `launch` of `graph.launches`.
    """

    invariant: str
    part: str
    tag: int
    message: str
    launch: int | None = None

    def __str__(self) -> str:
        launch = "" if self.launch is None else f"launch {self.launch}, "
        return f"{self.invariant}: {launch}{self.part} tag {self.tag}: {self.message}"


class Level(IntEnum):
    """An invariant may assume those of lower levels, and is checked only once they hold."""

    TAGS = 0
    SHAPE = 1
    MEANING = 2


Faults: TypeAlias = Iterator[tuple[str, int, str]]
"""(part, tag, message)"""
Check: TypeAlias = Callable[[KernelGraph], Faults]
CONTROL, COORDINATES = "control", "coordinates"

INVARIANTS: dict[str, tuple[Level, Check]] = {}


def invariant(level: Level = Level.MEANING) -> Callable[[Check], Check]:
    """A decorator that adds an invariant, under the function's name.

    It is called for each launch, as a graph whose `earlier` and `later` are the other launches.
    """

    def add(check: Check) -> Check:
        INVARIANTS[check.__name__] = level, check
        return check

    return add


def verify(graph: KernelGraph) -> tuple[Violation, ...]:
    """The invariants that the graph breaks, and where. It is empty for a sound graph at any stage."""
    require_graph(graph, "verify")
    if found := list(_misfits(graph)):
        return tuple(found)
    launches = _each_as_main(graph)
    for level in Level:
        checks = [(name, check) for name, (own, check) in INVARIANTS.items() if own is level]
        for place, launch in launches.items():
            found += [Violation(name, *fault, place) for name, check in checks for fault in check(launch)]
        if found:
            return tuple(dict.fromkeys(found))
    return ()


def _misfits(graph: KernelGraph) -> Iterator[Violation]:
    """`graph.launches` would hide these."""
    for place, each in (*enumerate(graph.earlier), *enumerate(graph.later, len(graph.earlier) + 1)):
        if each.target != graph.target:
            yield Violation("launches_fit", CONTROL, 0, f"it is for {each.target}, and not {graph.target}", place)
        if each.parameters or each.assumptions or each.earlier or each.later:
            yield Violation("launches_fit", CONTROL, 0, "it has parameters, assumptions or launches of its own", place)


def _each_as_main(graph: KernelGraph) -> dict[int | None, KernelGraph]:
    launches = graph.launches
    if len(launches) == 1:
        return {None: graph}
    bare = tuple(evolve(each, parameters=(), assumptions=()) for each in launches)
    return {at: evolve(each, earlier=bare[:at], later=bare[at + 1 :]) for at, each in enumerate(launches)}


def _all_expressions(graph: KernelGraph) -> Iterator[tuple[str, int, Expr]]:
    """The outermost expressions of every node. The grid's count as the root's."""
    for part, nodes in ((COORDINATES, graph.coordinates.nodes), (CONTROL, graph.control.nodes)):
        for tag, node in sorted(nodes.items()):
            yield from ((part, tag, expr) for expr in expressions_in(node))
    yield from ((CONTROL, graph.root, expr) for expr in graph.grid)


def subexpressions(graph: KernelGraph) -> Iterator[tuple[str, int, Expr]]:
    """Each distinct subexpression, with the first node that holds it."""
    seen: set[Expr] = set()
    for part, tag, root in _all_expressions(graph):
        for expr in postorder(root, seen):
            seen.add(expr)
            yield part, tag, expr
