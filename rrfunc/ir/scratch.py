"""Memory that a kernel asks for, for its own use."""

from collections.abc import Sequence

from rrfunc.ir.dimensions import User
from rrfunc.ir.expressions import ONE, Expr, as_index
from rrfunc.ir.ranges import value_range
from rrfunc.ir.signature import SPAN_LIMIT, WIDEST_ACCESS, Parameter
from rrfunc.numerics.dtypes import DataType


def scratch(label: str, dtype: DataType, count: Expr | int, others: Sequence[Parameter]) -> Parameter:
    """A parameter of `count` elements, which is to follow `others`."""
    size, name = (as_index(count),), f"{label}_{len(others)}"
    large = value_range(size[0])[1] * dtype.bits // 8 > SPAN_LIMIT
    return Parameter(
        name,
        label,
        "scratch",
        dtype,
        dtype.bits,
        sizes=size,
        strides=(ONE,),
        shape=size,
        align=WIDEST_ACCESS,
        large=large,
    )


def user_of(parameter: Parameter) -> User:
    return User(parameter.name, parameter.dtype, parameter.bits, parameter.align, parameter.large, parameter.layout)
