"""Turns operands into a type that the target can multiply.

product(a, scale, b)   ->   product(bf16(f32(a) * f32(scale)), b)
"""

from attrs import evolve

from rrfunc.analysis.products import ROLES, Operand, Product, instruction_for, needs_decoding, products
from rrfunc.ir.dimensions import MacroTile, Storage
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Convert, DataFlowTag, Expr
from rrfunc.ir.graph import KernelGraph, Statement, statement, transform
from rrfunc.ir.operations import Assign, TensorContraction
from rrfunc.numerics.dtypes import DataType, f32, f64
from rrfunc.passes.declaration import Property, declare_pass


@declare_pass(
    needs=("complete_schedule",),
    precedes=("lower_tiles",),
    reorders_sums=True,
    idempotent=True,
    leaves=Property("only operands that an instruction takes"),
)
def decode_operands(graph: KernelGraph) -> KernelGraph:
    """Where no instruction takes an operand as it is, convert it and apply its scale first."""
    editor = Editor(graph)
    replaced = {product.statement.tag: _decoded(editor, product) for product in products(graph)}
    if all(len(statements) == 1 for statements in replaced.values()):
        return graph
    return editor.finish(transform(graph.program, lambda each: replaced.get(each.tag, [each])))


def _decoded(editor: Editor, product: Product) -> list[Statement]:
    instruction = instruction_for(editor.graph.target, product, editor.graph.schedule.instruction)
    contraction, links, steps = product.statement.operation, product.statement.links, []
    assert isinstance(contraction, TensorContraction)
    blocks = list(contraction.blocks)
    for operand, dtype in zip(product.in_instruction_order, (instruction.a, instruction.b), strict=True):
        if needs_decoding(operand, instruction, operand is product.in_instruction_order[0]):
            role, scale_role = ROLES[operand.side]
            scale = links.get(scale_role)
            tile = editor.add(MacroTile(dtype, len(operand.data.axes)))
            steps.append(statement(Assign(_value(editor, operand, scale, dtype)), DEST=tile))
            links = links.set(role, tile).discard(scale_role)
            blocks[operand.side] = 1
    return [*steps, product.statement._replace(operation=TensorContraction((blocks[0], blocks[1])), links=links)]


def _value(editor: Editor, operand: Operand, scale: int | None, dtype: DataType) -> Expr:
    value: Expr = DataFlowTag(operand.value, operand.dtype)
    if scale is not None:
        exact = f64 if dtype is f64 else f32
        value = Convert(value, exact) * Convert(DataFlowTag(scale, editor.node(scale, Storage).dtype), exact)
        if operand.scales is not None:
            axis, depth = operand.scales.axes[operand.k_axis], operand.data.sizes[operand.k_axis]
            editor.nodes[operand.scales.tags[operand.k_axis]] = evolve(axis, size=depth, block=operand.block)
    return value if value.dtype is dtype else Convert(value, dtype)
