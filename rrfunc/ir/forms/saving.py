"""The save format of a graph: versioned JSON that gives back an equal graph."""

import json
import os
from itertools import chain

from pyrsistent import PMap

from rrfunc.errors import ArgumentError, FormatError, LimitError
from rrfunc.files import read_at_most, write_atomically
from rrfunc.ir import hopper  # noqa: F401 - only the operations that are defined can be read.
from rrfunc.ir.dimensions import Dimension
from rrfunc.ir.edges import Edge
from rrfunc.ir.forms.codec import decode, encode
from rrfunc.ir.forms.migration import from_version_1, with_launches_as_graphs
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.operations import Operation

FORMAT, VERSION = "rrfunc graph", 2
BYTE_LIMIT = 64 << 20


def to_json(graph: KernelGraph) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, **encode(graph)}, separators=(",", ":"))


def from_json(text: str | bytes) -> KernelGraph:
    """The graph need not verify: a broken one can be kept and looked at too."""
    if len(text) > BYTE_LIMIT:
        raise LimitError(
            f"a saved graph takes at most {BYTE_LIMIT >> 20} MiB, and this is larger; is it the right file?"
        )
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"this is not a saved graph, because it is not JSON: {error}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f'this is not a saved graph, because it does not say "format": "{FORMAT}"')
    if (version := data.get("version")) not in (1, VERSION):
        raise FormatError(f"the graph was saved in version {version!r}, and this rrfunc reads 1 and {VERSION}")
    try:
        graph = decode(from_version_1(data) if version == 1 else data, KernelGraph)
    except RecursionError:
        raise FormatError("this is not a saved graph, because it is nested too deeply") from None
    _check(graph)
    return with_launches_as_graphs(graph)


def _check(graph: KernelGraph) -> None:
    """What the codec does not know of the fields' types."""
    for values, kind in (
        ((graph.earlier, graph.later), tuple),
        (chain.from_iterable((graph.earlier, graph.later)), KernelGraph),
        (graph.coordinates.nodes.values(), Dimension),
        (graph.control.nodes.values(), Operation),
        ([*graph.coordinates.edges.values(), *graph.control.edges.values()], Edge),
        (graph.mapper.values(), PMap),
        ((role for links in graph.mapper.values() for role in links), str),
        ((tag for links in graph.mapper.values() for tag in links.values()), int),
        (graph.facts, str),
    ):
        for value in values:
            if not isinstance(value, kind):
                raise FormatError(f"the saved graph has {value!r:.80} in place of a {kind.__name__}")
    for each in graph.earlier + graph.later:
        _check(each)


def save_graph(graph: KernelGraph, path: str | os.PathLike[str]) -> None:
    if not isinstance(graph, KernelGraph):
        raise ArgumentError(f"save_graph takes a graph and then a path, not a {type(graph).__name__} first")
    write_atomically(path, to_json(graph).encode())


def load_graph(path: str | os.PathLike[str]) -> KernelGraph:
    return from_json(read_at_most(path, BYTE_LIMIT, "a saved graph"))
