"""Names the first pass of a pipeline that goes wrong on one input."""

from typing import Any, NamedTuple

from rrfunc.arrays.binding.samples import summable_like
from rrfunc.errors import Error, GraphError
from rrfunc.interpreter import interpret
from rrfunc.ir.forms.difference import diff
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.verify import verify
from rrfunc.passes.pipeline import PassFunction, Pipeline, name_of, run_pass
from rrfunc.testing.comparison import difference

_VIOLATIONS_SHOWN = 5


class Verdict(NamedTuple):
    """`after` is None if the pass raised."""

    name: str
    reason: str
    before: KernelGraph
    after: KernelGraph | None

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def broken_invariants(graph: KernelGraph) -> str | None:
    violations = verify(graph)
    return (
        "\n  ".join(["its output does not verify", *map(str, violations[:_VIOLATIONS_SHOWN])]) if violations else None
    )


def needs_running(before: KernelGraph, after: KernelGraph) -> bool:
    """Whether `after` could behave otherwise. Just to claim that it has its barriers makes a graph answer for races."""
    return "add_barriers" in after.facts - before.facts or bool(diff(before, after))


def changed_result(graph: KernelGraph, arguments: tuple[Any, ...], expected: Any) -> str | None:
    try:
        message = difference(interpret(graph, *arguments), expected)
    except Error as error:
        return f"its output faults when it is run: {error}"
    return message and f"it changes the result: {message}"


def find_guilty_pass(pipeline: PassFunction, graph: KernelGraph, *arguments: Any) -> Verdict | None:
    """The first pass that raises, breaks an invariant or changes the result for these arguments; or None.

    With no arguments, results are not compared. If a pass that declares `reorders_sums` changes any bits, it is
    judged on exactly summable arguments of the same shapes instead, so that rounding cannot convict it.
    """
    if violations := verify(graph):
        raise GraphError(f"the graph is broken before any pass runs: {violations[0]}")
    expected = interpret(graph, *arguments) if arguments else None
    for each in Pipeline([pipeline]):
        try:
            result = run_pass(each, graph)
        except Exception as error:
            return Verdict(name_of(each), f"it raises {type(error).__name__}: {error}", graph, None)
        reason = broken_invariants(result)
        if arguments and not reason and needs_running(graph, result):
            reason = changed_result(result, arguments, expected)
            if reason and getattr(each, "reorders_sums", False):
                exact = summable_like(graph, arguments)
                reason = changed_result(result, exact, interpret(graph, *exact))
                expected = expected if reason else interpret(result, *arguments)
        if reason:
            return Verdict(name_of(each), reason, graph, result)
        graph = result
    return None
