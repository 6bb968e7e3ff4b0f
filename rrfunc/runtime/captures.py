"""Whether a function would still trace as it did: what it captures may have changed since."""

import builtins
import dis
from collections.abc import Callable
from functools import partial, reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from rrfunc.numerics.dtypes import DataType

_VALUES = (type(None), bool, int, float, str, bytes, range, DataType, np.dtype, np.number, np.bool_)
_CONSTANTS = (*_VALUES, np.ufunc, type(np.where))
_LIBRARIES = ("rrfunc", "math", "operator", "_operator", "ml_dtypes")
_PURE_NUMERIC = (abs, bool, divmod, float, int, max, min, pow, round, sum, np.dtype)
_PURE_STRUCTURAL = (all, any, enumerate, isinstance, len, list, range, reduce, reversed, tuple, zip)
_PURE = {id(function) for function in _PURE_NUMERIC + _PURE_STRUCTURAL}
_EFFECTS = ("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_MISSING = object()


class Captures:
    """The globals, closure cells and defaults that a function can reach, with their present values.

    If it reaches anything that can change without being rebound, such as a list or an instance, it is not
    `is_watchable`, and must be traced for each call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._watched: list[tuple[Callable[[], object], object]] = []
        self._seen: set[tuple[int, frozenset[str]]] = set()
        self.is_watchable = self._follow(function, frozenset())

    def unchanged(self) -> bool:
        for read, value in self._watched:  # noqa: SIM110 - on every launch, and a generator costs more than the rest.
            if read() is not value:
                return False
        return True

    def _watch(self, read: Callable[[], object], attributes: frozenset[str]) -> bool:
        self._watched.append((read, value := read()))
        return self._follow(value, attributes)

    def _follow(self, value: object, attributes: frozenset[str]) -> bool:
        """`attributes` are all the names that the code in question looks up."""
        if isinstance(value, _CONSTANTS) or value is _MISSING or id(value) in _PURE:
            return True
        if (id(value), attributes) in self._seen:
            return True
        self._seen.add((id(value), attributes))
        if type(value) is tuple:
            return all(self._follow(each, attributes) for each in value)
        if isinstance(value, FunctionType):
            return self._follow_function(value, attributes)
        if type(value) is partial:
            return self._follow((value.func, *value.args), attributes) and self._watch_items(value.keywords, attributes)
        if isinstance(value, ModuleType):
            # Another module's attributes could be read through a name that is not in sight, so few are trusted.
            if _is_library(value.__name__):
                return True
            return value is np and all(
                self._follow(vars(np)[name], frozenset()) for name in attributes & vars(np).keys()
            )
        if isinstance(value, type) and issubclass(value, np.generic | BaseException):
            return True
        return (
            callable(value) and type(value).__module__ == "builtins" and _is_library(getattr(value, "__module__", ""))
        )

    def _follow_function(self, function: FunctionType, attributes: frozenset[str]) -> bool:
        is_ours = _is_library(function.__globals__.get("__name__", ""))
        instructions = [] if is_ours else list(_instructions(function.__code__))
        if vars(function).keys() - {"__wrapped__"} or any(each.opname in _EFFECTS for each in instructions):
            return False
        attributes |= {each.argval for each in instructions if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        readers: list[Callable[[], object]] = [partial(_contents, cell) for cell in function.__closure__ or ()]
        for name in dict.fromkeys(each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")):
            readers.append(partial(function.__globals__.get, name, vars(builtins).get(name, _MISSING)))
        if not is_ours:
            readers += [partial(getattr, function, "__defaults__"), partial(len, vars(function))]
            self._watched.append((partial(getattr, function, "__code__"), function.__code__))
        watches_all = all(self._watch(read, attributes) for read in readers)
        return watches_all and self._watch_items(function.__kwdefaults__ or {}, attributes)

    def _watch_items(self, items: dict[str, Any], attributes: frozenset[str]) -> bool:
        return all(self._watch(partial(items.get, name, _MISSING), attributes) for name in items)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = [each for constant in code.co_consts if isinstance(constant, CodeType) for each in _instructions(constant)]
    return [*dis.get_instructions(code), *inner]
