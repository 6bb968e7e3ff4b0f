"""What a pass needs of a graph, what it leaves, and which laws it claims."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from rrfunc.errors import GraphError
from rrfunc.ir.graph import KernelGraph

if TYPE_CHECKING:
    from rrfunc.passes.pipeline import Pipeline

PassFunction = Callable[[KernelGraph], KernelGraph]


@frozen
class Pass:
    """A function from graph to graph, with its declarations. It leaves its own name among the graph's facts.

    `needs` names the passes that must have run, and `precedes` those that must not have.
    """

    function: PassFunction
    name: str
    needs: tuple[str, ...] = ()
    precedes: tuple[str, ...] = ()
    reorders_sums: bool = False
    idempotent: bool = False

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
        return result.map_launches(lambda each: evolve(each, facts=each.facts | {self.name}))

    @property
    def __name__(self) -> str:
        return self.name

    def __rshift__(self, other: PassFunction) -> "Pipeline":
        from rrfunc.passes.pipeline import Pipeline

        return Pipeline([self, other])

    def __rrshift__(self, other: PassFunction) -> "Pipeline":
        return (self >> other)[::-1]


def declare_pass(
    *,
    needs: tuple[str, ...] = (),
    precedes: tuple[str, ...] = (),
    reorders_sums: bool = False,
    idempotent: bool = False,
) -> Callable[[PassFunction], Pass]:
    """A decorator for a pass that has something to declare. Any plain function is a pass without it."""
    return lambda function: Pass(function, function.__name__, needs, precedes, reorders_sums, idempotent)
