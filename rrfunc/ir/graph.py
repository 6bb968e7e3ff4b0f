"""The kernel graph: two hypergraphs in persistent maps, and the mapper between them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from attrs import evolve, frozen
from pyrsistent import pmap
from pyrsistent.typing import PMap

from rrfunc.errors import ArgumentError, GraphError
from rrfunc.ir.dimensions import Dimension
from rrfunc.ir.edges import Body, Edge, Else, Sequence
from rrfunc.ir.expressions import Expr
from rrfunc.ir.forms.text import to_text
from rrfunc.ir.operations import Kernel, Operation, Role
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Assumption, Parameter
from rrfunc.targets import Target

Node = TypeVar("Node")
Kind = TypeVar("Kind")
Links: TypeAlias = "PMap[Role, int]"
NO_LINKS: Links = pmap()


def updated(old: "PMap[int, Kind]", before: Mapping[int, Kind], after: Mapping[int, Kind]) -> "PMap[int, Kind]":
    """`old`, whose entries are `before`, changed to hold `after`. It shares all that stays."""
    changed = [tag for tag, value in after.items() if before.get(tag) is not value]
    removed = before.keys() - after.keys()
    if not changed and not removed:
        return old
    if len(changed) + len(removed) > len(after):  # Nearly nothing stays, and one build is faster than many edits.
        return pmap(after)
    evolver = old.evolver()
    for tag in removed:
        del evolver[tag]
    for tag in changed:
        evolver[tag] = after[tag]
    return evolver.persistent()


@frozen(slots=False)
class Hypergraph(Generic[Node]):
    """Nodes and edges, which take their tags from one counter."""

    nodes: PMap[int, Node] = pmap()
    edges: PMap[int, Edge] = pmap()
    next_tag: int = 1

    def node(self, tag: int, kind: type[Kind]) -> Kind:
        """The node at `tag`, which must be a `kind`."""
        found = self.entries[0].get(tag)
        if not isinstance(found, kind):
            raise GraphError(f"tag {tag} is {found or 'missing'}, where a {kind.__name__} is needed")
        return found

    def tags_of(self, kind: type | tuple[type, ...]) -> list[int]:
        return sorted(tag for tag, node in self.entries[0].items() if isinstance(node, kind))

    def edges_from(self, tag: int, kind: type | tuple[type, ...] = Edge) -> list[Edge]:
        return [edge for edge in self._incidence[0].get(tag, ()) if isinstance(edge, kind)]

    def edges_into(self, tag: int, kind: type | tuple[type, ...] = Edge) -> list[Edge]:
        return [edge for edge in self._incidence[1].get(tag, ()) if isinstance(edge, kind)]

    def holding(self, nodes: dict[int, Node], edges: dict[int, Edge], next_tag: int) -> "Hypergraph[Node]":
        """The hypergraph of these, which shares with this one all that they have in common. It keeps both dicts."""
        before = self.entries
        result = Hypergraph(updated(self.nodes, before[0], nodes), updated(self.edges, before[1], edges), next_tag)
        vars(result)["entries"] = nodes, edges
        return result

    @cached_property
    def entries(self) -> tuple[Mapping[int, Node], Mapping[int, Edge]]:
        """The nodes and the edges again, in maps that are ten times faster to read."""
        return dict(self.nodes.items()), dict(self.edges.items())

    @cached_property
    def _incidence(self) -> tuple[dict[int, list[Edge]], dict[int, list[Edge]]]:
        leaving, entering = defaultdict(list), defaultdict(list)
        for _, edge in sorted(self.entries[1].items()):
            for tag in edge.sources:
                leaving[tag].append(edge)
            for tag in edge.destinations:
                entering[tag].append(edge)
        return leaving, entering

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """Results derived from this graph alone. It is no part of the graph's value."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Hypergraph, (self.nodes, self.edges, self.next_tag)


