"""Builds the K loop of a product on the tensor cores: bulk loads into LDS, and the multiplies."""

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from typing import NamedTuple

from attrs import evolve

from rrfunc.analysis.products import Operand, Product
from rrfunc.analysis.tensors import View
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import LDS, SubDimension, ThreadTile, User
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ZERO, Expr, ceil_divide, literal
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.hopper import BulkLoad, GroupMultiply, WaveMultiply
from rrfunc.ir.hopper_layouts import Descriptor
from rrfunc.ir.indexing import REVERSE
from rrfunc.ir.operations import Assign, ForLoopOp, LoadGlobal, LoadLDSTile
from rrfunc.ir.simplify import simplify
from rrfunc.passes.tile.fragments import UNIT_SLOTS, WAVE_ROWS, MmaResults, mma_tiling
from rrfunc.passes.tile.grid import K_LOOP
from rrfunc.passes.tile.k_loop import KLoop
from rrfunc.passes.tile.scratch_copies import copy_to_scratch
from rrfunc.schedule.hopper.routes import BULK, Route, route_of
from rrfunc.schedule.hopper.tma import Slabs, box_at, slabs_of
from rrfunc.schedule.tiling import Tiling
from rrfunc.targets import Mma

_STEP_BYTES = 32
"""Along K, in one instruction."""
_READERS_IN_STEP = 4
"""If no more workgroups than this want a box, they want it at about the same time."""


class _Staged(NamedTuple):
    lds: int
    slabs: Slabs
    along_k: bool


