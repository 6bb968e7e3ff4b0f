"""Builds the K loop of one product: loads of fragments from global memory, and the multiplies."""

from collections.abc import Iterator, Sequence
from math import gcd

from attrs import evolve

from rrfunc.analysis.products import ROLES, Operand, Product
from rrfunc.analysis.tensors import View
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import (
    ForLoop,
    MacroTileIndex,
    MacroTileNumber,
    OperandIndex,
    Storage,
    ThreadTile,
)
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, ZERO, Maximum, ceil_divide, literal
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.indexing import REVERSE
from rrfunc.ir.operations import Assign, ForLoopOp, LoadGlobal, MatrixMultiply
from rrfunc.ir.simplify import simplify
from rrfunc.passes.tile.grid import ALONG_K, K_LOOP
from rrfunc.passes.tile.lanes import reading_tiles
from rrfunc.passes.tile.results import Results
from rrfunc.passes.tile.stored_layouts import address_unpadded, stored_axes
from rrfunc.schedule.tiling import Tiling
from rrfunc.targets import SCALE_BLOCK


class KLoop:
    """A lane's slots of an operand count (jam, position along K). `numbers` are the batch, M and N tile numbers."""

    def __init__(
        self, editor: Editor, product: Product, tiling: Tiling, results: Results, numbers: Sequence[int]
    ) -> None:
        self._editor = editor
        self._product = product
        self._tiling = tiling
        self._results = results
        self._numbers = numbers
        # With K = 0 the one trip loads nothing. That spares every launch a branch around the loop.
        self._trips = simplify(Maximum(ceil_divide(product.depth, tiling.tile[2]), ONE))
        self._counter = editor.add(ForLoop(self._trips))
        self._k_tile = editor.add(MacroTileNumber(self._trips, ALONG_K))
        self._body: list[Statement] = []
        self.prelude: list[Statement] = []
        """What `statements` needs to have run once, before any tile."""
        self.accumulator = editor.add(ThreadTile(product.accumulator, tiling.result_slots))

    def statements(self) -> list[Statement]:
        links = {"DEST": self.accumulator}
        for operand, (role, scale_role) in zip(self._product.in_instruction_order, ROLES, strict=True):
            links[role] = self._operand(operand)
            if operand.scale_type is not None:
                single = self._product.statement.links[ROLES[operand.side][1]]
                links[scale_role] = self._instruction_scales(operand) if operand.scales else single
        template = statement(MatrixMultiply(self._tiling.instruction, 0, 0, 0), **links)
        self._body += [template._replace(operation=multiply) for multiply in self._multiplies()]
        zero, size = literal(0, self._product.accumulator), self._tiling.instruction.result_slots
        clear = statement(Assign(zero, 0, size), DEST=self.accumulator)
        loop = statement(ForLoopOp(self._trips, name=K_LOOP), *self._body, COORDINATE=self._counter)
        return [*(clear.with_fields(slot=slot) for slot in range(0, self._tiling.result_slots, size)), loop]

    def _multiplies(self) -> Iterator[MatrixMultiply]:
        """To and fro along the shorter side, so that neighbours share an operand and few are live at once."""
        tiling, instruction = self._tiling, self._tiling.instruction
        first, second = self._product.in_instruction_order
        jams = tiling.jams[first.side], tiling.jams[second.side]
        pairs = [
            (inner, outer) if jams[0] <= jams[1] else (outer, inner)
            for outer in range(max(jams))
            for inner in range(min(jams))[:: -1 if outer % 2 else 1]
        ]
        scales = [instruction.scales_per_lane * bool(each.scales and each.scale_type) for each in (first, second)]
        for step in range(tiling.steps):
            for i, j in pairs:
                lhs, rhs = i * tiling.steps + step, j * tiling.steps + step
                dest = (j * jams[0] + i) * instruction.result_slots
                slots = instruction.operand_slots
                yield MatrixMultiply(instruction, dest, lhs * slots, rhs * slots, lhs * scales[0], rhs * scales[1])

    def _operand(self, operand: Operand) -> int:
        """Load the operand and take it through its steps, a fragment at a time; return the last tile."""
        tiling, run = self._tiling, self._tiling.runs[operand.side]
        groups, slots = tiling.instruction.groups, tiling.jams[operand.side] * tiling.row_slots
        data = self._load(operand, operand.data, operand.name, tiling.row_slots, groups, run)
        tiles, shared = {operand.data.statement.links["TILE"]: data}, {}
        piece = gcd(tiling.row_slots, max(tiling.instruction.operand_slots, 8))
        if operand.scales is not None and operand.scale_type is None:
            # Each lane takes the scale of its own run, which no block's edge cuts.
            name, piece = f"scale_{operand.name}", gcd(piece, run)
            scales = self._load(operand, operand.scales, name, tiling.row_slots // run, groups, 1, operand.block // run)
            shared[operand.scales.statement.links["TILE"]] = scales
        for step in operand.steps:
            assert isinstance(step.operation, Assign)
            dest = self._editor.add(ThreadTile(self._editor.node(step.links["DEST"], Storage).dtype, slots))
            for slot in range(0, slots, piece):
                places = {tag: (tile, slot, 1) for tag, tile in tiles.items()}
                places |= {tag: (tile, slot // run, 0) for tag, tile in shared.items()}
                expression = reading_tiles(places.get)(step.operation.expression)
                self._body.append(statement(Assign(expression, slot, piece), DEST=dest))
            tiles[step.links["DEST"]] = dest
        return tiles[operand.value]

    def _instruction_scales(self, operand: Operand) -> int:
        assert operand.scales is not None
        instruction = self._tiling.instruction
        groups = instruction.groups if instruction.scales_per_lane == 1 else 1
        run = max(self._tiling.runs[operand.side] // SCALE_BLOCK, 1)
        slots = self._tiling.steps * instruction.scales_per_lane
        return self._load(operand, operand.scales, f"scale_{operand.name}", slots, groups, run)

    def _load(
        self, operand: Operand, view: View, name: str, row_slots: int, groups: int, run: int, sharing: int = 1
    ) -> int:
        """Deal K out in runs to `groups` groups of lanes, `sharing` neighbours reading the same element."""
        editor, chain = self._editor, Chain(self._editor, REVERSE)
        slots = self._tiling.jams[operand.side] * row_slots
        element = chain.element(slots)
        jam, turn, within = chain.digits(element, row_slots // run, run)
        group, row = chain.digits(self._results.lane, self._tiling.instruction.m)
        along_k = [turn, group, within] if groups > 1 else [turn, within]
        user = self._address(
            chain, operand, view, self._results.operand_row(chain, operand.side, jam, row), along_k, sharing
        )
        tile = editor.add(ThreadTile(view.user.dtype, slots, name))
        reaches = not view.user.large if operand.is_cut(view, self._tiling.tile) else view.fits_buffers
        load = LoadGlobal(
            tuple(range(slots)),
            at=((editor.coordinate(self._k_tile), editor.coordinate(self._counter)),),
            buffered=getattr(editor.graph.schedule, f"load_{name}").startswith("Buffer") and reaches,
        )
        self._body.append(statement(load, USER=user, TILE=tile, ELEMENT=element))
        return tile

    def _address(
        self, chain: Chain, operand: Operand, view: View, rows: Sequence[int], along_k: Sequence[int], sharing: int
    ) -> int:
        """A `User` for the view, indexed by these digits within the tile."""
        layout, is_cut = view.user.layout, operand.is_cut(view, self._tiling.tile)
        row_tile, row = self._numbers[operand.row_axis], chain.number(*rows, kind=OperandIndex, dim=0)
        if operand.is_broadcast(view):
            row_tile, row = chain.zero(row_tile), chain.collapsed(row)
        if is_cut:  # No tile of the stored array matches the product's, so the indices count from the matrix's start.
            row, along_k = chain.number(row_tile, row), [self._k_tile, *along_k]
        if sharing > 1:
            along_k = chain.digits(chain.number(*along_k), sharing)[:1]
        k_axis, row_axis = view.axes[operand.k_axis], view.axes[operand.row_axis]
        k_axis = evolve(k_axis, size=simplify(ceil_divide(k_axis.size, k_axis.block)), block=1)
        if row_axis.size is ONE and layout is None:
            row_axis = evolve(row_axis, stride=ZERO)  # A lone row's stride says nothing about order or alignment.
        matrix = [(row_axis, row), (k_axis, chain.number(*along_k, kind=OperandIndex, dim=1))]
        if layout is not None:
            matrix = stored_axes(chain, layout, *matrix)
        batch = zip(view.axes[-3::-1], self._numbers[-3::-1], strict=False)
        axes = [(axis, [chain.zero(number) if axis.size is ONE else number]) for axis, number in batch]
        for dim, ((axis, index), number) in enumerate(zip(matrix, (row_tile, self._k_tile), strict=True)):
            axes.append((axis, [index] if is_cut else [number, chain.number(index, kind=MacroTileIndex, dim=dim)]))
        user = self._editor.add(view.user)
        address_unpadded(chain, user, axes, layout, k_axis.size)
        return user
