"""Fills a loop with the work of its products: each lane loads its own fragments, and the waves multiply them."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from rrfunc.analysis.products import ROLES, Operand, Product
from rrfunc.analysis.tensors import TensorView
from rrfunc.errors import GraphError
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import SubDimension, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, ZERO, ceil_divide
from rrfunc.ir.graph import statement
from rrfunc.ir.indexing import REVERSE
from rrfunc.ir.layouts import TileLayout, broadcast_view, cut, digit, identity_view
from rrfunc.ir.operations import Assign
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.simplify import simplify
from rrfunc.ir.tiles import ChangeLayout, LoadTile, MultiplyTiles, Path
from rrfunc.passes.tile.elementwise import add_tile
from rrfunc.passes.tile.fragments import operand_layout
from rrfunc.passes.tile.reduction_loop import ReductionLoop
from rrfunc.passes.tile.results import Results
from rrfunc.passes.tile.stored_layouts import address_unpadded, stored_axes, stored_sizes, stored_view
from rrfunc.schedule.hopper.tma import is_reachable
from rrfunc.schedule.staging import staging_of
from rrfunc.schedule.tiling import Tiling
from rrfunc.targets import SCALE_BLOCK

_READERS_IN_STEP = 4
"""If no more workgroups than this want a tile, they want it at about the same time."""


class ProductLoop(ReductionLoop):
    """`numbers` are the batch, M and N tile numbers. What several products have in common is made once."""

    def __init__(self, editor: Editor, like: Product, tiling: Tiling, results: Results, numbers: Sequence[int]) -> None:
        super().__init__(editor, like.depth, tiling.tile[2])
        self._tiling, self._results, self._numbers = tiling, results, numbers
        self._made: dict[Any, int] = {}
        self._multiplies = 0

    def multiply(self, product: Product) -> int:
        """Return its accumulator."""
        tiling, links = self._tiling, {"DEST": self.carry(product.accumulator, self._results.computed, "add")}
        earlier = [self.body.pop() for _ in range(self._multiplies)][::-1]
        for operand in product.operands[:: -1 if tiling.first else 1]:
            role, scale_role = ROLES[operand.side]
            links[role] = self._operand(operand)
            if operand.scale_type is not None:
                links[scale_role] = self._scales(operand) if operand.scales else product.statement.links[scale_role]
        self.body += [*earlier, statement(MultiplyTiles(tiling.instruction, bool(tiling.first)), **links)]
        self._multiplies += 1
        return links["DEST"]

    def _layout(self, operand: Operand, row_slots: int, run: int, spread: bool = True) -> TileLayout:
        return operand_layout(self._tiling, operand.side, self._results.joined, row_slots, run, spread)

    def _operand(self, operand: Operand) -> int:
        row_slots, run = self._tiling.row_slots, self._tiling.runs[operand.side]
        layout = self._layout(operand, row_slots, run)
        tiles = {operand.data.statement.links["TILE"]: self._load(operand, operand.data, layout)}
        if operand.scales is not None and operand.scale_type is None:
            # Each lane takes the scale of its own run, which no block's edge cuts.
            own = self._layout(operand, row_slots // run, 1)
            scales = self._load(operand, operand.scales, own, operand.block // run)
            if (scales, layout) not in self._made:
                self._made[scales, layout] = add_tile(self._editor, scales, layout)
                spread = ChangeLayout(broadcast_view(layout.shape, own.shape))
                self.body.append(statement(spread, TILE=scales, DEST=self._made[scales, layout]))
            tiles[operand.scales.statement.links["TILE"]] = self._made[scales, layout]
        for step in operand.steps:
            assert isinstance(step.operation, Assign)
            if (expr := Reindexer(tiles).expression(step.operation.expression)) not in self._made:
                self._made[expr] = self.assign(expr, layout)
            tiles[step.links["DEST"]] = self._made[expr]
        value = tiles[operand.value]
        if value not in self._made:
            is_harmless = operand.keeps_zeros(or_nan=True)
            self._made[value] = value if is_harmless else self.without_overhang(value, "add")
            if is_harmless and not operand.keeps_zeros():
                self.mend_if_empty()
        return self._made[value]

    def _scales(self, operand: Operand) -> int:
        """Those that the instruction itself applies."""
        assert operand.scales is not None
        count, run = self._tiling.instruction.scales_per_lane, max(self._tiling.runs[operand.side] // SCALE_BLOCK, 1)
        return self._load(operand, operand.scales, self._layout(operand, self._tiling.steps * count, run, count == 1))

    def _load(self, operand: Operand, view: TensorView, layout: TileLayout, sharing: int = 1) -> int:
        """`sharing` neighbours along K read the same element."""
        editor, key = self._editor, (view.user, view.axes, operand.side, layout, sharing)
        if key in self._made:
            return self._made[key]
        chain, stored = Chain(editor, REVERSE), view.user.layout
        row_axis, k_axis = view.axes[operand.row_axis], view.axes[operand.k_axis]
        k_axis = evolve(k_axis, size=simplify(ceil_divide(k_axis.size, k_axis.block)), block=1)
        if row_axis.size is ONE and stored is None:
            row_axis = evolve(row_axis, stride=ZERO)  # A lone row's stride says nothing about order or alignment.
        is_broadcast, row_tile = operand.is_broadcast(view), self._numbers[operand.row_axis]
        row_tile, part = chain.zero(row_tile) if is_broadcast else row_tile, None
        matrix: list[tuple[SubDimension, Sequence[int]]]
        if operand.is_cut(view, self._tiling.tile):
            # No box of the stored array matches the product's tile, so the indices count from the matrix's start.
            box = chain.box(layout.shape)
            row = row_tile if is_broadcast else chain.number(row_tile, box[0].tag)
            logical = (row_axis, row), (k_axis, chain.digits(chain.number(self.tile, box[1].tag), sharing)[0])
            matrix = [(axis, [index]) for axis, index in (stored_axes(chain, stored, *logical) if stored else logical)]
        else:
            rows, k = identity_view(layout.shape)
            rows = digit(0, layout.shape[0], layout.shape[0]) if is_broadcast else rows
            part = stored_view(stored, rows, cut(k, sharing)[0])
            box = chain.box(part.shape)
            sides = zip(stored_sizes(stored, row_axis, k_axis), (row_tile, self.tile), box, strict=True)
            matrix = [(axis, [number, index.tag]) for axis, number, index in sides]
            part = None if part == TileLayout.of(*identity_view(layout.shape)) else part
        batch = zip(view.axes[-3::-1], self._numbers[-3::-1], strict=False)
        axes = [(axis, [chain.zero(number) if axis.size is ONE else number]) for axis, number in batch]
        user = editor.add(view.user)
        address_unpadded(chain, user, [*axes, *matrix], stored, k_axis.size)
        self._made[key] = tile = editor.add(ThreadTile(view.user.dtype, layout.slots, layout))
        along_k = row_axis.stride is not ONE or k_axis.stride is ONE
        load = LoadTile(box, self._path(operand, view, along_k), self.at, view=part)
        self.body.append(statement(load, USER=user, TILE=tile))
        return tile

    def _path(self, operand: Operand, view: TensorView, along_k: bool) -> Path:
        """What the schedule says of this tensor."""
        schedule, tile, is_data = self._editor.graph.schedule, self._tiling.tile, view is operand.data
        name = operand.name if is_data else f"scale_{operand.name}"
        asked = getattr(schedule, f"load_{name}")
        staging = staging_of(asked, self._tiling.instruction)
        if staging == "tma":
            if not is_reachable(view) or operand.is_broadcast(view):
                raise GraphError(f"TMA cannot fetch operand {name}; put partition and copy_operands before lower_tiles")
            other, is_unbatched = 1 - operand.side, len(view.axes) == len(self._numbers)
            is_read_once = schedule.problem is not None and schedule.problem[other] <= _READERS_IN_STEP * tile[other]
            # A cache line of scales serves several iterations.
            evict_first = is_read_once and is_unbatched and (is_data or operand.block == 1)
            return Path(False, staging, int(view.fast_axis == operand.k_axis), evict_first=evict_first)
        reaches = not view.user.large if operand.is_cut(view, tile) else view.fits_buffers
        padding = getattr(schedule, f"pad_{name}", None) or (0, 0)
        return Path(asked.startswith("Buffer") and reaches, staging, int(along_k), 1 if is_data else None, padding)
