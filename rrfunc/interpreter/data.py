"""Values that remember whether anything wrote them.

A kernel may move undefined bits about, as a prefetch past the end does. It is a fault only if they decide
something: an output, an address or a branch. So each element carries a doubt, which is 0 or names its origin.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from rrfunc.ir.evaluate import Array, evaluate
from rrfunc.ir.expressions import Conditional, Expr
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import DataType

SURE: Array = np.zeros((), np.uint16)


class Data(NamedTuple):
    """Bit patterns as unsigned integers, and doubts that broadcast against them."""

    codes: Array
    doubts: Array = SURE

    @staticmethod
    def of(values: Array, doubts: Array = SURE) -> "Data":
        return Data(values.view(f"u{values.itemsize}"), doubts)

    @staticmethod
    def unwritten(shape: tuple[int, ...], dtype: DataType, doubt: int) -> "Data":
        return Data(np.zeros(shape, f"u{dtype.numpy.itemsize}"), np.full(shape, doubt, SURE.dtype))

    def values(self, dtype: DataType) -> Array:
        return self.codes.view(dtype.numpy)

    def take(self, key: Any) -> "Data":
        return Data(self.codes[key], self.doubts[key])

    def put(self, key: Any, data: "Data") -> None:
        self.codes[key], self.doubts[key] = data

    def each(self, function: Callable[[Array], Array]) -> "Data":
        """Move codes and doubts alike."""
        return Data(function(self.codes), function(self.doubts))

    def where(self, chosen: Array, other: "Data") -> "Data":
        return Data(np.where(chosen, self.codes, other.codes), np.where(chosen, self.doubts, other.doubts))


class Origins:
    """Numbers the places that doubts come from."""

    def __init__(self) -> None:
        self._numbers = {"": 0}

    def doubt(self, origin: str) -> int:
        return min(self._numbers.setdefault(origin, len(self._numbers)), np.iinfo(SURE.dtype).max)

    def of(self, doubts: Array) -> str:
        return list(self._numbers)[int(doubts.max())]


def spread_doubts(root: Expr, of_leaves: dict[Expr, Array], leaf: Callable[[Expr], Array]) -> Array:
    """A result is as doubtful as its operands, except that a choice ignores the side that it does not take."""
    if not any(doubts.any() for doubts in of_leaves.values()):
        return SURE
    found = dict(of_leaves)
    for expr in postorder(root, of_leaves):
        operands = [found[operand] for operand in expr.operands]
        if isinstance(expr, Conditional):
            operands[1:] = [np.where(evaluate(expr.condition, leaf), operands[1], operands[2])]
        found[expr] = reduce(np.maximum, operands, SURE)
    return found[root]
