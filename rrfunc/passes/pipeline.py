"""An immutable sequence of passes, which is itself a pass."""

import difflib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias, overload

from attrs import field, frozen

from rrfunc.errors import ArgumentError, GraphError
from rrfunc.ir.graph import KernelGraph

PassFunction = Callable[[KernelGraph], KernelGraph]
Which: TypeAlias = str | PassFunction
"""A pass of a pipeline, or its name."""


class Step(NamedTuple):
    """The graph that a pass returned, and how long it took."""

    name: str
    graph: KernelGraph
    seconds: float


def name_of(each: PassFunction) -> str:
    """A callable with no name of its own goes by that of the function it wraps, or of its class."""
    return getattr(getattr(each, "func", each), "__name__", type(each).__name__)


def run_pass(each: PassFunction, graph: KernelGraph) -> KernelGraph:
    """A pass sees one launch at a time."""

    def checked(launch: KernelGraph) -> KernelGraph:
        result = each(launch)
        if not isinstance(result, KernelGraph):
            raise GraphError(f"the pass {name_of(each)} returned {type(result).__name__}, and must return a graph")
        return result

    return each(graph) if isinstance(each, Pipeline) else graph.map_launches(checked)


def _flatten(passes: Iterable[PassFunction]) -> tuple[PassFunction, ...]:
    if not isinstance(passes, Iterable):
        raise ArgumentError(f"a Pipeline is made from a list of passes, not from {passes!r}")
    flat: list[PassFunction] = []
    for each in passes:
        if not callable(each):
            raise ArgumentError(f"{each!r} is not a pass; a pass is a function from graph to graph")
        flat += each if isinstance(each, Pipeline) else [each]
    return tuple(flat)


@frozen(repr=False)
class Pipeline:
    """Any function from graph to graph is a pass. Each method returns a new pipeline.

    Where a pass appears more than once, a name means the first; `without` removes them all.
    """

    passes: tuple[PassFunction, ...] = field(default=(), converter=_flatten)

    def __call__(self, graph: KernelGraph) -> KernelGraph:
        for each in self.passes:
            graph = run_pass(each, graph)
        return graph

    def trace(self, graph: KernelGraph) -> tuple[Step, ...]:
        """Run the passes, and keep what each one returns."""
        return tuple(self.steps(graph))

    def steps(self, graph: KernelGraph) -> Iterator[Step]:
        """As `trace`, but each pass runs only when its step is asked for."""
        for each in self.passes:
            start = time.perf_counter()
            graph = run_pass(each, graph)
            yield Step(name_of(each), graph, time.perf_counter() - start)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(name_of, self.passes))

    @property
    def reorders_sums(self) -> bool:
        return any(getattr(each, "reorders_sums", False) for each in self.passes)

    def index(self, which: Which) -> int:
        for position, each in enumerate(self.passes):
            if _matches(each, which):
                return position
        name = which if isinstance(which, str) else name_of(which)
        guess = "".join(f" (is it {close}?)" for close in difflib.get_close_matches(name, self.names, 1))
        raise GraphError(f"the pipeline has no pass {name!r}{guess}; it has {', '.join(self.names) or 'none'}")

    def insert_before(self, which: Which, *passes: PassFunction) -> "Pipeline":
        position = self.index(which)
        return Pipeline([self[:position], *passes, self[position:]])

    def insert_after(self, which: Which, *passes: PassFunction) -> "Pipeline":
        return Pipeline([self.until(which), *passes, self.after(which)])

    def without(self, *unwanted: Which) -> "Pipeline":
        for which in unwanted:
            self.index(which)
        return Pipeline(each for each in self if not any(_matches(each, which) for which in unwanted))

    def replace(self, which: Which, new: PassFunction) -> "Pipeline":
        """`new` takes over a declared pass's name and place in the order, so those that need it still run."""
        old = self[self.index(which)]
        if hasattr(old, "replaced_by") and callable(new):
            new = old.replaced_by(new)
        return Pipeline([self.before(which), new, self.after(which)])

    def before(self, which: Which) -> "Pipeline":
        """The passes ahead of this one."""
        return self[: self.index(which)]

    def until(self, which: Which) -> "Pipeline":
        """The passes up to and including this one."""
        return self[: self.index(which) + 1]

    def after(self, which: Which) -> "Pipeline":
        """The passes that follow this one."""
        return self[self.index(which) + 1 :]

    def __rshift__(self, other: PassFunction) -> "Pipeline":
        return Pipeline([self, other])

    def __rrshift__(self, other: PassFunction) -> "Pipeline":
        return Pipeline([other, self])

    def __iter__(self) -> Iterator[PassFunction]:
        return iter(self.passes)

    def __len__(self) -> int:
        return len(self.passes)

    def __contains__(self, which: Which) -> bool:
        return any(_matches(each, which) for each in self.passes)

    @overload
    def __getitem__(self, key: slice) -> "Pipeline": ...
    @overload
    def __getitem__(self, key: int | str) -> PassFunction: ...
    def __getitem__(self, key: slice | int | str) -> PassFunction:
        if isinstance(key, slice):
            return Pipeline(self.passes[key])
        return self.passes[self.index(key) if isinstance(key, str) else key]

    def __repr__(self) -> str:
        return f"Pipeline({' >> '.join(self.names)})"


def _matches(each: PassFunction, which: Which) -> bool:
    return any(which in (form, name_of(form)) for form in (each, getattr(each, "function", each)))