class Statement(NamedTuple):
    """An operation with its connections and what it contains: the control graph, read as a program.

    A new statement has no tag. It is given one, as is each repeat of a tag, when the program is stored.
    """

    operation: Operation
    links: Links = NO_LINKS
    body: "tuple[Statement, ...]" = ()
    orelse: "tuple[Statement, ...]" = ()
    tag: int | None = None

    def with_fields(self, **changes: Any) -> "Statement":
        """The same, with these fields of its operation changed."""
        return Statement(evolve(self.operation, **changes), *self[1:])


Program: TypeAlias = tuple[Statement, ...]


def statement(operation: Operation, *body: Statement, **links: int) -> Statement:
    """`statement(Assign(x + y), DEST=tag)`"""
    return Statement(operation, pmap(links), body)  # type: ignore[arg-type]


def walk(program: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in order, each before those that it contains."""
    for each in program:
        yield each
        if each.body or each.orelse:
            yield from walk(each.body + each.orelse)


def transform(program: Program, rule: Callable[[Statement], Iterable[Statement]]) -> Program:
    """Replace each statement, innermost first, by those that `rule` gives for it."""
    result: list[Statement] = []
    for each in program:
        if each.body or each.orelse:
            each = each._replace(body=transform(each.body, rule), orelse=transform(each.orelse, rule))
        result += rule(each)
    return tuple(result)


SPILLS = "spills"
"""The fact that one element's values cannot all be in registers, whatever the schedule."""


@frozen
class KernelGraph:
    """A kernel at any stage. `facts` are what the passes so far have established.

    Its own program is one launch. The `earlier` ones run before it and the `later` ones after, each once the one
    before has ended. They take this graph's parameters and assumptions, and hold none, nor any launches, themselves.
    """

    target: Target
    schedule: Schedule
    coordinates: Hypergraph[Dimension]
    control: Hypergraph[Operation]
    mapper: PMap[int, Links]
    parameters: tuple[Parameter, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    name: str = "kernel"
    grid: tuple[Expr, ...] = ()
    """Workgroups along each axis, once lowered."""
    workgroup_size: int = 0
    facts: frozenset[str] = frozenset()
    earlier: "tuple[KernelGraph, ...]" = ()
    later: "tuple[KernelGraph, ...]" = ()

    def __str__(self) -> str:
        return to_text(self)

    @property
    def launches(self) -> "tuple[KernelGraph, ...]":
        """Each launch in order, as a graph of its own with all the parameters."""
        if not self.earlier and not self.later:
            return (self,)
        signature: dict[str, Any] = {"parameters": self.parameters, "assumptions": self.assumptions}
        return tuple(evolve(each, **signature, earlier=(), later=()) for each in (*self.earlier, self, *self.later))

    def map_launches(self, change: "Callable[[KernelGraph], KernelGraph]") -> "KernelGraph":
        """Apply `change` to each launch. It may add parameters, assumptions and launches."""
        if not self.earlier and not self.later:
            return change(self)
        parameters, assumptions, results = self.parameters, self.assumptions, []
        for each in self.launches:
            results.append(change(evolve(each, parameters=parameters, assumptions=assumptions)))
            parameters, assumptions = results[-1].parameters, results[-1].assumptions
        return in_sequence(results, len(self.earlier))

    @property
    def program(self) -> Program:
        """The kernel's body. Operations that no `Sequence` orders come in the order of their tags."""
        mapper, program = self.control.memo.get("program", (None, ()))
        if mapper is not self.mapper:
            try:
                program = self._block(self.root, Body)
            except RecursionError:
                raise GraphError("an operation is inside its own body, or bodies nest hundreds deep") from None
            self.control.memo["program"] = self.mapper, program
        return program  # type: ignore[no-any-return]

    @property
    def root(self) -> int:
        if "root" not in self.control.memo:
            roots = self.control.tags_of(Kernel)
            if len(roots) != 1:
                raise GraphError(f"the control graph has {len(roots)} Kernel nodes, and needs exactly one")
            self.control.memo["root"] = roots[0]
        return self.control.memo["root"]  # type: ignore[no-any-return]

    def _block(self, parent: int, kind: type[Edge]) -> Program:
        def following(tag: int, kind: type[Edge]) -> list[int]:
            return [after for edge in self.control.edges_from(tag, kind) for after in edge.destinations]

        waiting = Counter(dict.fromkeys(following(parent, kind), 0))
        stack = list(waiting)
        while stack:
            for tag in following(stack.pop(), Sequence):
                if tag not in waiting:
                    stack.append(tag)
                waiting[tag] += 1
        ready = sorted(tag for tag, count in waiting.items() if not count)
        block = []
        while ready:
            tag = heapq.heappop(ready)
            has_body = bool(self.control.edges_from(tag, (Body, Else)))
            inner = (self._block(tag, Body), self._block(tag, Else)) if has_body else ((), ())
            block.append(Statement(self.control.node(tag, Operation), self.mapper.get(tag, NO_LINKS), *inner, tag))
            for after in following(tag, Sequence):
                waiting[after] -= 1
                if not waiting[after]:
                    heapq.heappush(ready, after)
        if len(block) != len(waiting):
            raise GraphError(f"the Sequence edges inside operation {parent} form a cycle")
        return tuple(block)

    def with_program(self, program: Iterable[Statement]) -> "KernelGraph":
        """The graph whose control is `program`, each body being one chain of `Sequence` edges.

        The statements and edges that stay keep their tags, and are shared with this graph.
        """
        program = tuple(program)
        if program == self.control.memo.get("program", (None, None))[1] and program == self.program:
            return self
        nodes: dict[int, Operation] = {self.root: self.control.node(self.root, Kernel)}
        edges: dict[int, Edge] = {}
        mapper: dict[int, Links] = {}
        next_tag, old_edges = self.control.next_tag, self.control.entries[1]
        entering = {edge.destinations: (tag, edge) for tag, edge in old_edges.items()}

        def store(block: Program, previous: int, kind: type[Edge]) -> Program:
            nonlocal next_tag
            stored = []
            for each in block:
                operation, links, body, orelse, tag = each
                if tag is None or tag in nodes or tag >= self.control.next_tag or tag in old_edges:
                    tag = next_tag
                    next_tag += 1
                nodes[tag] = operation
                mapper[tag] = links
                edge_tag, edge = entering.get((tag,), (0, None))
                if edge is None or type(edge) is not kind or edge.sources != (previous,):
                    edge_tag, edge = next_tag, kind((previous,), (tag,))
                    next_tag += 1
                edges[edge_tag] = edge
                if body or orelse or tag != each.tag:
                    each = Statement(operation, links, store(body, tag, Body), store(orelse, tag, Else), tag)
                stored.append(each)
                previous, kind = tag, Sequence
            return tuple(stored)

        program = store(program, self.root, Body)
        owner, before = self.control.memo.get("mapper", (None, {}))
        stored = updated(self.mapper, before if owner is self.mapper else dict(self.mapper.items()), mapper)
        graph = evolve(self, control=self.control.holding(nodes, edges, next_tag), mapper=stored)
        graph.control.memo.update(program=(stored, program), mapper=(stored, mapper), root=self.root)
        return graph


def in_sequence(graphs: "list[KernelGraph]", main: int) -> KernelGraph:
    """The graph at the place `main`, between all the other launches of these. The last has the whole signature."""
    place = sum(len(each.launches) for each in graphs[:main]) + len(graphs[main].earlier)
    bare = tuple(evolve(launch, parameters=(), assumptions=()) for each in graphs for launch in each.launches)
    signature: dict[str, Any] = {"parameters": graphs[-1].parameters, "assumptions": graphs[-1].assumptions}
    return evolve(graphs[main], **signature, earlier=bare[:place], later=bare[place + 1 :])


def require_graph(value: object, taker: str) -> None:
    if not isinstance(value, KernelGraph):
        raise ArgumentError(f"{taker} takes a graph, not a {type(value).__name__}; make one with translate")
