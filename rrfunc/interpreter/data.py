"""Values that remember whether anything wrote them.

A kernel may move undefined bits about, as a prefetch past the end does. It is a fault only if they decide
something: an output, an address or a branch. So each element carries poison, as LLVM calls it: 0, or a number that
names its origin.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from rrfunc.ir.evaluate import Array, evaluate
from rrfunc.ir.expressions import Conditional, Expr
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import DataType

NO_POISON: Array = np.zeros((), np.uint16)


class Data(NamedTuple):
    """Bit patterns as unsigned integers, and poison that broadcasts against them."""

    codes: Array
    poison: Array = NO_POISON

    @staticmethod
    def of(values: Array, poison: Array = NO_POISON) -> "Data":
        return Data(values.view(f"u{values.itemsize}"), poison)

    @staticmethod
    def unwritten(shape: tuple[int, ...], dtype: DataType, poison_code: int) -> "Data":
        return Data(np.zeros(shape, f"u{dtype.numpy.itemsize}"), np.full(shape, poison_code, NO_POISON.dtype))

    def values(self, dtype: DataType) -> Array:
        return self.codes.view(dtype.numpy)

    def take(self, key: Any) -> "Data":
        return Data(self.codes[key], self.poison[key])

    def put(self, key: Any, data: "Data") -> None:
        self.codes[key], self.poison[key] = data

    def each(self, function: Callable[[Array], Array]) -> "Data":
        """Move codes and poison alike."""
        return Data(function(self.codes), function(self.poison))

    def where(self, chosen: Array, other: "Data") -> "Data":
        return Data(np.where(chosen, self.codes, other.codes), np.where(chosen, self.poison, other.poison))


class Origins:
    """Numbers the places that poison comes from."""

    def __init__(self) -> None:
        self._numbers = {"": 0}

    def number(self, origin: str) -> int:
        return min(self._numbers.setdefault(origin, len(self._numbers)), np.iinfo(NO_POISON.dtype).max)

    def of(self, poison: Array) -> str:
        return list(self._numbers)[int(poison.max())]


def spread_poison(root: Expr, of_leaves: dict[Expr, Array], leaf: Callable[[Expr], Array]) -> Array:
    """A result is as poisoned as its operands, except that a choice ignores the side that it does not take."""
    if not any(poison.any() for poison in of_leaves.values()):
        return NO_POISON
    found = dict(of_leaves)
    for expr in postorder(root, of_leaves):
        operands = [found[operand] for operand in expr.operands]
        if isinstance(expr, Conditional):
            operands[1:] = [np.where(evaluate(expr.condition, leaf), operands[1], operands[2])]
        found[expr] = reduce(np.maximum, operands, NO_POISON)
    return found[root]
