"""MFMA and WMMA."""

from functools import cache

from rrfunc.codegen.builder import Value, element_type, integer
from rrfunc.codegen.function import Function, emit_operation
from rrfunc.codegen.matrix import multiply_lanewise
from rrfunc.dispatch import Visitor
from rrfunc.errors import TargetError
from rrfunc.ir.dimensions import VGPR
from rrfunc.ir.graph import Statement
from rrfunc.ir.operations import MatrixMultiply, Role
from rrfunc.numerics.dtypes import bf16, i8
from rrfunc.targets import Amd, Cdna, Gfx12, Instruction
from rrfunc.targets.amd import SCALED_FORMATS

_SCALES_OF_ONE = 0x7F7F7F7F
_NO, _YES = "i1 0", "i1 1"

_arguments = Visitor[list[Value | str]]("matrix arguments")


@emit_operation.register(MatrixMultiply, Amd)
def _multiply(multiply: MatrixMultiply, target: Amd, statement: Statement, function: Function) -> None:
    shape, links, registers = multiply.instruction, statement.links, function.registers
    if not shape.intrinsic:
        return multiply_lanewise(multiply, statement, function)
    element = _operand_type(target, shape)
    operands: tuple[tuple[Role, int], ...] = (("LHS", multiply.lhs), ("RHS", multiply.rhs))
    a, b = (
        function.builder.bitcast(registers.packed(links[role], range(slot, slot + shape.operand_slots)), element)
        for role, slot in operands
    )
    total = registers.elements(links["DEST"], range(multiply.dest, multiply.dest + shape.result_slots))
    scales = []
    if shape.scales_per_lane:
        scales = [
            _scale(function, statement, "LHS_SCALE", multiply.lhs_scale, shape),
            _scale(function, statement, "RHS_SCALE", multiply.rhs_scale, shape),
        ]
    arguments = _arguments(target, shape, a, b, total, *scales)
    total = function.builder.call(f"llvm.amdgcn.{shape.intrinsic}", total.element, total.width, *arguments)
    return registers.write(links["DEST"], multiply.dest, shape.result_slots, total)


@cache
def _operand_type(target: Amd, shape: Instruction) -> str:
    if shape not in target.instructions(shape.a, shape.b, shape.accumulator):
        raise TargetError(f"{target} has no instruction {shape}")
    if shape.a is bf16 and shape.operand_slots >= 8 and target.name != "gfx1201":
        return "bfloat"
    if shape.a.bits > 8:
        return element_type(shape.a)
    return "i64" if isinstance(target, Cdna) and shape.operand_slots == 8 else "i32"


def _scale(function: Function, statement: Statement, role: Role, slot: int, shape: Instruction) -> tuple[Value, int]:
    """The register, and which of its bytes."""
    links, registers, builder = statement.links, function.registers, function.builder
    if role not in links:
        # Given the constant 0 for both, LLVM picks the MFMA that has no scales.
        is_unscaled = shape.scales_per_lane == 1 and "LHS_SCALE" not in links and "RHS_SCALE" not in links
        return integer(0 if is_unscaled else _SCALES_OF_ONE), 0
    if isinstance(registers.node(links[role]), VGPR):
        word = builder.cast("zext", registers.elements(links[role], (0,)), "i32")
        if shape.scales_per_lane == 1:
            return builder.binary("or", word, integer(0x100)), 0
        return builder.binary("mul", word, integer(0x01010101)), 0
    if shape.scales_per_lane == 1:
        return registers.byte_in_word(links[role], slot)
    return registers.words(links[role], range(slot, slot + shape.scales_per_lane)), 0


def _formats(shape: Instruction) -> list[Value]:
    return [integer(SCALED_FORMATS.index(dtype)) for dtype in (shape.a, shape.b)]


@_arguments.register(Cdna)
def _mfma(
    _: Cdna, shape: Instruction, a: Value, b: Value, total: Value, *scales: tuple[Value, int]
) -> list[Value | str]:
    if not scales:
        return [a, b, total, "i32 0, i32 0, i32 0"]
    return [a, b, total, *_formats(shape), *(each for word, byte in scales for each in (integer(byte), word))]


@_arguments.register(Gfx12)
def _wmma(
    target: Gfx12, shape: Instruction, a: Value, b: Value, total: Value, *scales: tuple[Value, int]
) -> list[Value | str]:
    if target.name == "gfx1201":
        if shape.a is i8:
            return [_YES, a, _YES, b, total, _NO]
        return [a, b, total, _NO] if shape.accumulator.bits == 16 else [a, b, total]
    if scales:
        formats, words = _formats(shape), [f"i32 0, i32 0, {word}" for word, _ in scales]
        return [formats[0], a, formats[1], b, "i16 0", total, *words, _NO, _NO]
    if shape.a is i8:
        return [_YES, a, _YES, b, total, _NO, _NO, _NO]
    if shape.a.bits == 8:
        return [a, b, "i16 0", total, _NO, _NO]
    return [_NO, a, _NO, b, "i16 0", total, _NO, _NO]
