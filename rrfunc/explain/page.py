"""Runs a pipeline, and writes down all that can be seen of each step."""

import html
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from inspect import getdoc
from typing import Any

from rrfunc.codegen.llvm import assembly
from rrfunc.codegen.module import generate
from rrfunc.errors import ArgumentError, Error
from rrfunc.files import write_atomically
from rrfunc.ir.forms.difference import diff
from rrfunc.ir.forms.dot import Dot, can_draw, to_dot
from rrfunc.ir.forms.text import to_text
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.verify import verify
from rrfunc.passes.default import default_pipeline
from rrfunc.passes.pipeline import PassFunction, Pipeline, name_of

Entry = dict[str, Any]
_PARTS = ("coordinates", "control")


class Page(str):
    """The page's HTML. A notebook shows it in a frame."""

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, self.encode())

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self)}" style="width: 100%; height: 40em; border: 0"></iframe>'


def explain(graph: KernelGraph, pipeline: PassFunction | None = None) -> Page:
    """A page with each pass's time, violations, diff, listing and pictures, and then the LLVM IR and the assembly.

    If a pass or the code generator refuses the graph, the page ends with why. Pictures need Graphviz's `dot` on the
    PATH when the page is made; without it, the page holds their DOT source.
    """
    if not isinstance(graph, KernelGraph):
        raise ArgumentError(f"explain takes a graph, not a {type(graph).__name__}; make one with translate")
    entries = list(_entries(graph, default_pipeline() if pipeline is None else Pipeline([pipeline])))
    # Most passes leave one of the two graphs alone, so each view is drawn and stored once.
    views = list(dict.fromkeys(view for entry in entries for view in entry["views"].values()))
    numbers = {view: number for number, view in enumerate(views)}
    for entry in entries:
        entry["views"] = {name: numbers[view] for name, view in entry["views"].items()}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        data = {"title": f"{graph.name} for {graph.target}", "steps": entries, "views": list(pool.map(_shown, views))}
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Page(template.replace("{{data}}", json.dumps(data).replace("<", "\\u003c")))


def _shown(view: str) -> dict[str, str]:
    if not isinstance(view, Dot):
        return {"text": view}
    return {"svg": view.svg()} if can_draw() else {"text": f"// Install Graphviz to have this drawn.\n{view}"}


def _entries(graph: KernelGraph, pipeline: Pipeline) -> Iterator[Entry]:
    yield _of_graph("input", "The graph before any pass.", graph, None)
    steps = pipeline.steps(graph)
    name = ""
    try:
        for each in pipeline:
            name = name_of(each)
            step = next(steps)
            about = (getdoc(getattr(each, "function", each)) or "").split("\n\n")[0]
            yield _of_graph(name, about, step.graph, graph) | {"milliseconds": step.seconds * 1000}
            graph = step.graph
        name = "LLVM IR"
        llvm_ir = generate(graph).llvm_ir
        yield {"name": name, "about": "What the code generator makes of the last graph.", "views": {"text": llvm_ir}}
        name = "assembly"
        yield {"name": name, "about": "What LLVM makes of that.", "views": {"text": assembly(llvm_ir, graph.target)}}
    except Error as error:
        yield {"name": name, "about": "", "faults": [f"{type(error).__name__}: {error}"], "views": {}}


def _of_graph(name: str, about: str, graph: KernelGraph, previous: KernelGraph | None) -> Entry:
    violations = verify(graph)
    lines = [] if previous is None else diff(previous, graph).lines()
    views = {"diff": "\n".join(lines)} if lines else {}
    launches = graph.launches
    operations, dimensions = (sum(len(getattr(each, part).nodes) for each in launches) for part in _PARTS[::-1])
    return {
        "name": name,
        "about": about,
        "size": f"{len(launches)} launches, " * (len(launches) > 1)
        + f"{operations} operations, {dimensions} dimensions",
        "idle": previous is not None and not lines,
        "faults": list(map(str, violations)),
        "views": {**views, "text": to_text(graph), **{part: to_dot(graph, part) for part in _PARTS}},
    }
