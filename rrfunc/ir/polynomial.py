"""Indices as sums of products, with the rules of integer division that ranges and divisibility allow.

A polynomial maps each product of atoms to its coefficient; the empty product is the constant. An atom is any
expression that is not a sum or a product. Polynomials are shared, and never changed once returned.
"""

from collections.abc import Callable, Set
from functools import reduce
from math import gcd
from operator import add, mul
from typing import TypeAlias
from weakref import WeakValueDictionary
from zlib import crc32

from rrfunc.ir.expressions import (
    ZERO,
    Argument,
    BitwiseXor,
    Expr,
    FloorDivide,
    Literal,
    Modulo,
    literal,
)
from rrfunc.ir.ranges import Range, multiply_ranges, value_range
from rrfunc.ir.traversal import leaves

Product: TypeAlias = tuple[Expr, ...]
Polynomial: TypeAlias = dict[Product, int]

_sums: "WeakValueDictionary[object, Expr]" = WeakValueDictionary()


def _rank(expr: Expr) -> int:
    """An arbitrary order of atoms that is the same in every process."""
    rank: int | None = expr.__dict__.get("rank")
    if rank is None:
        parts = [
            _rank(value) if isinstance(value, Expr) else value if type(value) is int else crc32(str(value).encode())
            for value in (type(expr).__name__, *expr.values())
        ]
        rank = expr.__dict__["rank"] = hash(tuple(parts))
    return rank


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def as_constant(polynomial: Polynomial) -> int | None:
    return polynomial.get((), 0) if len(polynomial) == (() in polynomial) else None


def atom(expr: Expr) -> Polynomial:
    low, high = value_range(expr)
    return constant(low) if low == high else {(expr,): 1}


def plus(lhs: Polynomial, rhs: Polynomial, factor: int = 1) -> Polynomial:
    """lhs + factor * rhs"""
    total = lhs.copy()
    for product, coefficient in rhs.items():
        if summed := total.get(product, 0) + coefficient * factor:
            total[product] = summed
        else:
            total.pop(product, None)
    return total


