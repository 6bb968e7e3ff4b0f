"""Traversal of expressions, and of the expressions inside any node, written once from attrs' fields."""

from collections.abc import Callable, Container, Iterator
from functools import cache
from operator import is_
from typing import Any, TypeVar

import attrs

from rrfunc.errors import GraphError
from rrfunc.ir.expressions import Expr

Node = TypeVar("Node")
Rule = Callable[[Expr], Expr]
_PLAIN = frozenset({int, bool, str, type(None)})


def postorder(root: Expr, known: Container[Expr] = ()) -> Iterator[Expr]:
    """Each distinct subexpression once, operands first, leaving out all that is `known`."""
    seen: set[Expr] = set()
    stack = [(root, False)]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen and expr not in known:
            seen.add(expr)
            stack.append((expr, True))
            stack += [(operand, False) for operand in reversed(expr.operands)]


def map_operands(expr: Expr, function: Rule) -> Expr:
    if not expr.operands:
        return expr
    old = expr.values()
    new = [function(value) if isinstance(value, Expr) else value for value in old]
    return expr if all(map(is_, new, old)) else type(expr)(*new)


def rewriter(rule: Rule) -> Rule:
    """A function that applies `rule` once to each distinct subexpression, operands first, over all its calls."""
    done: dict[Expr, Expr] = {}

    def apply(root: Expr) -> Expr:
        if root not in done:
            is_shallow = not any(each.operands for each in root.operands)  # As most are, and those need no stack.
            for expr in [*root.operands, root] if is_shallow else postorder(root, done):
                if expr in done:
                    continue
                done[expr] = result = rule(map_operands(expr, done.__getitem__))
                if not isinstance(result, Expr):
                    raise GraphError(f"a rule returned {result!r} for {expr!r}; return what it leaves unchanged")
        return done[root]

    return apply


def rewrite(root: Expr, rule: Rule) -> Expr:
    return rewriter(rule)(root)


def leaves(root: Expr) -> frozenset[Expr]:
    """The arguments, coordinates, stored values and literals in an expression."""
    found: frozenset[Expr] | None = root.__dict__.get("leaves")
    if found is None:
        collected, seen, stack = set(), set(), [root]
        while stack:
            expr = stack.pop()
            if not expr.operands:
                collected.add(expr)
            elif "leaves" in expr.__dict__:
                collected |= expr.__dict__["leaves"]
            elif expr not in seen:
                seen.add(expr)
                stack += expr.operands
        found = root.__dict__["leaves"] = frozenset(collected)
    return found


@cache
def _field_names(cls: type) -> tuple[str, ...]:
    # Records with an identity of their own, such as types and targets, hold no expressions.
    is_value = attrs.has(cls) and cls.__eq__ is not object.__eq__
    return tuple(field.name for field in attrs.fields(cls)) if is_value else ()


def map_expressions(node: Node, function: Rule) -> Node:
    """`node` with `function` applied to each expression in its fields, however deep in tuples and records."""
    if isinstance(node, Expr):
        return function(node)  # type: ignore[return-value]
    kind: type = type(node)
    old: Any = node if kind is tuple else [getattr(node, name) for name in _field_names(kind)]
    if _PLAIN.issuperset(map(type, old)):
        return node
    new = [value if type(value) in _PLAIN else map_expressions(value, function) for value in old]
    if all(map(is_, new, old)):
        return node
    return tuple(new) if kind is tuple else kind(*new)  # type: ignore[return-value]


def expressions_in(node: object) -> list[Expr]:
    found: list[Expr] = []

    def note(expr: Expr) -> Expr:
        found.append(expr)
        return expr

    map_expressions(node, note)
    return found
