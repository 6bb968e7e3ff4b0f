"""The values that cannot change, and the library functions whose results depend on their arguments alone.

Each is known by its exact type or by its identity: a subclass or a look-alike may do anything.
"""

import _operator
import builtins
import functools
import math
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

import numpy as np

from rrfunc.frontend import functions
from rrfunc.numerics.dtypes import DTYPES, DataType

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMPY_NUMBERS = {np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
_NUMPY_NUMBERS |= {dtype.numpy.type for dtype in DTYPES}
_PYTHON_VALUES = {type(None), type(...), bool, int, float, complex, str, bytes, range}
_IMMUTABLE = {id(kind) for kind in (*_PYTHON_VALUES, *_NUMPY_NUMBERS, DataType)}

_BUILTINS = "abs all any dict divmod enumerate filter isinstance len list map max min pow reversed round slice sorted"
_NUMPY_FUNCTIONS = "can_cast clip dtype floating integer ndim number prod result_type round shape swapaxes transpose"
_EXCEPTIONS = [each for each in vars(builtins).values() if type(each) is type and issubclass(each, Exception)]
_PURE: dict[int, object] = {
    id(each): each
    for each in (
        *[getattr(builtins, name) for name in f"{_BUILTINS} sum tuple zip".split()],
        *[getattr(np, name) for name in f"{_NUMPY_FUNCTIONS} where".split()],
        *_PYTHON_VALUES,
        *_NUMPY_NUMBERS,
        *_EXCEPTIONS,
        functools.reduce,
    )
}


def declared_pure(function: Function) -> Function:
    """For this package's own functions that may be traced, and whose traces depend on their arguments alone."""
    _PURE[id(function)] = function
    return function


def is_immutable(value: object) -> bool:
    """It also holds nothing that could change."""
    if issubclass(type(value), np.dtype):
        return id(value.type) in _IMMUTABLE and value.metadata is None  # type: ignore[attr-defined]
    return id(type(value)) in _IMMUTABLE or type(value) is getattr(sys.modules.get("torch"), "dtype", None)


def is_pure(value: Any) -> bool:
    if id(value) in _PURE:
        return True
    if type(value) is BuiltinFunctionType:
        return value.__self__ is math or value.__self__ is _operator
    if type(value) is np.ufunc:
        return vars(np).get(value.__name__) is value
    return type(value) is FunctionType and value.__globals__ is vars(functions)
