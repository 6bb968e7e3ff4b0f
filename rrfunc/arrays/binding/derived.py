"""The numbers that the host derives from a call's Python numbers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rrfunc.errors import ArgumentError, Error
from rrfunc.frontend.functions import apply_element_function
from rrfunc.frontend.python_numbers import OPERATORS
from rrfunc.ir.signature import Parameter, Step


def derive(parameter: Parameter, arguments: Mapping[int, Any]) -> Any:
    """What the parameter's formula gives. `arguments` has the numbers that it reads, by position."""
    results: list[Any] = []
    try:
        for step in parameter.formula:
            results.append(_result(step, results, arguments))
    except (ArithmeticError, TypeError, ValueError, Error) as error:
        raise ArgumentError(f"Python cannot compute it: {error}") from None
    return results[-1]


def _result(step: Step, earlier: list[Any], arguments: Mapping[Any, Any]) -> Any:
    if not step.operands:
        return arguments[step.value] if step.function == "argument" else step.value
    function: Callable[..., Any] = OPERATORS.get(step.function) or partial(apply_element_function, step.function)
    return function(*[earlier[each] for each in step.operands])
