"""Reads the products of a graph that is not yet lowered, and finds the instructions that can compute them."""

from collections.abc import Iterator, Sequence

from attrs import frozen

from rrfunc.analysis.sets import merge_sets
from rrfunc.analysis.slices import keeps_zeros, without
from rrfunc.analysis.tensors import LOADS, TensorView, output_view, view_of
from rrfunc.errors import GraphError, TargetError, UnsupportedError
from rrfunc.ir.dimensions import VGPR, Storage
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, Expr
from rrfunc.ir.graph import KernelGraph, Program, Statement, walk
from rrfunc.ir.operations import Assign, Role, TensorContraction
from rrfunc.ir.schedule import Schedule
from rrfunc.numerics.dtypes import DataType, bf16, e8m0, f16, f32
from rrfunc.targets import SCALE_BLOCK, Amd, Instruction, Target
from rrfunc.targets.instructions import lanewise

ROLES: tuple[tuple[Role, Role], ...] = (("LHS", "LHS_SCALE"), ("RHS", "RHS_SCALE"))


@frozen
class Operand:
    """One side of a product: 0 for A and 1 for B. `steps` make the tile `value` from the loaded ones."""

    side: int
    value: int
    dtype: DataType
    data: TensorView
    steps: Program
    scales: TensorView | None
    block: int
    scale_type: DataType | None
    """Of the scale that the product itself applies, which is a single one if there are no `scales`."""
    rows: Expr
    """The output's size along its side."""

    def is_broadcast(self, view: TensorView) -> bool:
        """Whether its data or scales have one row, which stands for all of the output's."""
        return view.axes[self.row_axis].size is ONE and self.rows is not ONE

    def unit(self, view: TensorView) -> tuple[int, int]:
        """The rows and the depth of the least tile that cuts no block, and no unit of the layout."""
        rows, depth = view.user.layout.unit if view.user.layout else (1, 1)
        return rows, depth * (self.block if view is self.scales else 1)

    def is_cut(self, view: TensorView, tile: Sequence[int]) -> bool:
        rows, depth = self.unit(view)
        return bool(tile[self.side] % rows or tile[2] % depth)

    def keeps_zeros(self, *, or_nan: bool = False) -> bool:
        """Whether it is 0 wherever its tensors are, as they are past the end of K."""
        return keeps_zeros(self.steps, {view.statement.links["TILE"] for view in self.views}, self.value, or_nan=or_nan)

    @property
    def name(self) -> str:
        return "ab"[self.side]

    @property
    def views(self) -> tuple[TensorView, ...]:
        return (self.data, self.scales) if self.scales else (self.data,)

    @property
    def k_axis(self) -> int:
        return -1 - self.side

    @property
    def row_axis(self) -> int:
        return self.side - 2


@frozen
class Product:
    statement: Statement
    operands: tuple[Operand, Operand]
    accumulator: DataType
    swapped: bool
    """Whether B goes first in the instruction. A lane's results then run along N, as the output does."""

    @property
    def depth(self) -> Expr:
        return self.operands[0].data.sizes[-1]

    @property
    def in_instruction_order(self) -> tuple[Operand, Operand]:
        a, b = self.operands
        return (b, a) if self.swapped else (a, b)


def products(graph: KernelGraph) -> list[Product]:
    contractions = [each for each in graph.program if isinstance(each.operation, TensorContraction)]
    if len(contractions) != sum(isinstance(each.operation, TensorContraction) for each in walk(graph.program)):
        raise GraphError("a product cannot be inside a loop or a branch before lower_tiles")
    if not contractions:
        return []
    writers = {tag: each for each in graph.program for tag, _ in effects(each).writes}
    output = output_view(graph)
    return [
        Product(
            each,
            (_operand(graph, each, 0, writers, output), _operand(graph, each, 1, writers, output)),
            graph.coordinates.node(each.links["DEST"], Storage).dtype,
            output.fast_axis != -2,
        )
        for each in contractions
    ]


def _operand(
    graph: KernelGraph, contraction: Statement, side: int, writers: dict[int, Statement], output: TensorView
) -> Operand:
    assert isinstance(contraction.operation, TensorContraction)
    value, scale = contraction.links[ROLES[side][0]], contraction.links.get(ROLES[side][1])
    pending, needed = [value], dict[int | None, Statement]()
    while pending:
        tag = pending.pop(0)
        if not isinstance(graph.coordinates.nodes[tag], VGPR) and writers[tag].tag not in needed:
            needed[writers[tag].tag] = writers[tag]
            if isinstance(writers[tag].operation, Assign):
                pending += [read for read, _ in effects(writers[tag]).reads]
    sources = [each for each in graph.program if each.tag in needed]
    steps = tuple(each for each in sources if isinstance(each.operation, Assign))
    loaded = [view_of(graph, each) for each in needed.values() if isinstance(each.operation, LOADS)]
    loaded.sort(key=lambda view: view.axes[-1 - side].block)
    data, scales = loaded[:1], loaded[1:]
    block = scales[0].axes[-1 - side].block if scales else contraction.operation.blocks[side]
    if scale is not None and not isinstance(graph.coordinates.nodes[scale], VGPR):
        scales.append(view_of(graph, writers[scale]))
    if len(data) != 1 or len(scales) > 1 or len(steps) + len(loaded) != len(sources):
        raise GraphError(f"operand {'AB'[side]} of a product must be one tensor, converted or scaled")
    dtype = graph.coordinates.node(value, Storage).dtype
    scale_type = None if scale is None else graph.coordinates.node(scale, Storage).dtype
    rows = output.sizes[side - 2]
    return Operand(side, value, dtype, data[0], steps, scales[0] if scales else None, block, scale_type, rows)


