"""The laws that every pass obeys, and the search for a small graph on which one does not."""

import math
from collections import Counter

from attrs import define
from hypothesis import strategies as st

from rrfunc.errors import ArgumentError, GraphError, InterpreterError, ScheduleError, TargetError
from rrfunc.interpreter import interpret
from rrfunc.ir.forms.difference import diff
from rrfunc.ir.forms.saving import to_json
from rrfunc.ir.graph import KernelGraph
from rrfunc.passes.declaration import Pass
from rrfunc.passes.default import default_pipeline
from rrfunc.passes.pipeline import PassFunction, Pipeline, Which, name_of, run_pass
from rrfunc.testing.blame import broken_invariants, changed_result, needs_running
from rrfunc.testing.examples import Case, describe_arguments, families, passes_ahead
from rrfunc.testing.reducing import reduce_case
from rrfunc.testing.renumbering import renumber
from rrfunc.testing.searching import search

_REFUSALS = (ScheduleError, TargetError)
_DIFF_LINES_SHOWN = 60
_TRIES = 1200


class BrokenLaw(AssertionError):
    """`law` is "untouched", "total", "verifies", "results", "repeats", "renumbering", "idempotent" or "changes"."""

    def __init__(self, law: str, reason: str, case: Case | None = None, context: str = "") -> None:
        super().__init__(f"{reason}\n\n{case!r}\n{context}".rstrip() if case else reason)
        self.law, self.case = law, case


@define
class Tally:
    """How many generated graphs the pass changed and left alone, and how many had a schedule that was refused."""

    changed: int = 0
    unchanged: int = 0
    refused: int = 0


def check_laws(each: PassFunction, case: Case, graph: KernelGraph) -> bool:
    """Hold a pass to every law on `graph`, a stage of `case`. Returns whether it changed the graph."""
    name, saved = name_of(each), to_json(graph)
    result = graph

    def broken(law: str, reason: str, *context: str) -> BrokenLaw:
        lines = [] if law == "untouched" else diff(graph, result).lines()
        shown = ["", "what the pass changed:", *lines[:_DIFF_LINES_SHOWN]] if lines else []
        return BrokenLaw(law, f'{name} breaks the law "{law}": {reason}', case, "\n".join([*context, *shown]))

    def apply(to: KernelGraph, law: str, what: str, allowed: tuple[type[Exception], ...] = ()) -> KernelGraph:
        try:
            return run_pass(each, to)
        except allowed:
            raise
        except Exception as error:
            raise broken(law, f"{what}, it raises {type(error).__name__}: {error}") from error

    result = apply(graph, "total", "on a sound graph", _REFUSALS)
    if to_json(graph) != saved:
        raise broken("untouched", "it mutates the graph that it is given")
    if result is not graph and (reason := broken_invariants(result)):
        raise broken("verifies", reason)
    if not needs_running(graph, result):
        return False
    samples = [case.inputs] if getattr(each, "reorders_sums", False) else [case.inputs, case.rough_inputs]
    try:
        expected = [interpret(graph, *arguments) for arguments in samples]
    except InterpreterError as error:
        raise GraphError(f"an earlier pass is at fault, since the graph fails before {name} runs: {error}") from None
    for arguments, wanted in zip(samples, expected, strict=True):
        if reason := changed_result(result, arguments, wanted):
            raise broken("results", reason, f"# arguments: {describe_arguments(arguments)}")
    if apply(graph, "repeats", "on a second call") != result:
        raise broken("repeats", "two runs on one graph give different graphs")
    other = apply(renumber(graph, case.seed), "renumbering", "with other tags")
    if reason := broken_invariants(other) or changed_result(other, samples[0], expected[0]):
        raise broken("renumbering", f"with other tags, {reason}")
    if _census(other) != _census(result):
        raise broken("renumbering", f"with other tags it makes {_census(other)}, not {_census(result)}")
    if getattr(each, "idempotent", False) and (again := diff(result, apply(result, "idempotent", "on its own output"))):
        raise broken("idempotent", "\n".join(["a second run changes more:", *again.lines()[:_DIFF_LINES_SHOWN]]))
    return bool(diff(graph, result))


def _census(graph: KernelGraph) -> dict[str, int]:
    return dict(sorted(Counter(type(node).__name__ for node in graph.control.nodes.values()).items()))


def _stage_of(each: PassFunction, pipeline: Pipeline) -> Pipeline:
    """Its own place in the pipeline, or else the first place that has all that it needs."""
    passes = Pipeline([each])
    if passes and isinstance(passes[0], Pass) and name_of(passes[0]) in pipeline:
        return pipeline.before(name_of(passes[0]))
    needs = [need for one in passes if isinstance(one, Pass) for need in one.needs if need not in passes]
    return pipeline[: max((pipeline.index(need) + 1 for need in needs), default=0)]


def check_pass(
    each: PassFunction,
    *,
    before: Which | None = None,
    after: Which | None = None,
    pipeline: Pipeline | None = None,
    cases: st.SearchStrategy[Case] | None = None,
    examples: int = 40,
    tries: int | None = None,
    seed: int = 0,
    shrink_tries: int = 400,
    shrink_seconds: float = math.inf,
) -> Tally:
    """Raise `BrokenLaw`, an `AssertionError`, with a shrunk example, unless the pass obeys every law.

    It gets graphs as they are `before` or `after` a pass of the pipeline; by default, as early as its `needs` allow.
    The search goes on until it has changed `examples` graphs or has generated `tries`, and fails if it changes none.
    After a failure it tries `shrink_tries` smaller examples, or as many as fit in `shrink_seconds` of CPU time.
    """
    if before is not None and after is not None:
        raise ArgumentError("give check_pass either before or after, not both")
    if not isinstance(examples, int) or examples < 1:
        raise ArgumentError(f"examples must be a positive integer, not {examples!r}")
    pipeline = default_pipeline() if pipeline is None else Pipeline([pipeline])
    first = Pipeline([each])[:1]
    ahead = _stage_of(each, pipeline) if before is after is None else passes_ahead(before, after, pipeline)
    exact = getattr(each, "reorders_sums", False)
    sources = families(exact_sums=exact) if cases is None else [cases]
    tally = Tally()

    def changes(case: Case) -> bool:
        try:
            graph = case.edited(ahead)(case.graph)
            for one in first:
                if isinstance(one, Pass):
                    one.check_order(graph.facts)
            changed = check_laws(each, case, graph)
        except _REFUSALS:
            tally.refused += 1
            return False
        tally.changed += changed
        tally.unchanged += not changed
        return changed

    def fails_alike(case: Case) -> bool:
        try:
            changes(case)
        except BrokenLaw as smaller:
            if smaller.law == failures[0].law:
                failures.append(smaller)
                return True
        return False

    failures, limit = list[BrokenLaw](), tries or max(_TRIES, 10 * examples)
    try:
        search(
            sources,
            changes,
            examples=examples,
            tries=limit,
            seed=seed,
            shrink_tries=shrink_tries // 10,
            shrink_seconds=shrink_seconds / 4,
        )
    except BrokenLaw as failure:
        failures.append(failure)
    if failures:
        assert failures[0].case is not None
        reduce_case(
            failures[0].case, fails_alike, shrink_tries - shrink_tries // 10, shrink_seconds * 3 / 4, keep_types=exact
        )
        raise failures[-1]
    if not tally.changed:
        raise BrokenLaw(
            "changes",
            f"{name_of(each)} never changed any of {tally.unchanged} generated graphs, so nothing was tested; "
            "choose another stage with before= or after=, or give cases= that it applies to",
        )
    return tally
