"""The values that a traced function computes with. Each operation on one is recorded."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

from rrfunc.errors import CommandError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.command import Command
from rrfunc.frontend.elements import FUNCTIONS
from rrfunc.frontend.inference import ValueType, describe
from rrfunc.frontend.python_numbers import PYTHON_TYPES, WEAK_TYPES
from rrfunc.frontend.sizes import LaunchSize
from rrfunc.frontend.specs import as_axis
from rrfunc.numerics.dtypes import DataType, as_dtype, bool_, f32, i32, i64, u64

_REDUCTIONS = ("sum", "max", "min", "amax", "amin")


class Recording:
    """The command so far, of one call of `trace`."""

    def __init__(self, name: str) -> None:
        self.command = Command(name=name)
        self.arguments: list[Traced] = []
        self._constants: dict[ops.Literal, Traced] = {}

    def add(self, operation: ops.Operation) -> "Traced":
        self.command, tag = self.command.add(operation)
        return Traced(self, tag)

    def adopt(self, value: object) -> "Traced":
        """`value` itself if it is traced, or the constant that it is."""
        if isinstance(value, Traced):
            if value.recording is not self:
                raise CommandError("a traced value was kept from another trace; pass it as an argument instead")
            return value
        constant = as_literal(value)
        if constant not in self._constants:
            self._constants[constant] = self.add(constant)
        return self._constants[constant]


def as_literal(value: Any) -> ops.Literal:
    if getattr(value, "shape", None) == () and hasattr(value, "dtype"):
        if getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
            raise CommandError("the function captured a tensor whose gradient would be lost; pass it as an argument")
        return ops.Literal(value.item(), value.dtype)
    if isinstance(value, LaunchSize):
        value.refuse()
    for kind, dtype in WEAK_TYPES.items():
        if isinstance(value, kind):  # To NumPy a subclass, such as an IntEnum, has a type of its own.
            return ops.Literal(kind(value), None if type(value) is kind else dtype)
    if hasattr(value, "shape"):
        raise CommandError(f"the function captured an array of shape {tuple(value.shape)}; pass it as an argument")
    raise CommandError(f"a kernel computes with its arguments and with numbers, not with {type(value).__name__}")


def recording_of(values: Iterable[object]) -> Recording | None:
    return next((each.recording for each in values if isinstance(each, Traced)), None)


def _operator(function: str, reflected: bool = False) -> Callable[..., "Traced"]:
    def method(self: "Traced", *others: object) -> "Traced":
        return self.execute(function, (*others, self) if reflected else (self, *others))

    return method


def _in_place(operator: Callable[["Traced", Any], "Traced"]) -> Callable[["Traced", object], "Traced"]:
    def method(self: "Traced", other: object) -> "Traced":
        result = operator(self, other)
        return self.overwrite(result) if self.ndim else result

    return method


def _refusal(what: str, advice: str) -> Callable[..., NoReturn]:
    def method(*_: object, **__: object) -> NoReturn:
        raise CommandError(f"a traced value cannot {what}, since its elements exist only on the device; {advice}")

    return method


class _Alias(NamedTuple):
    """How a view is made from the tag of its `base`, and which tag that was."""

    base: "Traced"
    base_tag: int
    make: Callable[[int], ops.Operation]


class Traced:
    """Stands for an array or a scalar while a function is traced. It behaves as NumPy's arrays do."""

    __slots__ = ("_alias", "_tag", "recording")

    def __init__(self, recording: Recording, tag: int, alias: _Alias | None = None) -> None:
        self.recording, self._tag, self._alias = recording, tag, alias

    @property
    def tag(self) -> int:
        """Of its present value. A view follows what is written to its base."""
        if self._alias and self._alias.base.tag != self._alias.base_tag:
            fresh = self._alias.base._view(self._alias.make)
            self._tag, self._alias = fresh._tag, fresh._alias
        return self._tag

    def _view(self, make: Callable[[int], ops.Operation]) -> "Traced":
        tag = self.tag
        return Traced(self.recording, self.recording.add(make(tag)).tag, _Alias(self, tag, make))

    def overwrite(self, result: "Traced") -> "Traced":
        """What `+=` and its like do with their result."""
        import numpy as np

        if self._alias or any(self is each for each in self.recording.arguments):
            what = "a view" if self._alias else "an argument, since a kernel writes only its outputs"
            raise CommandError(f"an operator such as += cannot change {what}; write x = x + y, and return it")
        if [each.size == 1 for each in result.type.shape] != [each.size == 1 for each in self.type.shape]:
            raise CommandError(f"{result!r} cannot be written in place of {self!r}; write x = x + y")
        if not np.can_cast(result.type.dtype.numpy, self.type.dtype.numpy, "same_kind"):
            raise CommandError(f"NumPy does not write {result.type.dtype} in place of {self.type.dtype}; use .astype")
        self._tag = result.astype(self.type.dtype).tag
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` takes it for. Nobody can ask about NumPy's classes before that is loaded."""
        value = self.recording.command.types[self._tag]
        if value.weak:
            return PYTHON_TYPES[value.dtype]
        if "numpy" not in sys.modules:
            return Traced
        return sys.modules["numpy"].ndarray if value.shape else value.dtype.numpy.type

    @property
    def type(self) -> ValueType:
        tag = self.tag  # First, since it may extend the command.
        return self.recording.command.types[tag]

    @property
    def dtype(self) -> Any:
        """NumPy's own, so that a function that looks at it takes the same path as on arrays."""
        return self.__getattr__("dtype") if self.type.weak else self.type.dtype.numpy

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def shape(self) -> tuple[int | LaunchSize, ...]:
        return tuple(LaunchSize() if each.size is None else each.size for each in self.type.shape)

    def execute(self, function: str, operands: Iterable[object], dtype: object = None) -> "Traced":
        """Record an element function in this value's trace."""
        tags = [self.recording.adopt(each).tag for each in operands]
        return self.recording.add(ops.Execute(function, tags, dtype))

    def astype(self, dtype: object, *others: object, copy: bool = True, **options: object) -> "Traced":
        if others or options:
            raise CommandError("astype of a traced value takes a type and `copy`, and no other option")
        dtype = _as_numpy_would(dtype)
        if dtype is not self.type.dtype or self.type.weak:
            return self.execute("astype", (self,), dtype)
        return self.copy() if copy else self

    def copy(self) -> "Traced":
        return Traced(self.recording, self.tag)

    def view(self, dtype: object) -> "Traced":
        """The same bits, as a type of the same size."""
        return self._view(lambda tag: ops.Execute("view", (tag,), _as_numpy_would(dtype)))

    def dequantize(self) -> "Traced":
        """A scaled value's elements times their scales, in f32. Any element-wise use of it means the same."""
        if self.type.origin != "scaled":
            raise CommandError("only a scaled value can be dequantized; convert this one with .astype")
        return self.copy()

    def transpose(self, *axes: Any) -> "Traced":
        order = axes[0] if len(axes) == 1 and isinstance(axes[0], Iterable | None) else axes or None
        order = reversed(range(self.ndim)) if order is None else order
        return self._view(partial(ops.View, axes=[as_axis(axis, self.ndim) for axis in order]))

    def swapaxes(self, first: int, second: int) -> "Traced":
        swapped = {as_axis(first, self.ndim): second, as_axis(second, self.ndim): first}
        return self.transpose([swapped.get(axis, axis) for axis in range(self.ndim)])

    @property
    def T(self) -> "Traced":
        return self.mT if self.type.origin == "scaled" and self.ndim > 2 else self.transpose()

    @property
    def mT(self) -> "Traced":
        return self.swapaxes(-1, -2)

    def sum(self, axis: Any = None, dtype: object = None, out: None = None, keepdims: bool = False) -> "Traced":
        """In NumPy's type. Floats under 32 bits are summed in f32, and rounded once."""
        own = self.type.dtype
        wanted = (
            _as_numpy_would(dtype) if dtype is not None else own if own.is_float else u64 if own.is_unsigned else i64
        )
        source = self if dtype is None else self.astype(wanted)
        return source._reduce("add", axis, out, keepdims, wanted)

    def max(self, axis: Any = None, out: None = None, keepdims: bool = False) -> "Traced":
        return self._reduce("maximum", axis, out, keepdims, self.type.dtype)

    def min(self, axis: Any = None, out: None = None, keepdims: bool = False) -> "Traced":
        return self._reduce("minimum", axis, out, keepdims, self.type.dtype)

    def _reduce(self, function: str, axis: Any, out: None, keepdims: bool, dtype: DataType) -> "Traced":
        if out is not None or self.type.weak:
            raise CommandError("a traced reduction takes an array and no `out`; use the value that it returns")
        given = range(self.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        axes = sorted({as_axis(each, self.ndim) for each in given}, reverse=True)
        if len(axes) < len(given):
            raise CommandError(f"the axes {axis} name one axis twice")
        value = self.astype(dtype if dtype.bits >= 32 else f32 if dtype.is_float else i64 if dtype is bool_ else i32)
        for each in axes:
            value = self.recording.add(ops.Reduce(function, value.tag, each))
        if keepdims and axes:
            value = value[tuple(None if each in axes else slice(None) for each in range(self.ndim))]
        return value.astype(dtype)

    def __getitem__(self, key: Any) -> "Traced":
        items = key if isinstance(key, tuple) else (key,)
        whole = sum(isinstance(item, slice) and item == slice(None) for item in items)
        ellipses = sum(item is ... for item in items)
        if whole + ellipses + sum(item is None for item in items) < len(items) or whole > self.ndim or ellipses > 1:
            raise CommandError(
                f"a traced value of rank {self.ndim} takes only :, None and ... as indices; slice the argument"
            )
        remaining = iter(range(self.ndim))
        axes: list[int | None] = []
        for item in items:
            axes += (
                [None] if item is None else [next(remaining) for _ in range(self.ndim - whole if item is ... else 1)]
            )
        return self._view(partial(ops.View, axes=(*axes, *remaining)))

    def __divmod__(self, other: object) -> tuple["Traced", "Traced"]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple["Traced", "Traced"]:
        return divmod(self.recording.adopt(other), self)

    def __matmul__(self, other: object) -> "Traced":
        return self.recording.add(ops.Product(self.tag, self.recording.adopt(other).tag))

    def __rmatmul__(self, other: object) -> "Traced":
        return self.recording.adopt(other) @ self

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: object, **options: object) -> "Traced":
        name = ufunc.__name__
        if method != "__call__" or options or name not in (*FUNCTIONS, "matmul"):
            raise CommandError(f"this use of numpy.{name} cannot be traced; call one of {', '.join(FUNCTIONS)} plainly")
        return self.recording.adopt(operands[0]) @ operands[1] if name == "matmul" else self._as_numpy(name, operands)

    def __array_function__(self, function: Any, _: object, operands: tuple[object, ...], options: object) -> "Traced":
        if function.__name__ in _REDUCTIONS and operands:
            return _reduced(self.recording.adopt(operands[0]), function.__name__, operands[1:], options)
        if function.__name__ != "where" or options:
            raise CommandError(f"numpy.{function.__name__} cannot be traced; use rrfunc's functions and operators")
        return self._as_numpy("where", operands)

    def _as_numpy(self, function: str, operands: Iterable[object]) -> "Traced":
        """Of Python's numbers alone, NumPy's functions give a scalar with a type of its own."""
        values = [self.recording.adopt(each) for each in operands]
        if all(each.type.weak for each in values):
            values = [each.astype(each.type.dtype) for each in values]
        return self.execute(function, values)

    def __getattr__(self, name: str) -> NoReturn:
        raise UntraceableError(
            f"a traced value has no .{name}; kernels hold element-wise operations, products, sum, max and min"
        )

    def __repr__(self) -> str:
        return f"Traced({self.type.dtype}, shape={describe(self.type.shape)})"

    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, (__add__, __sub__, __mul__, __truediv__))
    __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, (__floordiv__, __mod__, __pow__, __matmul__))
    __ilshift__, __irshift__ = map(_in_place, (__lshift__, __rshift__))
    __iand__, __ior__, __ixor__ = map(_in_place, (__and__, __or__, __xor__))

    __bool__ = _refusal("steer if, while, and, or, not, min or max", "use rr.where, &, |, ~, rr.minimum or rr.maximum")
    __int__ = __float__ = __index__ = __round__ = __trunc__ = __complex__ = _refusal(
        "become a Python number", "use .astype and rrfunc's functions"
    )
    __array__ = _refusal("become a NumPy array", "use rrfunc's functions and operators")
    __iter__ = __len__ = _refusal("be iterated over or measured", "operate on it as a whole")
    __hash__ = __contains__ = _refusal("be looked up or searched", "compare it with == and use rr.where")
    __setitem__ = __delitem__ = _refusal("be assigned to", "make a new value with rr.where")


def _reduced(value: Traced, name: str, arguments: tuple[object, ...], options: Any) -> Traced:
    try:
        return getattr(value, name.removeprefix("a"))(*arguments, **options)  # type: ignore[no-any-return]
    except TypeError as error:
        raise CommandError(f"this use of numpy.{name} cannot be traced: {error}") from None


class UntraceableError(CommandError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` keeps working."""


def _as_numpy_would(dtype: object) -> DataType:
    if isinstance(dtype, str) and dtype in ("i8", "u8"):
        raise CommandError(f"{dtype!r} is 8 bytes to NumPy and 8 bits here; write rr.{dtype} or rr.{dtype[0]}64")
    return as_dtype(dtype)