def in_loops(found: Sequence[Product], schedule: Schedule) -> list[list[Product]]:
    """The products of each loop. Those of one are alike in their types, and each shares a tensor with another."""
    if not schedule.fuse_loops:
        return [[product] for product in found]
    shared = [
        {number, *((_types(product), each.side, each.data.user, each.data.axes) for each in product.operands)}
        for number, product in enumerate(found)
    ]
    return [[product for number, product in enumerate(found) if number in group] for group in merge_sets(shared)]


def may_share_a_loop(found: Sequence[Product]) -> bool:
    return len(found) > 1 and len(in_loops(found, Schedule(fuse_loops=True))) < len(found)


def _types(product: Product) -> tuple[object, ...]:
    """All that the choice of an instruction and of its operands' layouts looks at."""
    sides = (
        (each.dtype, each.block, each.scale_type, *((view.user.dtype, view.fast_axis) for view in each.views))
        for each in product.operands
    )
    return product.accumulator, *sides


def _holds(wide: DataType, operand: Operand, flushes: bool) -> bool:
    """Whether every value of the operand, scaled, is a value of `wide`; if it `flushes`, a normal one."""
    narrow = operand.dtype
    if operand.scale_type is not None and (operand.scale_type is not e8m0 or wide is f16):
        return False
    if narrow.is_float:
        if flushes and narrow is not wide and narrow.bias + narrow.mantissa_bits > wide.bias:
            return False
        return narrow.mantissa_bits <= wide.mantissa_bits and narrow.bias <= wide.bias + 1
    return narrow.bits - narrow.is_signed <= wide.mantissa_bits + 1


def _offered(target: Target, product: Product) -> Iterator[Instruction]:
    first, second = operands = product.in_instruction_order
    accumulator = product.accumulator
    scaled = [operand for operand in operands if operand.scale_type is not None]
    if all(each.scale_type is e8m0 and (each.scales is None or each.block == SCALE_BLOCK) for each in scaled):
        for instruction in target.instructions(first.dtype, second.dtype, accumulator):
            if instruction.scales_per_lane or not scaled:
                yield instruction
    # Decoding to f16 takes fewer instructions on AMD's GPUs.
    for wide in (bf16, f16) if target.flushes_halves or not isinstance(target, Amd) else (f16, bf16):
        if all(_holds(wide, operand, target.flushes_halves) for operand in operands):
            yield from target.instructions(wide, wide, accumulator)
    if accumulator is f32 or not accumulator.is_float or accumulator.bits > 32:
        yield from target.instructions(accumulator, accumulator, accumulator)
        yield lanewise(accumulator, target.wave_size)


def instructions_for(target: Target, product: Product) -> list[Instruction]:
    """Best first. Those for other types than the operands' need `decode_operands`."""
    offered = list(dict.fromkeys(_offered(target, product)))
    if not offered:
        a, b = product.operands
        raise TargetError(f"{target} cannot sum {a.dtype} x {b.dtype} in {product.accumulator}; accumulate in f32")
    return offered


def instruction_for(target: Target, product: Product, shape: tuple[int, int, int] | None) -> Instruction:
    offered = instructions_for(target, product)
    for instruction in offered:
        if shape in (None, instruction.shape):
            return instruction
    a, b = product.operands
    shapes = ", ".join(dict.fromkeys(str(each.shape) for each in offered))
    raise UnsupportedError(f"{target} has no instruction {shape} for {a.dtype} x {b.dtype}; it has {shapes}")


def needs_decoding(operand: Operand, instruction: Instruction, first: bool) -> bool:
    unscalable = operand.scale_type is not None and not instruction.scales_per_lane
    return unscalable or operand.dtype is not (instruction.a if first else instruction.b)


def after_products(program: Program, found: Sequence[Product]) -> Program:
    """The program without its products, and without what only they use."""
    operands = [operand for product in found for operand in product.operands]
    feeding = [each for operand in operands for each in (*operand.steps, *(view.statement for view in operand.views))]
    return without(program, [product.statement for product in found], feeding)
