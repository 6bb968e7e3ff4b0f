"""Evaluates indices as they are written, with no help from the simplifier, and each part only once."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from rrfunc.ir.evaluate import Array, evaluate_node
from rrfunc.ir.expressions import Coordinate, Expr, Literal

_KEPT_ELEMENTS = 1 << 22


class Binding(NamedTuple):
    """A coordinate's value. Bindings with equal keys have equal values."""

    key: Hashable
    values: Array

    @staticmethod
    def of(values: Array) -> "Binding":
        return Binding((values.shape, values.tobytes()), values)


Scope: TypeAlias = Mapping[int, Binding]


class IndexCache:
    """Most of an address depends on the lane alone, so it is the same in every iteration and unrolled copy."""

    def __init__(self, leaf: Callable[[Expr, Scope], Array]) -> None:
        self._leaf = leaf
        self._tags: dict[Expr, tuple[int, ...]] = {}
        self._values: dict[Hashable, Array] = {}
        self._kept = 0

    def __call__(self, expr: Expr, scope: Scope) -> Array:
        key = (expr, *[scope[tag].key if tag in scope else None for tag in self._tags_in(expr)])
        found = self._values.get(key)
        if found is None:
            if expr.operands or isinstance(expr, Literal):
                found = evaluate_node(expr, *[self(operand, scope) for operand in expr.operands])
            else:
                found = np.asarray(self._leaf(expr, scope))
            self._kept += found.size + 32
            if self._kept > _KEPT_ELEMENTS:
                self._values.clear()
                self._kept = 0
            self._values[key] = found
        return found

    def _tags_in(self, expr: Expr) -> tuple[int, ...]:
        found = self._tags.get(expr)
        if found is None:
            inner = {tag for operand in expr.operands for tag in self._tags_in(operand)}
            found = self._tags[expr] = (expr.tag,) if isinstance(expr, Coordinate) else tuple(inner)
        return found