class MmaLoop(KLoop):
    """Each trip loads its tiles and then multiplies them. `add_producer` makes a pipeline of that."""

    def __init__(
        self,
        instruction: Mma,
        editor: Editor,
        product: Product,
        tiling: Tiling,
        results: MmaResults,
        numbers: Sequence[int],
    ) -> None:
        super().__init__(editor, product, mma_tiling(tiling), results, numbers)
        self._instruction = instruction
        self._order = product.operands[results.first], product.operands[1 - results.first]
        self._loads: list[Statement] = []

    def statements(self) -> list[Statement]:
        multiplies = list(self._of_groups() if self._instruction.intrinsic == "wgmma" else self._of_waves())
        clear = Assign(literal(0, self._product.accumulator), 0, self._tiling.result_slots)
        body = *self._loads, *self._body, *multiplies
        return [
            statement(clear, DEST=self.accumulator),
            statement(ForLoopOp(self._trips, name=K_LOOP), *body, COORDINATE=self._counter),
        ]

    def _route(self, operand: Operand) -> Route:
        path = getattr(self._editor.graph.schedule, f"load_{operand.name}")
        return route_of(operand, self._instruction, path)

    def _of_groups(self) -> Iterator[Statement]:
        tiling, (first, second) = self._tiling, self._order
        staged = [self._stage_value(operand) for operand in self._order]
        width, wave = self._instruction.shape[second.side], self._editor.coordinate(self._results.wave)
        rows = [tiling.tile[each.side] // tiling.waves[each.side] for each in self._order]
        starts = wave % tiling.waves[first.side] // 4 * (4 * rows[0]), wave // tiling.waves[first.side] * rows[1]
        jams = combinations(range(rows[0] // WAVE_ROWS), range(rows[1] // width))
        for (number, (i, j)), step in combinations(enumerate(jams), range(tiling.steps)):
            lhs = self._descriptor(staged[0], starts[0] + 4 * WAVE_ROWS * i, step)
            rhs = self._descriptor(staged[1], starts[1] + width * j, step)
            multiply = GroupMultiply(width, number * width // 2, lhs, rhs)
            yield statement(multiply, DEST=self.accumulator, LHS=staged[0].lds, RHS=staged[1].lds)

    def _descriptor(self, staged: _Staged, row: Expr, step: int) -> Descriptor:
        slabs = staged.slabs
        if staged.along_k:
            return Descriptor(slabs.offset(row, literal(step * _STEP_BYTES)), slabs.span)
        return Descriptor(slabs.offset(literal(step * self._instruction.k), row * 2), slabs.span, slabs.slab)

    def _of_waves(self) -> Iterator[Statement]:
        """A step takes four slots of each lane. Any order of K will do, since both operands have the same."""
        tiling, (lhs, rhs) = self._tiling, map(self._in_registers, self._order)
        halves, units = (tiling.jams[operand.side] for operand in self._order)
        for slot, jam, unit in combinations(range(0, tiling.row_slots, 4), range(halves // 2), range(units)):
            upper, other = (row * tiling.row_slots + slot for row in (2 * jam, unit))
            multiply = WaveMultiply((jam * units + unit) * UNIT_SLOTS, (upper, upper + tiling.row_slots), other)
            yield statement(multiply, DEST=self.accumulator, LHS=lhs, RHS=rhs)

    def _in_registers(self, operand: Operand) -> int:
        if not self._route(operand).copied:
            return self._operand(operand)
        tiling, staged = self._tiling, self._stage_value(operand)
        return self._read(operand, staged, tiling.row_slots, tiling.runs[operand.side], 1)

    def _load(
        self, operand: Operand, view: View, name: str, row_slots: int, groups: int, run: int, sharing: int = 1
    ) -> int:
        """Scales whose lines are too short or too ragged for the copy engine go straight to the lanes."""
        editor, path = self._editor, getattr(self._editor.graph.schedule, f"load_{name}")
        if path == BULK:
            return self._read(operand, self._stage(operand, view.user, view.axes, True), row_slots, run, sharing)
        chain = Chain(editor, REVERSE)
        element, row, k = self._place(chain, operand, row_slots, run, 1)
        user, slots = self._address(chain, operand, view, row, k, sharing), self._tiling.jams[operand.side] * row_slots
        tile = editor.add(ThreadTile(view.user.dtype, slots, name))
        at = ((editor.coordinate(self._k_tile), editor.coordinate(self._counter)),)
        load = LoadGlobal(tuple(range(slots)), at=at, buffered=path.startswith("Buffer") and not view.user.large)
        self._loads.insert(0, statement(load, USER=user, TILE=tile, ELEMENT=element))
        return tile

    def _place(
        self, chain: Chain, operand: Operand, row_slots: int, run: int, sharing: int
    ) -> tuple[int, list[int], list[int]]:
        """The element number of a lane's fragments, and the digits of its row and of its place along K."""
        element = chain.element(self._tiling.jams[operand.side] * row_slots)
        jam, turn, within = chain.digits(element, row_slots // run, run)
        row, group = chain.digits(self._results.lane, self._instruction.groups)
        along_k = chain.digits(chain.number(turn, group, within), sharing)[:1]
        return element, self._results.operand_row(chain, operand.side, jam, row), along_k

    def _read(self, operand: Operand, staged: _Staged, row_slots: int, run: int, sharing: int) -> int:
        editor, chain = self._editor, Chain(self._editor, REVERSE)
        dtype, slots = editor.node(staged.lds, LDS).dtype, self._tiling.jams[operand.side] * row_slots
        element, row, k = self._place(chain, operand, row_slots, run, sharing)
        staged.slabs.index(chain, staged.lds, dtype.bits, row, k)
        tile = editor.add(ThreadTile(dtype, slots))
        self._body.append(statement(LoadLDSTile(tuple(range(slots))), LDS=staged.lds, TILE=tile, ELEMENT=element))
        return tile

    def _stage_value(self, operand: Operand) -> _Staged:
        """Of the operand as the instruction takes it."""
        route = self._route(operand)
        if not route.copied:
            return self._stage(operand, operand.data.user, operand.data.axes, route.along_k)
        fast = operand.k_axis if route.along_k else operand.row_axis
        launch, user, axes = copy_to_scratch(self._editor, operand, fast, self._tiling.tile[operand.side])
        self.prelude.append(launch)
        return self._stage(operand, user, axes, route.along_k)

    def _stage(self, operand: Operand, user: User, axes: Sequence[SubDimension], along_k: bool) -> _Staged:
        editor, tile, k_axis = self._editor, self._tiling.tile, axes[operand.k_axis]
        numbers = [editor.coordinate(tag) for tag in self._numbers]
        row_tile = ZERO if operand.is_broadcast(operand.data) else numbers[operand.row_axis]
        sides = [
            (axes[operand.row_axis], row_tile, tile[operand.side]),
            (
                evolve(k_axis, size=simplify(ceil_divide(k_axis.size, k_axis.block))),
                editor.coordinate(self._counter),
                tile[2] // k_axis.block,
            ),
        ]
        (line_axis, line_tile, lines), (column_axis, column_tile, columns) = sides if along_k else sides[::-1]
        unit = 0 if along_k else self._instruction.shape[operand.side] * user.bits // 8
        slabs = slabs_of(lines, columns * user.bits // 8, unit)
        source, lds = editor.add(user), editor.add(LDS(user.dtype, slabs.size, asynchronous=True))
        problem, other = editor.graph.schedule.problem, 1 - operand.side
        passing = problem is not None and problem[other] <= _READERS_IN_STEP * tile[other] and len(axes) == len(numbers)
        passing &= k_axis.block == 1  # A cache line of scales serves several trips.
        batch = list(zip(axes[-3::-1], numbers[-3::-1], strict=False))
        for byte, line in combinations(range(0, slabs.width, slabs.span), range(0, lines, slabs.box_lines)):
            matrix = (column_axis, column_tile * columns + 8 * byte // user.bits), (line_axis, line_tile * lines + line)
            tensor, origin = box_at(user, [*matrix, *batch], slabs.span, slabs.box_lines)
            load = BulkLoad(tensor, origin, slabs.offset(ZERO + line, ZERO + byte), passing=passing)
            self._loads.append(statement(load, USER=source, LDS=lds))
        return _Staged(lds, slabs, along_k)
