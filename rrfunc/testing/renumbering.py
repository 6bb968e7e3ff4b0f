"""The same kernel under other tags."""

import random
from collections.abc import Iterable

from attrs import evolve
from pyrsistent import pmap

from rrfunc.ir.graph import Hypergraph, KernelGraph, transform
from rrfunc.ir.operations import Kernel
from rrfunc.ir.reindex import Reindexer


def renumber(graph: KernelGraph, seed: int = 0) -> KernelGraph:
    """Every tag of both graphs of each launch is replaced at random. The programs keep their order."""
    rng = random.Random(seed)
    return graph.map_launches(lambda launch: _renumbered(launch, rng))


def _renumbered(graph: KernelGraph, rng: random.Random) -> KernelGraph:
    def shuffled(old: Iterable[int]) -> tuple[dict[int, int], int]:
        tags = sorted(old)
        limit = 2 * len(tags) + 8
        return dict(zip(tags, rng.sample(range(1, limit), len(tags)), strict=True)), limit

    old = graph.coordinates
    (tags, next_tag), (operations, next_operation) = shuffled([*old.nodes, *old.edges]), shuffled(graph.control.nodes)
    reindexer = Reindexer(pmap(tags))
    nodes = {tags[tag]: reindexer.node(node) for tag, node in old.nodes.items()}
    edges = {
        tags[tag]: evolve(
            edge,
            sources=tuple(tags[each] for each in edge.sources),
            destinations=tuple(tags[each] for each in edge.destinations),
        )
        for tag, edge in old.edges.items()
    }
    program = transform(reindexer(graph.program), lambda each: [each._replace(tag=operations[each.tag or 0])])
    return evolve(
        graph,
        coordinates=Hypergraph(pmap(nodes), pmap(edges), next_tag),
        control=Hypergraph(pmap({operations[graph.root]: Kernel()}), next_tag=next_operation),
        mapper=pmap(),
        grid=reindexer.node(graph.grid),
    ).with_program(program)
