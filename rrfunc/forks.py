"""Keeps the package usable in a child that is forked while other threads are inside it.

Only the forking thread lives on in the child, so whatever another one held would stay held for good.
"""

import _imp
import os
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from importlib import _bootstrap
from typing import Any, TypeVar

Lock = TypeVar("Lock", bound=AbstractContextManager[Any])

_LAZILY_IMPORTED = {"rrfunc", "llvmlite", "numpy", "ml_dtypes", "platformdirs", "logging", "yaml", "loky"}
_importing: Any = _bootstrap
"""The import system has no public way to wait for another thread's import."""
_locks: list[AbstractContextManager[Any]] = []
_taken: list[ExitStack] = []


def held_across_forks(lock: Lock) -> Lock:
    """A fork waits for this lock. Whoever holds it must soon be done, and must import nothing."""
    _locks.append(lock)
    return lock


def _other_threads_imports() -> list[str]:
    locks = {name: reference() for name, reference in _importing._module_locks.copy().items()}
    return [
        name
        for name, lock in locks.items()
        if name.partition(".")[0] in _LAZILY_IMPORTED and lock and lock.owner not in (None, threading.get_ident())
    ]


def _before_fork() -> None:
    _imp.acquire_lock()
    while unfinished := _other_threads_imports():
        _imp.release_lock()
        _importing._lock_unlock_module(unfinished[0])
        _imp.acquire_lock()
    _taken.append(taken := ExitStack())
    taken.callback(_imp.release_lock)
    for lock in reversed(_locks):  # A later one is of a higher layer, whose holder may want an earlier one.
        taken.enter_context(lock)
    if llvmlite := sys.modules.get("llvmlite.binding.ffi"):  # Its other users take its lock without ours.
        taken.enter_context(llvmlite.lib._lock)


def _after_fork() -> None:
    if _taken:  # It is empty if this module was imported while the fork was under way.
        _taken.pop().close()


def _after_fork_in_child() -> None:
    _after_fork()
    for name in _other_threads_imports():  # These had just begun, and had run none of their code.
        del _importing._module_locks[name]
    if sys.version_info < (3, 12):  # There each cached property has one lock, which all instances share.
        modules = [module for name, module in sys.modules.items() if name.startswith("rrfunc.") and module]
        for kind in {each for module in modules for each in vars(module).values() if isinstance(each, type)}:
            for member in vars(kind).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
