"""Hands the results to the copy engine, which stores them while the waves go on."""

from math import gcd

from rrfunc.ir.chains import Chain, hardware
from rrfunc.ir.dimensions import LDS, Lane, SubDimension, User, Wavefront
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ZERO, literal
from rrfunc.ir.graph import KernelGraph, Statement, statement, transform, walk
from rrfunc.ir.hopper import AwaitStores, BulkStore
from rrfunc.ir.indexing import FORWARD, index_of, tensor_axes
from rrfunc.ir.operations import StoreGlobal, StoreLDSTile
from rrfunc.ir.simplify import Substitution
from rrfunc.passes.tile.fragments import WAVE_ROWS, first_side, own_places
from rrfunc.schedule.hopper.tma import ALIGNMENT, WIDEST_SPAN, Slabs, box_at

SPARE_LDS = 2 * ALIGNMENT
"""For barriers and counts."""


def add_bulk_stores(graph: KernelGraph) -> KernelGraph:
    """Each wave puts boxes of its results in buffers of its own, as many as LDS has room for, and uses them in turn."""
    is_turned = any(isinstance(node, LDS) and node.private for node in graph.coordinates.nodes.values())
    if "ViaLDS" not in str(graph.schedule.store) or is_turned:
        return graph
    editor, outputs = Editor(graph), {each.name for each in graph.parameters if each.role == "output"}
    stores: dict[int, list[Statement]] = {}
    for each in walk(graph.program):
        if type(each.operation) is StoreGlobal and editor.node(each.links["USER"], User).parameter in outputs:
            stores.setdefault(each.links["USER"], []).append(each)
    rings = sum(node.size for node in editor.nodes.values() if isinstance(node, LDS) and node.asynchronous)
    room = (graph.target.lds_bytes - SPARE_LDS - rings * (graph.schedule.stages or 1)) // len(stores)
    replaced: dict[int | None, list[Statement]] = {}
    for batches in stores.values():
        replaced |= _through_lds(editor, batches, room - room % ALIGNMENT)
    program = transform(graph.program, lambda each: replaced.get(each.tag, [each]))
    return editor.finish((*program, statement(AwaitStores())))


def _through_lds(editor: Editor, batches: list[Statement], room: int) -> dict[int | None, list[Statement]]:
    graph, links, batch = editor.graph, batches[0].links, batches[0].operation
    schedule, user = graph.schedule, editor.node(links["USER"], User)
    assert isinstance(batch, StoreGlobal) and schedule.instruction and schedule.tile and schedule.waves
    second = 1 - first_side(schedule.instruction, schedule.waves)
    columns = gcd(2 * len(batch.slots), schedule.tile[second] // schedule.waves[second], 8 * WIDEST_SPAN // user.bits)
    slots, span, waves = columns // 2, columns * user.bits // 8, schedule.waves[0] * schedule.waves[1]
    slabs = Slabs(waves * WAVE_ROWS, span, span)
    buffers = min(room // slabs.size, len(batches) * len(batch.slots) // slots)
    lds = editor.add(LDS(user.dtype, slabs.size, buffers, private=True, asynchronous=True))

    chain, wave, lane = Chain(editor, FORWARD), hardware(editor, Wavefront), hardware(editor, Lane)
    element = chain.element(slots)
    row, column = own_places(chain, element)
    slabs.index(chain, lds, user.bits, [wave, *row], column)
    *leading, rows, others = tensor_axes(graph.coordinates, links["USER"], FORWARD)
    axes = [*((others, rows) if second else (rows, others)), *leading]
    offset = slabs.offset(editor.coordinate(wave) * WAVE_ROWS, ZERO)

    replaced: dict[int | None, list[Statement]] = {}
    for each in batches:
        assert isinstance(each.operation, StoreGlobal)
        replaced[each.tag] = []
        for first in each.operation.slots[::slots]:
            corner = Substitution({editor.coordinate(lane): ZERO, editor.coordinate(links["ELEMENT"]): literal(first)})
            places = [(editor.node(a, SubDimension), corner(index_of(graph.coordinates, a, FORWARD))) for a in axes]
            number = first // slots
            buffer = literal(number % buffers)
            # The first waits for what the last tile left, and the others for the box that had their buffer.
            waits = [AwaitStores(buffers - 1 if number else 0)] * (number >= buffers or not number)
            put = StoreLDSTile(tuple(range(first, first + slots)), buffer=buffer)
            store = BulkStore(*box_at(user, places, span, WAVE_ROWS), offset, buffer)
            replaced[each.tag] += [
                *map(statement, waits),
                statement(put, LDS=lds, TILE=links["TILE"], ELEMENT=element),
                statement(store, USER=links["USER"], LDS=lds),
            ]
    return replaced
