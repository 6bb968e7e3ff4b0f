"""Both graphs in Graphviz's DOT language."""

import shutil
import subprocess
import textwrap
from collections.abc import Iterator

from rrfunc.errors import ArgumentError, Error
from rrfunc.ir import dimensions as d
from rrfunc.ir.edges import Sequence, Transform
from rrfunc.ir.forms.infix import Notation
from rrfunc.ir.forms.text import describe_dimension, describe_edge, describe_operation, launch_title
from rrfunc.ir.graph import NO_LINKS, KernelGraph, require_graph

_FILLS = {d.User: "#ffe2b8", d.LDS: "#ffd0d8", d.Storage: "#cfe6ff", d.FreeAxis: "#d5f2d0", d.Dimension: "#f2f2f2"}
_MANY_OPERATIONS = 40
"""Past this, each straight run of operations is drawn as one box."""
_LINES_IN_A_BOX = 8


class Dot(str):
    """DOT source. A notebook shows the picture, if Graphviz is installed."""

    def svg(self) -> str:
        if not can_draw():
            raise Error("drawing needs Graphviz's `dot` program on the PATH; install Graphviz")
        drawn = subprocess.run(["dot", "-Tsvg"], input=self, capture_output=True, encoding="utf-8", check=False)
        if drawn.returncode:
            raise Error(f"Graphviz could not draw the graph: {drawn.stderr}")
        return drawn.stdout[drawn.stdout.index("<svg") :]

    def _repr_svg_(self) -> str | None:
        return self.svg() if can_draw() else None


def can_draw() -> bool:
    return shutil.which("dot") is not None


def to_dot(graph: KernelGraph, part: str | None = None) -> Dot:
    """The "coordinates" or the "control" graph, or by default both. Operations name what they are connected to."""
    require_graph(graph, "to_dot")
    if part not in (None, *_PARTS):
        raise ArgumentError(f"part must be 'coordinates', 'control' or None, not {part!r}")
    lines = [
        'graph [fontname="Helvetica", ranksep=0.25, nodesep=0.2]',
        'node [fontname="Courier", fontsize=10, shape=box, style="filled,rounded", height=0.25, color="#777777"]',
        'edge [fontname="Helvetica", fontsize=9, arrowsize=0.6, color="#555555"]',
    ]
    if part == "coordinates":
        # Packing stacks the separate chains of coordinates, but it loses the labels of arrows.
        lines.append('graph [pack=24, packmode="array_l1"]')
    if len(launches := graph.launches) == 1:
        lines += _launch(graph, part, "")
    else:
        for place, each in enumerate(launches):
            lines += _cluster(f"launch{place}", launch_title(graph, place), _launch(each, part, f"launch{place}_"))
    return Dot("digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n")


def _launch(graph: KernelGraph, part: str | None, prefix: str) -> Iterator[str]:
    """Each launch has tags of its own, so the names of its nodes start with a prefix."""
    notation = Notation(graph.coordinates.nodes)
    for name, draw in _PARTS.items():
        if part is None:
            yield from _cluster(prefix + name, name, draw(graph, notation, prefix))
        elif part == name:
            yield from draw(graph, notation, prefix)


def _cluster(name: str, title: str, lines: Iterator[str]) -> list[str]:
    return [f'subgraph cluster_{name} {{ label="{title}"', *lines, "}"]


def _label(*lines: str, width: int = 100) -> str:
    short = (textwrap.shorten(line, width, placeholder=" ...") for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in short)
    return '"' + "".join(f"{line}\\l" for line in escaped) + '"'


def _coordinates(graph: KernelGraph, notation: Notation, prefix: str) -> Iterator[str]:
    """A free axis is drawn once for each edge that it is on: drawn just once, the lane would tie all together."""
    nodes = graph.coordinates.nodes

    def node(tag: int, name: str) -> str:
        fill = next(fill for kind, fill in _FILLS.items() if isinstance(nodes[tag], kind))
        text = textwrap.wrap(describe_dimension(tag, nodes[tag], notation), 36)
        return f'{name} [label={_label(*text)}, fillcolor="{fill}"]'

    yield from (node(tag, f"{prefix}d{tag}") for tag in sorted(nodes) if not isinstance(nodes[tag], d.FreeAxis))
    for tag, edge in sorted(graph.coordinates.edges.items()):
        style = "solid" if isinstance(edge, Transform) else "dashed"
        sides = (edge.sources, "{end} -> {edge}"), (edge.destinations, "{edge} -> {end}")
        # Arrows cannot show the order of digits, so the edge lists them.
        orders = [", ".join(map(notation.name, side)) for side, _ in sides if len(side) > 1]
        label = _label(describe_edge(edge, notation), *orders)
        yield f'{prefix}d{tag} [label={label}, shape=plain, style="", fontname="Helvetica", fontsize=9]'
        for side, arrow in sides:
            for end in side:
                name = f"{prefix}d{end}"
                if isinstance(nodes.get(end), d.FreeAxis):
                    name += f"_{tag}"
                    yield node(end, name)
                yield f"{arrow.format(end=name, edge=f'{prefix}d{tag}')} [style={style}]"


def _control(graph: KernelGraph, notation: Notation, prefix: str) -> Iterator[str]:
    control = graph.control
    successor = {}
    if len(control.nodes) > _MANY_OPERATIONS:
        for tag in control.nodes:
            match control.edges_from(tag):
                case [Sequence(_, (after,))] if after in control.nodes and len(control.edges_into(after)) == 1:
                    if all(isinstance(edge, Sequence) for edge in control.edges_from(after)):
                        successor[tag] = after
    box: dict[int, int] = {}
    for first in sorted(set(control.nodes) - set(successor.values())):
        run = [first]
        while run[-1] in successor:
            run.append(successor[run[-1]])
        box.update(dict.fromkeys(run, first))
        lines = [
            f"{tag}: {describe_operation(control.nodes[tag], graph.mapper.get(tag, NO_LINKS), notation)}"
            for tag in run[:_LINES_IN_A_BOX]
        ]
        lines += [f"... and {len(run) - len(lines)} more"] * (len(run) > len(lines))
        contains = any(not isinstance(edge, Sequence) for edge in control.edges_from(first))
        yield f'{prefix}c{first} [label={_label(*lines)}, fillcolor="{"#e6dcff" if contains else "#f2f2f2"}"]'
    for _, edge in sorted(control.edges.items()):
        style = "" if isinstance(edge, Sequence) else f' [label=" {type(edge).__name__}", style=dashed]'
        for source in edge.sources:
            for end in edge.destinations:
                if successor.get(source) != end:
                    yield f"{prefix}c{box.get(source, source)} -> {prefix}c{box.get(end, end)}{style}"


_PARTS = {"coordinates": _coordinates, "control": _control}
