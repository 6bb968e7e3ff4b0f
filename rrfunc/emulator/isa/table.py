"""The form in which arithmetic instructions are written down.

A signature such as `u32 mask = u32 u32` gives the kinds of the results and then of the sources, in the order
of the operands. `kind@name` is an operand that the text leaves out: a register, or `0` for the destination.
A result `kind+` keeps the rest of its register on every target.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array, unsigned


class Operation(NamedTuple):
    results: tuple[str, ...]
    sources: tuple[str, ...]
    function: Callable[..., Any]


class Table(dict[str, Operation]):
    def define(self, names: str, signature: str, function: Callable[..., Any]) -> None:
        results, sources = (tuple(side.split()) for side in signature.split("="))
        self.update(dict.fromkeys(names.split(), Operation(results, sources, function)))

    def uniform(self, names: str, kinds: str, arity: int, function: Callable[..., Any]) -> None:
        """Define `name_kind` for each kind, with operands all of that kind. A `b` kind is unsigned."""
        for kind in kinds.split():
            operand = kind.replace("b", "u")
            opcodes = " ".join(f"{name}_{kind}" for name in names.split())
            self.define(opcodes, f"{operand} = " + f"{operand} " * arity, function)


INTEGER_TESTS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lg": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _negated(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: ~test(a, b)


_ORDERED: dict[str, Callable[..., Any]] = {name: INTEGER_TESTS[name] for name in ("eq", "lt", "le", "gt", "ge")}
_ORDERED["lg"] = lambda a, b: (a < b) | (a > b)
FLOAT_TESTS = _ORDERED | {f"n{name}": _negated(test) for name, test in _ORDERED.items()}
FLOAT_TESTS["u"] = lambda a, b: np.isnan(a) | np.isnan(b)
FLOAT_TESTS["o"] = _negated(FLOAT_TESTS["u"])


def wide(values: Array) -> Array:
    """In 64 bits, with the same signedness."""
    return values.astype(f"{values.dtype.kind}8")


def shift_left(value: Array, count: Array) -> Any:
    return value << (count & 8 * value.itemsize - 1).astype(value.dtype)


def shift_right(value: Array, count: Array) -> Any:
    return value >> (count & 8 * value.itemsize - 1).astype(value.dtype)


def multiply_high(a: Array, b: Array) -> Any:
    return wide(a) * b >> 32


def add_with_carry(a: Array, b: Array, carry: Array | int = 0) -> tuple[Array, Array]:
    total = wide(a) + b + carry
    return total, total > 0xFFFFFFFF


def subtract_with_borrow(a: Array, b: Array, borrow: Array | int = 0) -> tuple[Array, Array]:
    difference = a.astype(np.int64) - b - borrow
    return difference, difference < 0


def bit_field(value: Array, offset: Array, width: Array) -> Array:
    """Extended by its top bit if the value's kind is signed."""
    bits = 8 * value.itemsize
    unused = (bits - np.minimum(width, bits)).astype(value.dtype)
    return np.where(width == 0, 0, shift_right(value, offset) << unused >> unused)


def bit_mask(width: Array, offset: Array, dtype: type[np.unsignedinteger] = np.uint32) -> Any:
    return shift_left(shift_left(np.ones((1, 1), dtype), width) - 1, offset)


def leading_zeros(value: Array) -> Array:
    """-1 for 0. A signed value counts the copies of its sign bit."""
    bits = 8 * value.itemsize
    smeared = unsigned(value ^ value >> bits - 1) if value.dtype.kind == "i" else value
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return np.where(smeared == 0, -1, bits - np.bitwise_count(smeared).astype(np.int32))


def trailing_zeros(value: Array) -> Array:
    return np.where(value == 0, -1, np.bitwise_count(~value & value - 1).astype(np.int32))


def reverse_bits(value: Array) -> Array:
    bits = np.unpackbits(np.ascontiguousarray(value).view(np.uint8), axis=-1)
    return np.packbits(bits, axis=-1, bitorder="little").view(value.dtype).byteswap()


def join_halves(low: Array, high: Array) -> Any:
    return unsigned(high).astype(np.uint32) << 16 | unsigned(low).astype(np.uint32) & 0xFFFF
