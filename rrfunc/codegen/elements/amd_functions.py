"""The functions that AMD's GPUs have instructions for."""

from collections.abc import Callable

from rrfunc.codegen.builder import Builder, Value, integer
from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements import transcendentals
from rrfunc.codegen.elements.arithmetic import multiply_add, next_random_number
from rrfunc.codegen.elements.primitives import each_element, emit, expand
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr
from rrfunc.ir.traversal import map_operands
from rrfunc.numerics.dtypes import f32, f64
from rrfunc.targets import Amd

_WITH_PRNG = ("gfx950", "gfx1250")


def _unless_f32(expansion: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda expr, *_: expr if expr.dtype is f32 else expansion(expr)


expand.register(e.Exponential, Amd)(_unless_f32(transcendentals.exponential))
expand.register((e.Exponential2, p.QuickExponential2), Amd)(_unless_f32(transcendentals.exponential2))
expand.register(e.Logarithm, Amd)(_unless_f32(transcendentals.logarithm))
expand.register(p.Reciprocal, Amd)(_unless_f32(transcendentals.reciprocal))
emit.register(p.QuickExponential2, Amd)(each_element("llvm.amdgcn.exp2"))
emit.register(p.Reciprocal, Amd)(each_element("llvm.amdgcn.rcp"))
emit.register(p.Opaque, Amd)(each_element("llvm.amdgcn.readfirstlane"))
emit.register(e.RandomNumber, Amd)(each_element("llvm.amdgcn.prng.b32"))
expand.register(p.Coefficient, Amd)(lambda expr, *_: expr if expr.dtype is f64 else expr.operand)


@emit.register(p.Coefficient, Amd)
def _made_afresh(expr: p.Coefficient, _: Amd, builder: Builder, __: Value) -> Value:
    """No instruction holds an f64. LLVM would keep each in scalar registers for a whole epilogue, and spill."""
    assert isinstance(expr.operand, e.Literal)
    zero = builder.emit('call i32 asm sideeffect "", "=s,0"(i32 0)', "i32")
    words = [builder.binary("xor", zero, integer(word)) for word in divmod(expr.operand.bits, 1 << 32)[::-1]]
    return builder.bitcast(builder.vector(words), "double")


@expand.register(p.TruncatedQuotient, Amd)
def _quotient(expr: p.TruncatedQuotient, *_: object) -> Expr:
    """LLVM 22 divides in f32 if it can tell that the operands fit 24 bits, and that is off by one near the top."""
    zero = p.Opaque(e.like(expr, 0))
    if expr.dtype.bits < 32 or zero in expr.lhs.operands:
        return expr
    return p.TruncatedQuotient(expr.lhs ^ zero, expr.rhs)


@expand.register(e.RandomNumber, Amd)
def _random_number(expr: e.RandomNumber, target: Amd, _: int) -> Expr:
    return expr if target.name in _WITH_PRNG else next_random_number(expr)


@expand.register((e.Add, e.Subtract), Amd)
def _with_hidden_zero(expr: Expr, *_: object) -> Expr:
    """LLVM 22 takes 0 - x, and all that it rewrites to that, for -x. Where x is 0, they differ in sign."""
    if not expr.dtype.is_float:
        return expr
    return map_operands(expr, lambda each: p.Opaque(each) if _is_zero(each) else each)


expand.register(e.MultiplyAdd, Amd)(lambda expr, *_: _with_hidden_zero(multiply_add(expr)))


def _is_zero(expr: Expr) -> bool:
    return _is_zero(expr.operand) if isinstance(expr, e.Convert) else isinstance(expr, e.Literal) and not expr.bits
