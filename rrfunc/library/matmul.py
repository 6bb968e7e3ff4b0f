"""`rr.matmul`: one of three small traced functions, compiled as the arrays of each call need."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from rrfunc.arrays.binding.arguments import any_view
from rrfunc.arrays.pytorch import is_under_torch_compile, outside_the_graph
from rrfunc.errors import ArgumentError, ScheduleError
from rrfunc.frontend.promotion import promote
from rrfunc.frontend.traced import Traced
from rrfunc.ir.schedule import Schedule
from rrfunc.numerics.dtypes import DataType, as_dtype
from rrfunc.runtime.devices.choice import DeviceName
from rrfunc.runtime.jit import Jit
from rrfunc.runtime.purity import declared_pure
from rrfunc.runtime.tuned.results import saved_schedule

_known_dtype = cache(as_dtype)


@declared_pure
def matmul(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    out: Any = None,
    out_dtype: object = None,
    device: DeviceName = None,
    schedule: Schedule | None = None,
    *,
    stream: Any = None,
) -> Any:
    """alpha * (a @ b) + beta * c, in one kernel. Leading axes are batch axes, and they and `c` broadcast.

    The result has the type `out_dtype`, or else `out`'s, or else that of the inputs if it is a float of 16 bits
    or more, or else the accumulator's. It is rounded to that once, at the end. `beta` is 1 if it is left out and
    there is a `c`. With beta = 0, `c` is never read.
    """
    if is_under_torch_compile():
        return outside_the_graph(matmul)(a, b, c, alpha, beta, out, out_dtype, device, schedule, stream=stream)
    jitted, arguments = plan_matmul(a, b, c, alpha, beta, out, out_dtype, schedule)
    return jitted(*arguments, out=out, device=device, stream=stream)


def plan_matmul(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    out: Any = None,
    out_dtype: object = None,
    schedule: Schedule | None = None,
) -> tuple[Jit, tuple[Any, ...]]:
    """The function that `matmul` calls for these arguments, and what it passes to it."""
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ScheduleError(f"schedule must be an rr.Schedule or None, not {schedule!r}")
    if out_dtype is not None:
        dtype = as_dtype(out_dtype)
    elif out is None:
        dtype = None
    elif not (dtype := _dtype_of(out, "out")).is_float and not _are_integers(a, b):
        raise ArgumentError(f"out holds {dtype}, which would cut the fractions off; say so with out_dtype=rr.{dtype}")
    if beta is None:
        beta = 0.0 if c is None else 1.0
    if type(alpha) is not float or type(beta) is not float:
        alpha, beta = _number(alpha, "alpha"), _number(beta, "beta")
    if beta == 0 and alpha == 1:
        return jitted(_product, dtype, schedule), (a, b)
    convert = _whole if (dtype is None or not dtype.is_float) and _are_integers(a, b) else _real
    if beta == 0:
        return jitted(_scaled_product, dtype, schedule), (a, b, convert(alpha, "alpha"))
    if c is None:
        raise ArgumentError(f"beta is {beta}, and there is no c for it to multiply; pass c, or leave beta out")
    return jitted(_gemm, dtype, schedule), (a, b, c, convert(alpha, "alpha"), convert(beta, "beta"))


@lru_cache(256)
def jitted(function: Callable[..., Traced], dtype: DataType | None, schedule: Schedule | None) -> Jit:
    traced = partial(function, dtype)
    traced.__name__ = "matmul"  # type: ignore[attr-defined]
    return Jit(traced, schedule=schedule, choose=saved_schedule if schedule is None else None)


@declared_pure
def _product(dtype: DataType | None, a: Traced, b: Traced) -> Traced:
    product = a @ b
    return product.astype(dtype or _default_type(a, b, product))


@declared_pure
def _scaled_product(dtype: DataType | None, a: Traced, b: Traced, alpha: Traced) -> Traced:
    product = a @ b
    return (alpha * product).astype(dtype or _default_type(a, b, product))


@declared_pure
def _gemm(dtype: DataType | None, a: Traced, b: Traced, c: Traced, alpha: Traced, beta: Traced) -> Traced:
    product = a @ b
    summed, added = product.type.dtype, c.type.dtype
    if dtype is None and added.is_float and not summed.is_float:
        raise ArgumentError(f"c holds {added}, and the product of integers is {summed}; give an out_dtype")
    widened = c.astype(promote(summed, added))
    return (alpha * product + beta * widened).astype(dtype or _default_type(a, b, product))


def _default_type(a: Traced, b: Traced, product: Traced) -> DataType:
    own = a.type.dtype
    return own if own is b.type.dtype and own.is_float and own.bits >= 16 else product.type.dtype


def _dtype_of(array: Any, name: str) -> DataType:
    try:
        return _known_dtype(array.dtype)
    except (AttributeError, TypeError, ArgumentError):
        pass
    try:
        return any_view(array).geometry.dtype
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def _are_integers(a: Any, b: Any) -> bool:
    return not _dtype_of(a, "a").is_float and not _dtype_of(b, "b").is_float


def _number(value: Any, name: str) -> Any:
    number = value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value
    if not isinstance(number, Real):
        raise ArgumentError(f"{name} must be a real number, not a {type(value).__name__}")
    return number


def _real(number: float, name: str) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None


def _whole(number: float, name: str) -> int:
    if number % 1 != 0:
        raise ArgumentError(
            f"{name} is {number}, and the result holds integers; give a whole one, or a float out_dtype"
        )
    return int(number)
