"""Simplifies indices and conditions on them, reading them as plain integers that never wrap."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import and_
from typing import Any

from rrfunc.dispatch import Visitor
from rrfunc.ir import expressions as e
from rrfunc.ir import polynomial as p
from rrfunc.ir.expressions import FALSE, TRUE, Expr
from rrfunc.ir.polynomial import Polynomial
from rrfunc.ir.traversal import leaves, map_operands
from rrfunc.numerics.dtypes import bool_, i64


class Substitution:
    """Simplifies with some leaves replaced, all at once, remembering what it has done."""

    def __init__(self, bindings: Mapping[Any, Expr] | Iterable[tuple[Expr, Expr]] = ()) -> None:
        bindings = dict(bindings)
        self._bound = frozenset(bindings)
        self._decided: dict[Expr, Expr] = {}
        self._done = {leaf: expand(value) for leaf, value in bindings.items()}

    def expand(self, expr: Expr) -> Polynomial:
        found = self._done.get(expr)
        if found is None:
            if self._bound and not self._bound.isdisjoint(leaves(expr)):
                found = self._done[expr] = _expand(expr, self)
            elif (found := expr.__dict__.get("polynomial")) is None:
                found = expr.__dict__["polynomial"] = _expand(expr, _UNCHANGED)
        return found

    def within(self, polynomial: Polynomial) -> Polynomial:
        """The polynomial with the leaves replaced in each of its atoms."""
        changed, total = p.partition_by_leaves(polynomial, self._bound)
        for product, coefficient in changed.items():
            total = p.plus(total, reduce(p.times, map(self.expand, product)), coefficient)
        return total

    def __call__(self, expr: Expr) -> Expr:
        if expr.dtype is i64:
            return p.to_expr(self.expand(expr))
        if expr.dtype is bool_:
            if expr not in self._decided:
                decided = _decide(expr, self)
                if not self._bound:
                    return decided
                self._decided[expr] = decided
            return self._decided[expr]
        return map_operands(expr, lambda operand: self(operand) if operand.dtype is i64 else operand)


_UNCHANGED = Substitution()
expand = _UNCHANGED.expand
simplify = _UNCHANGED.__call__

_expand = Visitor[Polynomial]("expand")
_expand.register(e.Literal)(lambda expr, _: p.constant(expr.value))
_expand.register(e.AtLaunch)(lambda expr, _: p.atom(expr))
_expand.register(e.Expr)(lambda expr, within: p.atom(map_operands(expr, within)))
_expand.register(e.Subtract)(lambda expr, within: p.plus(within.expand(expr.lhs), within.expand(expr.rhs), -1))
_expand.register(e.Multiply)(lambda expr, within: p.times(*map(within.expand, expr.operands)))
_expand.register(e.BitwiseXor)(lambda expr, within: p.exclusive_or(*map(within.expand, expr.operands)))


@_expand.register(e.Add)
def _sum(expr: e.Add, within: Substitution) -> Polynomial:
    return p.recombine(p.plus(within.expand(expr.lhs), within.expand(expr.rhs)), expand)


@_expand.register(e.Argument)
def _argument(expr: e.Argument, _: Substitution) -> Polynomial:
    # Divisibility becomes a coefficient, which is all that the rules of division look at.
    return p.atom(expr) if expr.multiple == 1 else p.plus({}, p.atom(expr // expr.multiple), expr.multiple)


@_expand.register((e.FloorDivide, e.Modulo))
def _division(expr: e.Binary, within: Substitution) -> Polynomial:
    lhs, rhs = within.expand(expr.lhs), within.expand(expr.rhs)
    if not lhs or not rhs:
        return {}
    if (divisor := p.as_constant(rhs)) is not None and divisor > 0:
        return (p.divide if isinstance(expr, e.FloorDivide) else p.modulo)(lhs, divisor, expand)
    return p.atom(type(expr)(p.to_expr(lhs), p.to_expr(rhs)))


@_expand.register((e.Minimum, e.Maximum))
def _extreme(expr: e.Binary, within: Substitution) -> Polynomial:
    lhs, rhs = within.expand(expr.lhs), within.expand(expr.rhs)
    low, high = p.polynomial_range(p.plus(lhs, rhs, -1))
    if high <= 0 or low >= 0:
        return lhs if (high <= 0) == isinstance(expr, e.Minimum) else rhs
    return p.atom(type(expr)(p.to_expr(lhs), p.to_expr(rhs)))


@_expand.register(e.Conditional)
def _choice(expr: e.Conditional, within: Substitution) -> Polynomial:
    condition = within(expr.condition)
    if isinstance(condition, e.Literal):
        return within.expand(expr.lhs if condition is TRUE else expr.rhs)
    return p.atom(e.Conditional(condition, within(expr.lhs), within(expr.rhs)))


_decide = Visitor[Expr]("simplify")
_decide.register(e.Expr)(lambda expr, _: expr)
_decide.register((e.BitwiseNegate, e.BitwiseXor, e.Conditional))(map_operands)


@_decide.register(e.Comparison)
def _comparison(expr: e.Comparison, within: Substitution) -> Expr:
    if expr.lhs.dtype is not i64:
        return expr
    difference = within.within(p.plus(expand(expr.lhs), expand(expr.rhs), -1))
    if isinstance(expr, e.Equal | e.NotEqual):
        low, high = p.polynomial_range(difference)
        if low == high == 0 or not low <= 0 <= high:
            return e.literal((low == high == 0) == isinstance(expr, e.Equal), bool_)
        return _compare(type(expr), difference)
    if isinstance(expr, e.GreaterThan | e.GreaterThanEqual):
        difference = p.plus({}, difference, -1)
    if isinstance(expr, e.LessThanEqual | e.GreaterThanEqual):
        difference = p.plus(difference, p.constant(-1))
    low, high = p.polynomial_range(difference)
    if high < 0 or low >= 0:
        return TRUE if high < 0 else FALSE
    # Low digits cannot change the sign: a vector is wholly inside a size that its width divides.
    return _compare(e.LessThan, p.coarsen(difference)[1])


def _compare(kind: type[e.Comparison], difference: Polynomial) -> Expr:
    gains, losses = p.partition(difference, lambda product: difference[product] > 0)
    return kind(p.to_expr(gains), p.to_expr(p.plus({}, losses, -1)))


@_decide.register(e.BitwiseAnd)
def _both(expr: e.BitwiseAnd, within: Substitution) -> Expr:
    return conjunction(within(term) for term in conjuncts(expr))


@_decide.register(e.BitwiseOr)
def _either(expr: e.BitwiseOr, within: Substitution) -> Expr:
    lhs, rhs = within(expr.lhs), within(expr.rhs)
    return TRUE if TRUE in (lhs, rhs) else lhs if rhs in (FALSE, lhs) else rhs if lhs is FALSE else lhs | rhs


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, e.BitwiseAnd):
        return conjuncts(condition.lhs) + conjuncts(condition.rhs)
    return [] if condition is TRUE else [condition]


def conjunction(conditions: Iterable[Expr]) -> Expr:
    terms = dict.fromkeys(term for condition in conditions for term in conjuncts(condition))
    return FALSE if FALSE in terms else reduce(and_, terms) if terms else TRUE


def is_uniform(expr: Expr) -> bool:
    """Whether all lanes of a wave are known to agree on it."""
    return not any(
        isinstance(leaf, e.DataFlowTag) or (isinstance(leaf, e.Coordinate) and not leaf.uniform)
        for leaf in leaves(expr)
    )