def times(lhs: Polynomial, rhs: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for factors, coefficient in rhs.items():
        terms = {tuple(sorted(product + factors, key=_rank)): n for product, n in lhs.items()} if factors else lhs
        total = plus(total, terms, coefficient)
    return total


def partition(polynomial: Polynomial, test: Callable[[Product], bool]) -> tuple[Polynomial, Polynomial]:
    """The terms whose products pass the test, and the rest."""
    passed: Polynomial = {}
    rest: Polynomial = {}
    for product, coefficient in polynomial.items():
        (passed if test(product) else rest)[product] = coefficient
    return passed, rest


def partition_by_leaves(polynomial: Polynomial, wanted: Set[Expr]) -> tuple[Polynomial, Polynomial]:
    """The terms that depend on any of these leaves, and the rest."""

    def depends(product: Product) -> bool:
        for factor in product:  # noqa: SIM110 - a generator would double the time of the simplifier's inner loop.
            if not wanted.isdisjoint(leaves(factor)):
                return True
        return False

    return partition(polynomial, depends)


def polynomial_range(polynomial: Polynomial) -> Range:
    low = high = 0
    for product, coefficient in polynomial.items():
        term = coefficient, coefficient
        for factor in product:
            term = multiply_ranges(term, value_range(factor))
        low += term[0]
        high += term[1]
    return low, high


def common_factor(polynomial: Polynomial) -> int:
    """The largest number known to divide it, or 0 if it is zero."""
    return gcd(*polynomial.values())


def _split(polynomial: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
    """(q, r) such that polynomial = divisor * q + r, with all that divides evenly in q."""
    quotient, rest = {}, {}
    for product, coefficient in polynomial.items():
        whole, left = divmod(coefficient, divisor)
        if left and product:
            whole, left = 0, coefficient
        if whole:
            quotient[product] = whole
        if left:
            rest[product] = left
    return quotient, rest


def _digits(polynomial: Polynomial, base: int) -> tuple[Polynomial, Polynomial] | None:
    """Its quotient and remainder by `base`, if they take no division."""
    quotient, rest = _split(polynomial, base)
    if len(rest) == (() in rest):
        return quotient, rest
    low, high = polynomial_range(rest)
    if low // base != high // base:
        return None
    carry = constant(low // base)
    return plus(quotient, carry), plus(rest, carry, -base)


def coarsen(polynomial: Polynomial, within: int = 0) -> tuple[int, Polynomial, Polynomial]:
    """(base, high, low) with polynomial = base * high + low and 0 <= low < base; base divides `within`."""
    for base in sorted({gcd(n, within) for product, n in polynomial.items() if product} - {1}, reverse=True):
        if digits := _digits(polynomial, base):
            return base, *digits
    return 1, polynomial, {}


def divide(polynomial: Polynomial, divisor: int, expand: Callable[[Expr], Polynomial]) -> Polynomial:
    """polynomial // divisor, for a positive divisor. `expand` gives the polynomial of an atom's operand."""
    if digits := _digits(polynomial, divisor):
        return digits[0]
    quotient, rest = _split_without_sign_change(polynomial, divisor)
    base, rest, _ = coarsen(rest, divisor)
    divisor //= base
    match _lone_atom(rest):
        case FloorDivide(inner, Literal() as first) if first.value > 0 and not isinstance(inner, Argument):
            return plus(quotient, divide(expand(inner), first.value * divisor, expand))
        case Modulo(inner, Literal() as modulus) if modulus.value > 0 and modulus.value % divisor == 0:
            shifted = divide(expand(inner), divisor, expand)
            return plus(quotient, modulo(shifted, modulus.value // divisor, expand))
    return plus(quotient, atom(to_expr(rest) // divisor))


def modulo(polynomial: Polynomial, divisor: int, expand: Callable[[Expr], Polynomial]) -> Polynomial:
    if digits := _digits(polynomial, divisor):
        return digits[1]
    base, high, low = coarsen(_split_without_sign_change(polynomial, divisor)[1], divisor)
    divisor //= base
    match _lone_atom(high):
        case Modulo(inner, Literal() as modulus) if modulus.value > 0 and modulus.value % divisor == 0:
            return plus(low, modulo(expand(inner), divisor, expand), base)
    return plus(low, atom(to_expr(high) % divisor), base)


def _split_without_sign_change(polynomial: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
    """Division of what may be negative costs more, so a split must not bring that about."""
    quotient, rest = _split(polynomial, divisor)
    return ({}, polynomial) if polynomial_range(rest)[0] < 0 <= polynomial_range(polynomial)[0] else (quotient, rest)


def exclusive_or(lhs: Polynomial, rhs: Polynomial) -> Polynomial:
    """The bits above and below all of `rhs` pass through, so they stay ordinary terms."""
    left, right = as_constant(lhs), as_constant(rhs)
    if left is not None and right is not None:
        return constant(left ^ right)
    if not lhs or not rhs:
        return lhs or rhs
    if min(polynomial_range(lhs)[0], polynomial_range(rhs)[0]) < 0:
        return atom(BitwiseXor(to_expr(lhs), to_expr(rhs)))
    passed: Polynomial = {}
    top = 1 << polynomial_range(rhs)[1].bit_length()
    while top <= polynomial_range(lhs)[1]:
        if digits := _digits(lhs, top):
            passed, lhs = plus({}, digits[0], top), digits[1]
        top *= 2
    base, lhs, low = coarsen(lhs, common_factor(rhs) & -common_factor(rhs))
    rhs = _split(rhs, base)[0]
    return plus(plus(passed, low), atom(BitwiseXor(to_expr(lhs), to_expr(rhs))) if lhs else rhs, base)


def _lone_atom(polynomial: Polynomial) -> Expr | None:
    if len(polynomial) == 1:
        ((product, coefficient),) = polynomial.items()
        if coefficient == 1 and len(product) == 1:
            return product[0]
    return None


def recombine(polynomial: Polynomial, expand: Callable[[Expr], Polynomial]) -> Polynomial:
    """n * (x // n) + x % n  ->  x, so that cutting an index into digits and joining them leaves no trace."""
    for product, coefficient in polynomial.items():
        if len(product) != 1 or type(low := product[0]) is not Modulo or type(low.rhs) is not Literal:
            continue
        base, whole = low.rhs.value, expand(low.lhs)
        for other, weight in polynomial.items():
            if base <= 0 or weight != coefficient * base or len(other) != 1:
                continue
            above = divide(whole, base, expand)
            match high := other[0]:
                case FloorDivide() if above == {other: 1}:
                    joined = whole
                case Modulo(inner, Literal() as size) if size.value > 0 and above == expand(inner):
                    joined = modulo(whole, base * size.value, expand)
                case _:
                    continue
            rest = plus(polynomial, {product: coefficient, (high,): weight}, -1)
            return recombine(plus(rest, joined, coefficient), expand)
    return polynomial


def _argument_in(factor: Expr) -> Argument | None:
    """The argument that this atom is, or is the exact quotient of by its known multiple."""
    if isinstance(factor, Argument):
        return factor
    if type(factor) is FloorDivide and isinstance(factor.lhs, Argument):
        return factor.lhs if factor.rhs is literal(factor.lhs.multiple) else None
    return None


def to_expr(polynomial: Polynomial) -> Expr:
    """The canonical expression. Terms that share a stride are summed first, so it is multiplied once."""
    if (lone := _lone_atom(polynomial)) is not None:
        return lone
    if (value := as_constant(polynomial)) is not None:
        return literal(value)
    if () in polynomial:  # The copies of an unrolled access differ only here, and so share the rest.
        value = polynomial[()]
        rest = to_expr({product: n for product, n in polynomial.items() if product})
        return rest + value if value > 0 else rest - -value
    key = frozenset(polynomial.items())
    if (found := _sums.get(key)) is None:
        found = _sums[key] = _sum_of_terms(polynomial)
    return found


def _sum_of_terms(polynomial: Polynomial) -> Expr:
    by_stride: dict[Expr | None, Polynomial] = {}
    for product in sorted(polynomial, key=lambda product: tuple(map(_rank, product))):
        stride = next(filter(_argument_in, product), None)
        others = list(product)
        if stride is not None:
            others.remove(stride)
        by_stride.setdefault(stride, {})[tuple(others)] = polynomial[product]
    terms = [(reduce(mul, product), n) for product, n in by_stride.pop(None, {}).items()]
    for stride, group in by_stride.items():
        assert stride is not None
        factor = common_factor(group) * (-1 if max(group.values()) < 0 else 1)
        argument, group = _argument_in(stride), {product: n // factor for product, n in group.items()}
        if argument is not None and factor % argument.multiple == 0:
            stride, factor = argument, factor // argument.multiple
        terms.insert(0, (stride if group == {(): 1} else to_expr(group) * stride, factor))
    gains, losses = ([_scaled(term, n * sign) for term, n in terms if n * sign > 0] for sign in (1, -1))
    total = reduce(add, gains) if gains else ZERO
    return total - reduce(add, losses) if losses else total


def _scaled(term: Expr, factor: int) -> Expr:
    return term if factor == 1 else term * factor
