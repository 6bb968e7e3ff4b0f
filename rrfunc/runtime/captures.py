"""Whether a function would still trace as it did: what it captures may have changed since."""

import dis
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from rrfunc.runtime.purity import is_immutable, is_pure

_MISSING = object()
_IMMUTABLE_TYPE = 1 << 8
"""The flag of a class whose attributes cannot be set."""
_GLOBAL_LOADS, _ATTRIBUTE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "LOAD_METHOD")
_UNWATCHABLE_INSTRUCTIONS = {
    *("IMPORT_NAME", "LOAD_BUILD_CLASS", "MATCH_CLASS"),  # They reach values that no instruction names.
    *("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"),
    "PUSH_EXC_INFO",  # With a handler, even the absence of an attribute could decide the result.
}
_REFLECTION = ("_", "gi_", "cr_", "ag_", "format")
"""How the attributes start through which any value could be reached: a function's globals, a frame, `"{0.x}"`."""


class _Reads(NamedTuple):
    """What some code looks up. A chain is a variable's name, and then the attributes that are taken from it in turn."""

    of_globals: frozenset[tuple[str, ...]]
    of_cells: frozenset[tuple[str, ...]]
    attributes: frozenset[str]


class _UnwatchableError(Exception):
    pass


class Captures:
    """Every binding that a function can reach now, with its present value.

    It `is_watchable` only if each value is known to be immutable or pure, or is a plain function, partial, tuple or
    module's attribute that leads only to such values. Otherwise it must be traced for each call.
    Nothing that is missing now is watched, since no trace that meets it succeeds. So make a new one for each trace.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._readers: dict[tuple[int, str | None], tuple[Callable[[], object], object]] = {}
        self._pending: list[object] = [function]
        self._seen: dict[int, object] = {}
        self._holders: list[object] = []
        """Those values that can be given attributes."""
        self._attributes: set[str] = set()
        try:
            self._follow_all()
            self.is_watchable = True
        except _UnwatchableError:
            self.is_watchable = False
        self._watched = tuple(self._readers.values())

    def unchanged(self) -> bool:
        for read, value in self._watched:  # noqa: SIM110 - on every launch, and a generator costs more than the rest.
            if read() is not value:
                return False
        return True

    def _follow_all(self) -> None:
        while self._pending:
            while self._pending:
                if id(value := self._pending.pop()) not in self._seen:
                    self._seen[id(value)] = value
                    self._follow(value)
            # A value may be passed around, so any attribute that any of the code names may be read from it.
            for holder in self._holders:
                for name in self._attributes & vars(holder).keys():
                    if (id(holder), name) not in self._readers:
                        self._pending.append(self._attribute(holder, name))

    def _follow(self, value: Any) -> None:
        kind = type(value)
        if value is _MISSING or is_immutable(value):
            return
        if kind is tuple or kind is frozenset:
            self._pending += value
        elif kind is slice:
            self._pending += value.start, value.stop, value.step
        elif is_pure(value):
            if hasattr(value, "__dict__") and not getattr(value, "__flags__", 0) & _IMMUTABLE_TYPE:
                self._holders.append(value)
        elif kind is FunctionType:
            self._follow_function(value)
        elif kind is partial:
            self._holders.append(value)
            self._pending += self._attribute(value, "func"), self._attribute(value, "args")
            self._follow_items(self._attribute(value, "keywords"))
        else:
            raise _UnwatchableError

    def _follow_function(self, function: Any) -> None:
        self._holders.append(function)
        code = self._attribute(function, "__code__")
        if (reads := _reads_of(code)) is None:
            raise _UnwatchableError
        self._attributes |= reads.attributes
        self._pending.append(self._attribute(function, "__defaults__"))
        if code.co_kwonlyargcount and (defaults := self._attribute(function, "__kwdefaults__")) is not None:
            self._follow_items(defaults)
        for name, *attributes in reads.of_globals:
            if (value := self._item(function.__globals__, name)) is _MISSING:
                value = self._item(function.__builtins__, name)
            self._follow_chain(value, attributes)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, *attributes in reads.of_cells:
            if name in cells:
                self._follow_chain(self._watch(cells[name], None, partial(_contents, cells[name])), attributes)

    def _follow_chain(self, value: Any, attributes: list[str]) -> None:
        """A module is watchable only where it is named just to take an attribute from it."""
        for name in attributes:
            if type(value) is not ModuleType:
                break
            if name not in vars(value) and value is not sys.modules["rrfunc"]:  # Which loads its names on first use.
                raise _UnwatchableError
            value = self._attribute(value, name)
        self._pending.append(value)

    def _follow_items(self, items: dict[str, Any]) -> None:
        self._watch(items, None, partial(len, items))
        self._pending += [self._item(items, name) for name in items]

    def _item(self, items: Any, name: str) -> Any:
        if type(items) is not dict:
            raise _UnwatchableError
        return self._watch(items, name, partial(items.get, name, _MISSING))

    def _attribute(self, holder: object, name: str) -> Any:
        return self._watch(holder, name, partial(getattr, holder, name, _MISSING))

    def _watch(self, holder: object, name: str | None, read: Callable[[], object]) -> Any:
        return self._readers.setdefault((id(holder), name), (read, read()))[1]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


@lru_cache(1024)
def _reads_of(code: CodeType) -> _Reads | None:
    """None if the code can read or change what is out of sight."""
    instructions = [each for each in _instructions(code) if each.opname != "EXTENDED_ARG"]
    attributes = frozenset(each.argval for each in instructions if each.opname in _ATTRIBUTE_LOADS)
    if any(each.opname in _UNWATCHABLE_INSTRUCTIONS for each in instructions):
        return None
    if any(name.startswith(_REFLECTION) for name in attributes):
        return None
    chains: list[tuple[str, list[str]]] = []
    for each in instructions:
        if each.opname in _ATTRIBUTE_LOADS:
            chains[-1][1].append(each.argval)
        else:
            chains.append((each.opname, [each.argval]))
    return _Reads(
        frozenset(tuple(chain) for load, chain in chains if load in _GLOBAL_LOADS),
        frozenset(tuple(chain) for load, chain in chains if load == "LOAD_DEREF"),
        attributes,
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
