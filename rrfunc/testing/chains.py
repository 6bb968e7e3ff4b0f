"""Writes the element-wise part of a generated function, one line of Python for each step.

A step says little and is fitted to the value that it meets, or skipped. So any list of steps is a program, and
hypothesis can shrink one by deleting steps or lowering their numbers.
"""

from collections.abc import Callable
from typing import NamedTuple

from hypothesis import strategies as st

from rrfunc.arrays.binding.samples import EXACT_LIMIT
from rrfunc.numerics.dtypes import DTYPES, DataType, bf8, bf16, f16, f32, f64, fp8, i8, i32, i64, u8, u32

ELEMENT_TYPES = (f32, f16, i32, u32, f32, bf16, f64, i8, u8, i64, f32, u32, i32, f16)
_CASTS = (f16, f32, bf16, i32, f64, u32, i8, fp8, bf8, i64, u8)
_OUTPUT_TYPES = (*_CASTS, *(each for each in DTYPES if each not in _CASTS))
_FLOAT_CONSTANTS = (2.0, 1.0, 0.0, 3.0, -1.0, 0.5, 4.0, -2.5)
_INTEGER_CONSTANTS = (2, 1, 0, 3, 4, -1, 7, 8)
_SOURCES = ("constant", "full", "earlier", "row", "scalar", "column", "full", "earlier", "number", *["constant"] * 5)

_ANY = ("{x} + {y}", "{x} * {y}", "{x} - {y}", "{x} + {y}", "{x} * {y}", "{x} - {y}", "-{x}")
_OF_FORM = ("cast", "cast", "again", "again", "again", "twin")
"""A conversion, the last operation with a new operand, and a second copy of the last line."""
_CHOICES = ("rr.maximum({x}, {y})", "rr.minimum({x}, {y})", "rr.where({x} < {y}, {x}, {y})", "abs({x})")
_OF_FLOATS = ("{x} / {y}", "{x} / {y}", "rr.relu({x})", "rr.sqrt({x})", "rr.where({x} == {y}, {y}, -{x})")
_OF_INTEGERS = (*(f"{{x}} {sign} {{y}}" for sign in ["//", "%", "//", "%", ">>", "<<", "&", "|", "^"]), "~{x}")
_APPROXIMATE = ("rr.exp({x})", "rr.tanh({x})", "rr.log({x})", "rr.silu({x})")


class Step(NamedTuple):
    operation: int
    source: str
    pick: int
    swapped: bool
    returned: bool
    """Whether the value that it meets is an output too, so that later steps cannot hide a fault in it."""


def rarely(one_in: int) -> st.SearchStrategy[bool]:
    """True now and then. It shrinks to False."""
    return st.sampled_from((False,) * (one_in - 1) + (True,))


steps = st.builds(
    Step, st.integers(0, 26), st.sampled_from(_SOURCES), st.integers(0, len(_CASTS) - 1), rarely(4), rarely(4)
)


class Value(NamedTuple):
    """With exactly summable arguments, it is a multiple of `unit` and at most `limit`; a unit of 0 is unknown."""

    name: str
    dtype: DataType
    limit: float = EXACT_LIMIT
    unit: float = 1

    @property
    def is_exact(self) -> bool:
        if not self.dtype.is_float:
            return True
        within = self.unit >= 2.0**-self.dtype.bias * 2 and self.limit < 2.0**self.dtype.bias
        return within and self.limit <= self.unit * 2 ** (self.dtype.mantissa_bits + 1)


