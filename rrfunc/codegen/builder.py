"""Writes LLVM IR as text."""

import struct
from typing import NamedTuple

from rrfunc.numerics.dtypes import DataType, f16, f32, f64

_FLOAT_TYPES = {f64: "double", f32: "float", f16: "half"}
_BITS = {"double": 64, "float": 32, "half": 16, "bfloat": 16}


class Value(NamedTuple):
    """An SSA value or a constant: `width` elements of type `element`, and a vector if that is more than 1."""

    name: str
    element: str
    width: int = 1

    @property
    def type(self) -> str:
        return self.element if self.width == 1 else f"<{self.width} x {self.element}>"

    @property
    def bits(self) -> int:
        return self.width * (_BITS.get(self.element) or int(self.element[1:]))

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, width: int) -> str:
    return Value("", element, width).type


def element_type(dtype: DataType) -> str:
    """f64, f32 and f16 are floats. All else is an integer of whole bytes: a float's code, or a bool's 0 or 1."""
    return _FLOAT_TYPES.get(dtype) or f"i{max(dtype.bits, 8)}"


def constant(dtype: DataType, bits: int, width: int = 1) -> Value:
    """The element with this bit pattern, `width` times."""
    element, text = element_type(dtype), str(bits)
    if dtype is f16:
        text = f"0xH{bits:04X}"
    elif dtype is f64:
        text = f"0x{bits:016X}"
    elif dtype is f32:  # LLVM spells a float as the double of the same value.
        widened = struct.pack(">d", struct.unpack(">f", bits.to_bytes(4))[0])
        text = f"0x{widened.hex().upper()}"
    return Value(text if width == 1 else f"splat ({element} {text})", element, width)


def integer(value: int, bits: int = 32) -> Value:
    return Value(str(value & ((1 << bits) - 1)), f"i{bits}")


class Builder:
    """The body of one function. Intrinsics need no declaration."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.block = "entry"
        self._names = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, instruction: str) -> None:
        """Emit an instruction that has no result."""
        self.lines.append(f"  {instruction}")

    def emit(self, instruction: str, element: str, width: int = 1) -> Value:
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        return Value(name, element, width)

    def line_of(self, value: Value) -> int:
        """Where in `lines` a value is made."""
        start = f"  {value.name} ="
        return next(i for i in reversed(range(len(self.lines))) if self.lines[i].startswith(start))

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def binary(self, opcode: str, lhs: Value, rhs: Value) -> Value:
        return self.emit(f"{opcode} {lhs}, {rhs.name}", lhs.element, lhs.width)

    def compare(self, predicate: str, lhs: Value, rhs: Value) -> Value:
        """`predicate` is such as "icmp slt"."""
        return self.emit(f"{predicate} {lhs}, {rhs.name}", "i1", lhs.width)

    def select(self, condition: Value, lhs: Value, rhs: Value) -> Value:
        return self.emit(f"select {condition}, {lhs}, {rhs}", lhs.element, lhs.width)

    def cast(self, opcode: str, value: Value, element: str) -> Value:
        """Convert each element."""
        if value.element == element:
            return value
        return self.emit(f"{opcode} {value} to {vector_type(element, value.width)}", element, value.width)

    def bitcast(self, value: Value, element: str) -> Value:
        """The same bits, as however many `element`s they make."""
        if value.element == element:
            return value
        width = value.bits // Value("", element).bits
        return self.emit(f"bitcast {value} to {vector_type(element, width)}", element, width)

    def call(self, function: str, element: str, width: int, *arguments: Value | str) -> Value:
        call = f"call {vector_type(element, width)} @{function}({', '.join(map(str, arguments))})"
        return self.emit(call, element, width)

    def call_void(self, function: str, *arguments: Value | str, suffix: str = "") -> None:
        self.do(f"call void @{function}({', '.join(map(str, arguments))}){suffix}")

    def extract(self, vector: Value, index: int) -> Value:
        return vector if vector.width == 1 else self.emit(f"extractelement {vector}, i32 {index}", vector.element)

    def shuffle(self, vector: Value, indices: list[int]) -> Value:
        if indices == list(range(vector.width)):
            return vector
        if len(indices) == 1:
            return self.extract(vector, indices[0])
        if vector.width == 1:
            return self.vector([vector] * len(indices))
        order = f"<{len(indices)} x i32> <{', '.join([f'i32 {index}' for index in indices])}>"
        return self.emit(f"shufflevector {vector}, {vector.type} poison, {order}", vector.element, len(indices))

    def vector(self, elements: list[Value]) -> Value:
        if len(elements) == 1:
            return elements[0]
        result = Value("poison", elements[0].element, len(elements))
        for index, element in enumerate(elements):
            result = self.emit(f"insertelement {result}, {element}, i32 {index}", result.element, result.width)
        return result
