"""The one typed wrapper around multipledispatch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, TypeVar

from multipledispatch import Dispatcher

from rrfunc.errors import GraphError

Result = TypeVar("Result")
Rule = TypeVar("Rule", bound=Callable[..., Any])


def deferred(module: str, name: str) -> Callable[..., Any]:
    """A function whose module is imported on its first call, so that a kernel that does not need it never waits."""
    return lambda *arguments, **keywords: getattr(import_module(module), name)(*arguments, **keywords)


class Visitor(Generic[Result]):
    """A function chosen by the classes of its first `arity` arguments; the rest are passed along."""

    def __init__(self, name: str, arity: int = 1) -> None:
        self._dispatcher = Dispatcher(name)
        self._arity = arity
        self._resolved: dict[type | tuple[type, ...], Callable[..., Result]] = {}

    def register(self, *classes: type | tuple[type, ...]) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            self._dispatcher.add(classes, rule)
            self._resolved.clear()
            return rule

        return add

    def __call__(self, *arguments: Any) -> Result:
        key = type(arguments[0]) if self._arity == 1 else tuple(map(type, arguments[: self._arity]))
        rule = self._resolved.get(key)
        if rule is None:
            rule = self._resolved[key] = self._resolve(key if isinstance(key, tuple) else (key,))
        return rule(*arguments)

    def _resolve(self, classes: tuple[type, ...]) -> Callable[..., Result]:
        """Only the rules that fit are ranked, since that takes time with the square of their number."""
        fitting, rules = Dispatcher(self._dispatcher.name), list(self._dispatcher.funcs.items())
        fitting.funcs = {signature: rule for signature, rule in rules if all(map(issubclass, classes, signature))}
        if not fitting.funcs:
            raise GraphError(f"{fitting.name} has no rule for {', '.join(each.__name__ for each in classes)}")
        return fitting.dispatch(*classes)  # type: ignore[no-any-return]
