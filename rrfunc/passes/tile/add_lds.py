"""Stages tiles through LDS: the workgroup copies each together, and each lane reads its fragments from the copy.

    through registers:   r = load(tensor)   ->   part = load(tensor); lds = change_layout(part); r = change_layout(lds)
    direct, or by TMA:   r = load(tensor)   ->   lds = load(tensor); r = change_layout(lds)

An instruction that takes its operands from LDS is given `lds`, and the read is dropped.
"""

from collections import Counter
from math import gcd

from attrs import evolve

from rrfunc.analysis.dependences import Dependences
from rrfunc.analysis.products import ROLES
from rrfunc.ir.chains import prune
from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, transform, walk
from rrfunc.ir.layouts import TileLayout, cut, digit
from rrfunc.ir.tiles import ChangeLayout, LoadTile, MultiplyTiles
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.passes.tile.elementwise import add_tile
from rrfunc.schedule.hopper.tma import tma_bytes
from rrfunc.schedule.left_out import without_staging
from rrfunc.schedule.staging import Staging, plan_staging, swizzled_lines


def _feeds_instructions(graph: KernelGraph) -> bool:
    found = (
        each
        for each in walk(graph.program)
        if isinstance(each.operation, MultiplyTiles) and each.operation.instruction.reads_lds
    )
    return all(isinstance(graph.coordinates.nodes[each.links[role]], LDS) for each in found for role, _ in ROLES)


@declare_pass(
    needs=("lower_tiles",),
    precedes=("lower_lanes",),
    idempotent=True,
    leaves=Property("the operands of each wgmma in LDS", _feeds_instructions),
    left_out=without_staging,
)
def add_lds(graph: KernelGraph) -> KernelGraph:
    if not any(map(_is_to_be_staged, walk(graph.program))):
        return graph
    stager = _Stager(Editor(graph))
    return prune(stager.editor.finish(stager.without_reads(stager.block(graph.program))))


def _is_to_be_staged(each: Statement) -> bool:
    return isinstance(each.operation, LoadTile) and each.operation.path.staging != "none"


class _Stager:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._copies: dict[int, int] = {}
        self._widths = {
            each.links[role]: each.operation.instruction.shape[side]
            for each in walk(editor.graph.program)
            for side, (role, _) in enumerate(ROLES)
            if isinstance(each.operation, MultiplyTiles) and each.operation.instruction.reads_lds
        }
        """Of each tile that an instruction would take from LDS: the rows that one takes."""

    def block(self, block: Program) -> Program:
        """The copies that depend on nothing in the block go first, so that their loads are in flight together."""
        waits = Dependences(self.editor.graph, block).after if any(map(_is_to_be_staged, block)) else []
        loads, stores, rest = [], [], []
        for place, each in enumerate(block):
            if each.body or each.orelse:
                rest.append(each._replace(body=self.block(each.body), orelse=self.block(each.orelse)))
            elif not _is_to_be_staged(each):
                rest.append(each)
            elif waits[place]:
                rest += self._stage(each)
            else:
                load, *store, read = self._stage(each)
                loads.append(load)
                stores += store
                rest.append(read)
        return (*loads, *stores, *rest)

    def _stage(self, each: Statement) -> list[Statement]:
        editor, load, tile = self.editor, each.operation, each.links["TILE"]
        assert isinstance(load, LoadTile)
        dtype, path, (height, width) = editor.node(tile, ThreadTile).dtype, load.path, load.box
        copy = evolve(load, view=None, path=evolve(path, staging="none"))
        if path.staging == "tma":
            unit = 0 if path.along else self._widths.get(tile, 0) * dtype.bits // 8
            layout = swizzled_lines((height, width), path.along, dtype.bits, unit)
            dest = lds = editor.add(
                LDS(dtype, tma_bytes(layout.lines, layout.line_bytes), asynchronous=True, layout=layout)
            )
        else:
            plan = plan_staging(editor.graph.target, path, (height, width), dtype.bits, editor.graph.workgroup_size)
            dest = lds = editor.add(LDS(dtype, plan.size, layout=plan.layout))
            if path.staging == "direct":
                copy = evolve(copy, dealt=self._dealt(plan, path.along))
            else:
                dest = add_tile(editor, tile, self._dealt(plan, path.along))
        if load.view is None:
            self._copies[tile] = lds
        return [
            Statement(copy, each.links.set("TILE", dest)),
            *[statement(ChangeLayout(), TILE=dest, DEST=lds)] * (dest != lds),
            statement(ChangeLayout(load.view), TILE=lds, DEST=tile),
        ]

    def _dealt(self, plan: Staging, along: int) -> TileLayout:
        """Each lane copies blocks of the box, one in each of its turns. A wave's turns follow one another."""
        graph, shape = self.editor.graph, plan.layout.shape
        turn, row, within = cut(digit("slot", 1, plan.slots), plan.depth, plan.vector)
        lanes = graph.target.wave_size
        block = digit("wave", 1, graph.workgroup_size // lanes) + turn + digit("lane", 1, lanes)
        # In a transpose, a few lanes fill each line of LDS while the others keep the loads coalesced.
        stacked = gcd(shape[1 - along] // plan.depth, 8) if plan.layout.along != along else 1
        high, column, low = cut(block, shape[along] // plan.vector, stacked)
        return TileLayout.of(*(high + low + row, column + within)[:: 1 if along else -1], shape=shape)

    def without_reads(self, program: Program) -> Program:
        """Where a copy in LDS is all that its tile ever holds, and an instruction can take that."""
        if not self._widths:
            return program
        writes = Counter(tag for each in walk(program) for tag, _ in effects(each).writes)
        copies = {tile: lds for tile, lds in self._copies.items() if tile in self._widths and writes[tile] == 1}

        def from_lds(each: Statement) -> list[Statement]:
            if isinstance(each.operation, MultiplyTiles) and each.operation.instruction.reads_lds:
                operands = {role: copies.get(each.links[role], each.links[role]) for role, _ in ROLES}
                return [each._replace(links=each.links.update(operands))]
            return [each]

        program = transform(program, from_lds)
        unread = copies.keys() - {tag for each in walk(program) for tag, _ in effects(each).reads}
        return transform(program, lambda each: [] if each.links.get("DEST") in unread else [each])
