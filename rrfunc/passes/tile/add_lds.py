"""Stages operands through LDS."""

from math import gcd

from rrfunc.ir.chains import Chain, chain_nodes, hardware, reroute
from rrfunc.ir.dimensions import LDS, Adhoc, Lane, MacroTileIndex, SubDimension, ThreadTile, Wavefront
from rrfunc.ir.edges import DataFlow, Edge
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE
from rrfunc.ir.graph import KernelGraph, Statement, statement
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.operations import LoadGlobal, LoadLDSTile, StoreLDSTile
from rrfunc.ir.ranges import value_range
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import rewrite_k_loops
from rrfunc.schedule.staging import Staging, plan_staging


@declare_pass(needs=("lower_tiles",), precedes=("mask_edges", "swizzle_lds", "transpose_lds_reads"), idempotent=True)
def add_lds(graph: KernelGraph) -> KernelGraph:
    """Let the workgroup copy each operand's tile together, and each lane read its fragments from the copy.

    fragments = load(tensor)   ->   part = load(tensor); store(lds, part); fragments = load(lds)
    """
    editor = Editor(graph)

    def staged(loop: Statement) -> list[Statement]:
        loads, stores, rest = [], [], []
        for each in loop.body:
            name = editor.node(each.links["TILE"], ThreadTile).operand if type(each.operation) is LoadGlobal else ""
            is_staged = name and "ToLDS" in getattr(graph.schedule, f"load_{name}")
            if is_staged and not any(type(other.operation) is StoreLDSTile for other in loop.body):
                load, store, each = _stage(editor, each, name)
                loads.append(load)
                stores.append(store)
            rest.append(each)
        return [loop._replace(body=(*loads, *stores, *rest))]

    return rewrite_k_loops(editor, staged)


def _stage(editor: Editor, load: Statement, name: str) -> tuple[Statement, Statement, Statement]:
    graph, coordinates = editor.graph, editor.graph.coordinates
    assert isinstance(load.operation, LoadGlobal)
    indices = chain_nodes(coordinates, load.links["USER"], MacroTileIndex)
    tilings: list[Edge] = [edge for tag in indices for edge in coordinates.edges_into(tag)]
    row_axis, k_axis = (coordinates.node(edge.sources[0], SubDimension) for edge in tilings)
    along_k = row_axis.stride is not ONE or k_axis.stride is ONE
    line, column = indices if along_k else indices[::-1]
    fragments = editor.node(load.links["TILE"], ThreadTile)
    lines, width = (value_range(editor.node(tag, MacroTileIndex).size)[1] for tag in (line, column))
    path, padding = getattr(graph.schedule, f"load_{name}"), getattr(graph.schedule, f"pad_{name}", (0, 0))
    bits = fragments.dtype.bits
    plan = plan_staging(graph.target, name, path, (lines, width), bits, along_k, graph.workgroup_size, padding)
    lds = editor.add(LDS(fragments.dtype, plan.size))
    part = editor.add(ThreadTile(fragments.dtype, plan.slots, name))
    editor.add(DataFlow((part,), (lds,)))
    editor.add(DataFlow((lds,), (load.links["TILE"],)))

    # A direct load fills LDS in lane order, so its swizzle permutes what is fetched instead.
    fetching = Chain(editor, REVERSE)
    element = fetching.element(plan.slots)
    source = _copied_place(fetching, plan, element, False)
    if plan.direct:
        chunk, within = fetching.digits(source[1], plan.chunk)
        source[0], chunk = fetching.swizzle(source[0], chunk)
        source[1] = fetching.number(chunk, within)
    renamed = {old: editor.add(editor.node(old, MacroTileIndex)) for old in (line, column)}
    for old, new in zip((line, column), source, strict=True):
        fetching.define(renamed[old], new)
    reroute(editor, tilings, renamed)

    storing = Chain(editor, FORWARD)
    # Idle lanes overshoot the tile, so the digits' sizes are not the tile's own.
    place = [editor.add(Adhoc(editor.node(tag, MacroTileIndex).size)) for tag in (line, column)]
    for own, copied in zip(place, _copied_place(storing, plan, element, True), strict=True):
        storing.define(own, copied)
    _index_lds(storing, plan, lds, bits, place, not plan.direct)
    _index_lds(fetching, plan, lds, bits, [line, column], True)

    block = plan.vector * plan.depth
    wave, lane = (editor.coordinate(hardware(editor, kind)) for kind in (Wavefront, Lane))
    has_block = simplify(
        (wave * plan.turns + editor.coordinate(element) // block) * (lane.high + 1) + lane < plan.blocks
    )
    order = [row * plan.vector + i for i in range(plan.vector) for row in range(plan.depth)]
    store = StoreLDSTile(tuple(first + i for first in range(0, plan.slots, block) for i in order))
    storer = statement(store, LDS=lds, TILE=part, ELEMENT=element)
    loader = load.with_fields(slots=tuple(range(plan.slots)), mask=has_block)
    return (
        loader._replace(links=load.links.update({"TILE": part, "ELEMENT": element})),
        storer if plan.direct else storer.with_fields(mask=has_block),
        statement(LoadLDSTile(load.operation.slots), LDS=lds, TILE=load.links["TILE"], ELEMENT=load.links["ELEMENT"]),
    )


def _copied_place(chain: Chain, plan: Staging, element: int, storing: bool) -> list[int]:
    """The line and column of the tile that a lane's element is. A wave's turns are neighbours."""
    if storing:
        turn, within, row = chain.digits(element, plan.vector, plan.depth)
    else:
        turn, row, within = chain.digits(element, plan.depth, plan.vector)
    block = chain.number(hardware(chain.editor, Wavefront), turn, hardware(chain.editor, Lane))
    # When the tile is turned, a few lanes fill each line of LDS while the others keep the loads coalesced.
    stacked = gcd(plan.lines // plan.depth, 8) if plan.turned else 1
    high, column, low = chain.digits(block, plan.width // plan.vector, stacked)
    return [chain.number(high, low, row), chain.number(column, within)]


def _index_lds(chain: Chain, plan: Staging, lds: int, bits: int, place: list[int], swizzled: bool) -> None:
    line, column = place[::-1] if plan.turned else place
    chunk, within = chain.digits(column, plan.chunk)
    chunks = chain.number(*(chain.swizzle(line, chunk) if swizzled else (line, chunk)))
    every, extra = plan.padding
    if every:
        stretch, chunks = chain.digits(chunks, 8 * every // plan.chunk_bits)
        chain.strided(lds, (stretch, 8 * (every + extra)), (chunks, plan.chunk_bits), (within, bits))
    else:
        chain.strided(lds, (chunks, plan.chunk_bits), (within, bits))
