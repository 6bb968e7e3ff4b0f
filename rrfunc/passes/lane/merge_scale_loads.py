"""Loads a swizzle tile that spans several iterations of the K loop all at once.

a = load(k); ...; b = load(k + 1)   ->   ab = load(k, k + 1); a = ab[0]; ...; b = ab[1]
"""

from collections import defaultdict

from rrfunc.analysis.contiguity import cutting_terms
from rrfunc.ir.addresses import Addresses
from rrfunc.ir.chains import is_workgroup_wide
from rrfunc.ir.dimensions import ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import FALSE, TRUE, BitwiseNegate, DataFlowTag, Equal, Expr
from rrfunc.ir.graph import KernelGraph, Statement, statement
from rrfunc.ir.indexing import REVERSE, index_of
from rrfunc.ir.operations import Assign, Break, ConditionalOp, LoadGlobal
from rrfunc.ir.polynomial import partition_by_leaves
from rrfunc.ir.simplify import conjunction, conjuncts, expand, simplify
from rrfunc.ir.traversal import leaves
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.main_loops import rewrite_main_loops


@declare_pass(needs=("split_accesses",), precedes=("merge_scale_loads", "narrow_edges"))
def merge_scale_loads(graph: KernelGraph) -> KernelGraph:
    """Where the end of K can fall between them, a branch keeps the separate loads for that one iteration."""
    editor = Editor(graph)

    def merged(loop: Statement) -> list[Statement]:
        copies = defaultdict(list)
        for i, each in enumerate(loop.body):
            if isinstance(each.operation, LoadGlobal):
                copies[each.links["TILE"], each.operation.first].append(i)
        groups = defaultdict(list)
        for (tile, _), places in copies.items():
            span = _load(loop.body[places[0]]).iterations
            for start in range(0, len(places) - span + 1, span) if span > 1 else ():
                groups[tile, start].append(places[start : start + span])
        replaced = {i: new for group in groups.values() for i, new in _merge(editor, loop, group).items()}
        return [loop._replace(body=tuple(new for i, old in enumerate(loop.body) for new in replaced.get(i, [old])))]

    return rewrite_main_loops(editor, merged)


def _load(each: Statement) -> LoadGlobal:
    assert isinstance(each.operation, LoadGlobal)
    return each.operation


def _masked_past_exits(editor: Editor, loop: Statement, start: int, place: int) -> Statement:
    """The load at `place`, fit to be made at `start`. Where K is known, only the loop's exits kept it in range."""
    each, counter = loop.body[place], editor.coordinate(loop.links["COORDINATE"])
    if counter in leaves(mask := _load(each).mask):
        return each
    exits = [other.operation.condition for other in loop.body[start:place] if isinstance(other.operation, Break)]
    return each.with_fields(mask=conjunction([mask, *(simplify(BitwiseNegate(condition)) for condition in exits)]))


def _all_present(editor: Editor, loop: Statement, loads: list[Statement]) -> Expr:
    """The workgroup-wide condition that these loads are of neighbouring bytes, and that the last is in range."""
    first, last, coordinates = _load(loads[0]), _load(loads[-1]), editor.graph.coordinates
    (tile, start), (_, end) = first.at[0], last.at[0]
    along_k = partition_by_leaves(expand(index_of(coordinates, loads[0].links["USER"], REVERSE)), {tile})[0]
    counter, shared = editor.coordinate(loop.links["COORDINATE"]), conjuncts(first.mask)
    edge = [term for term in conjuncts(last.mask) if counter in leaves(term) or term not in shared]
    is_whole = all(is_workgroup_wide(editor, simplify(term)) for term in edge)
    is_cut = cutting_terms(first.mask, editor.coordinate(loads[0].links["ELEMENT"]), len(first.slots))
    if along_k != {(tile,): len(first.slots)} or not is_whole or is_cut:
        return FALSE
    return simplify(conjunction([Equal(end, start + len(loads) - 1), *edge]))


def _merge(editor: Editor, loop: Statement, group: list[list[int]]) -> dict[int, list[Statement]]:
    """`group` has, for each of a tile's loads, the places of its copies. Return what replaces each."""
    rows = [[_masked_past_exits(editor, loop, places[0], i) for i in places] for places in group]
    condition = conjunction(_all_present(editor, loop, loads) for loads in rows)
    if condition is FALSE:
        return {}
    tile, run, addresses = rows[0][0].links["TILE"], len(_load(rows[0][0]).slots), Addresses(editor.graph)
    dtype, width = editor.node(tile, ThreadTile).dtype, run * len(rows[0])
    whole = editor.add(ThreadTile(dtype, width * len(rows)))
    wide, separate, replaced = [], [], {}
    for row, (places, loads) in enumerate(zip(group, rows, strict=True)):
        slots, links = tuple(range(row * width, (row + 1) * width)), loads[0].links.set("TILE", whole)
        wide.append(addresses.resolve(loads[0])._replace(links=links).with_fields(slots=slots))
        for place, load, first in zip(places, loads, slots[::run], strict=True):
            separate.append(load._replace(links=links).with_fields(slots=tuple(range(first, first + run))))
            replaced[place] = [
                statement(Assign(DataFlowTag(whole, dtype, first), _load(load).slots[0], run), DEST=tile)
            ]
    loading = wide if condition is TRUE else [Statement(ConditionalOp(condition), body=(*wide,), orelse=(*separate,))]
    replaced[min(replaced)][:0] = loading
    return replaced
