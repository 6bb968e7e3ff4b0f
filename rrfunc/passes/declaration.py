"""What a pass needs of a graph, what it leaves, and which laws it claims."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from attrs import evolve, field, frozen

from rrfunc.errors import GraphError
from rrfunc.ir.graph import KernelGraph
from rrfunc.passes.pipeline import PassFunction, Pipeline


class Property(NamedTuple):
    """What later passes rely on a pass to leave. With no test, it holds where that pass would change nothing."""

    text: str
    test: Callable[[KernelGraph], bool] | None = None

    def holds(self, graph: KernelGraph, function: PassFunction = lambda graph: graph) -> bool:
        return self.test(graph) if self.test else function(graph).program == graph.program


LeftOut: TypeAlias = Mapping[str, Any] | Callable[[KernelGraph], Mapping[str, Any]]


@frozen
class Pass:
    """A function from graph to graph, with its declarations. It leaves its own name among the graph's facts.

    `needs` names the passes that must have run, and `precedes` those that must not have. Whatever stands in for it is
    held to what it `leaves`. `left_out` gives the schedule's fields as they are for a kernel that it did not change.
    """

    function: PassFunction
    name: str
    needs: tuple[str, ...] = ()
    precedes: tuple[str, ...] = ()
    reorders_sums: bool = False
    idempotent: bool = False
    leaves: Property | None = None
    left_out: LeftOut | None = field(default=None, eq=False)
    replaces: PassFunction | None = None

    def check_order(self, facts: frozenset[str]) -> None:
        for needed in self.needs:
            if needed not in facts:
                raise GraphError(f"{self.name} needs {needed} to have run; put {needed} before it")
        for later in self.precedes:
            if later in facts:
                advice = "leave out the repeat" if later == self.name else f"put it before {later}"
                raise GraphError(f"{self.name} cannot run after {later}; {advice}")

    def __call__(self, graph: KernelGraph) -> KernelGraph:
        return graph.map_launches(self._on_launch)

    def _on_launch(self, graph: KernelGraph) -> KernelGraph:
        self.check_order(graph.facts)
        result = self.function(graph)
        if not isinstance(result, KernelGraph):
            raise GraphError(f"the pass {self.name} returned {type(result).__name__}, and must return a graph")
        facts = {self.name}
        if self.replaces is not None:
            if self.leaves and not all(self.leaves.holds(each, self.replaces) for each in result.launches):
                raise GraphError(f"what stands in for {self.name} must leave {self.leaves.text}, and does not")
            facts |= {self._idle} if result == graph and self.replaces(graph) != graph else set()
        return result.map_launches(lambda each: evolve(each, facts=each.facts | facts))

    def replaced_by(self, new: PassFunction) -> "Pass":
        reorders = self.reorders_sums or getattr(new, "reorders_sums", False)
        original, idempotent = self.replaces or self.function, getattr(new, "idempotent", False)
        return evolve(self, function=new, reorders_sums=reorders, idempotent=idempotent, replaces=original)

    @property
    def _idle(self) -> str:
        return f"{self.name} was left undone"

    def without_claims(self, graph: KernelGraph) -> KernelGraph:
        """The graph with a schedule that claims none of this pass's work, unless that was done."""
        if self.left_out is None or (self.name in graph.facts and self._idle not in graph.facts):
            return graph
        fields = self.left_out(graph) if callable(self.left_out) else self.left_out
        claimed = {name: value for name, value in fields.items() if getattr(graph.schedule, name) is not None}
        return evolve(graph, schedule=evolve(graph.schedule, **claimed))

    @property
    def __name__(self) -> str:
        return self.name

    def __rshift__(self, other: PassFunction) -> Pipeline:
        return Pipeline([self, other])

    def __rrshift__(self, other: PassFunction) -> Pipeline:
        return (self >> other)[::-1]


def declare_pass(
    *,
    needs: tuple[str, ...] = (),
    precedes: tuple[str, ...] = (),
    reorders_sums: bool = False,
    idempotent: bool = False,
    leaves: Property | None = None,
    left_out: LeftOut | None = None,
) -> Callable[[PassFunction], Pass]:
    """A decorator for a pass that has something to declare. Any plain function is a pass without it."""
    return lambda function: Pass(
        function, function.__name__, needs, precedes, reorders_sums, idempotent, leaves, left_out
    )