class Chain:
    """`declare(kind, dtype)` adds an argument: "full", "row", "column", "scalar" or "number"."""

    def __init__(
        self, first: Value, declare: Callable[[str, DataType], str], *, exact_sums: bool, approximate: bool
    ) -> None:
        self.values = [first]
        self.lines: list[str] = []
        self.returned: list[str] = []
        self._template = "cast"
        self._declare, self._exact_sums, self._approximate = declare, exact_sums, approximate

    @property
    def _next_name(self) -> str:
        return f"t{int(self.values[0].name[1:]) + len(self.values)}"

    def add(self, step: Step) -> None:
        x = self.values[-1]
        self.returned += [x.name] * (step.returned and bool(self.lines))
        own = (*_OF_FLOATS, *_APPROXIMATE * self._approximate) if x.dtype.is_float else _OF_INTEGERS
        templates = (*_ANY, *own, *_CHOICES, *_OF_FORM)
        template = templates[step.operation % len(templates)]
        if template == "twin" and self.lines:
            self._define(x._replace(name=self._next_name), self.lines[-1].partition(" = ")[2])
            self.add(Step(_ANY.index("{x} * {y}"), "earlier", 1, False, False))
            return
        template = self._template = self._template if template in ("again", "twin") else template
        if template == "cast" or x.dtype not in ELEMENT_TYPES:
            self._template = "cast"
            self._cast(x, _CASTS[step.pick])
            return
        y = self._operand(step, x.dtype) if "{y}" in template else x
        if step.swapped and not template.startswith("rr.where"):
            x, y = y, x
        result = Value(self._next_name, x.dtype, *_reach(template, x, y))
        if self._exact_sums and template in ("{x} + {y}", "{x} - {y}") and not result.is_exact:
            template, result = "rr.maximum({x}, {y})", result._replace(unit=0)
        self._define(result, template.format(x=x.name, y=y.name))

    def _define(self, value: Value, text: str) -> None:
        self.lines.append(f"{value.name} = {text}")
        self.values.append(value if value.is_exact and value.dtype.is_float else value._replace(unit=0))

    def convert_result(self, pick: int) -> None:
        """To any type at all, by way of a range that every type holds."""
        x, dtype = self.values[-1], _OUTPUT_TYPES[pick % len(_OUTPUT_TYPES)]
        # A type with no NaN would show the sign of one, which is not specified.
        if x.dtype.is_float and (dtype.is_integer or dtype.bits < 8 or x.dtype not in ELEMENT_TYPES):
            self._cast(x, f32)
            x = self.values[-1]
            self._define(Value(self._next_name, f32, 100, 0), f"rr.where({x.name} > 0, rr.minimum({x.name}, 100), 0)")
            x = self.values[-1]
        self._define(Value(self._next_name, dtype, unit=0), f"{x.name}.astype({dtype.numpy_name!r})")

    def _cast(self, x: Value, dtype: DataType) -> None:
        # NumPy leaves the conversion of a float that an integer cannot hold to the platform.
        unsafe = x.dtype.is_float and not (dtype.is_float or (dtype.is_signed and x.unit and x.limit < 128))
        if dtype is not x.dtype and not unsafe:
            self._define(x._replace(name=self._next_name, dtype=dtype), f"{x.name}.astype({dtype.numpy_name!r})")

    def _operand(self, step: Step, dtype: DataType) -> Value:
        if step.source == "earlier":
            alike = [value for value in reversed(self.values) if value.dtype is dtype]
            return alike[step.pick % len(alike)]
        if step.source != "constant":
            return Value(self._declare(step.source, dtype), dtype)
        constants = _FLOAT_CONSTANTS if dtype.is_float else _INTEGER_CONSTANTS
        constant = constants[step.pick % len(constants)]
        return Value(repr(abs(constant) if dtype.is_unsigned else constant), dtype, abs(constant), constant % 1 or 1)


def _reach(template: str, x: Value, y: Value) -> tuple[float, float]:
    """The limit and the unit of a result."""
    if template in ("{x} + {y}", "{x} - {y}"):
        return x.limit + y.limit, min(x.unit, y.unit)
    if template == "{x} * {y}":
        return x.limit * y.limit, x.unit * y.unit
    rounds = template in ("{x} / {y}", "rr.sqrt({x})", *_APPROXIMATE)
    return max(x.limit, y.limit), 0 if rounds else min(x.unit, y.unit)
