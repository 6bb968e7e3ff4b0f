"""What a kernel is told of its arguments. Whatever is given becomes an assumption, which each launch checks."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from attrs import field, frozen

from rrfunc.errors import CommandError, LimitError
from rrfunc.ir.signature import LARGE_LIMIT, SIZE_LIMIT, SPAN_LIMIT
from rrfunc.numerics.dtypes import DataType, as_dtype, bool_, f64, i64
from rrfunc.numerics.layouts import Layout

RANK_LIMIT = 8
BLOCK_LIMIT = 1 << 16


def whole_number(value: Any, what: str, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise CommandError(f"{what} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise (LimitError if number > high else CommandError)(f"{what} must be from {low} to {high}, not {number}")
    return number


def as_axis(value: Any, rank: int, what: str = "axis") -> int:
    """Negative axes count from the end."""
    if isinstance(value, Iterable) or value not in range(-rank, rank):
        raise CommandError(f"{what} must be one of the {rank} axes, not {value!r}")
    return int(value) % rank


def _per_axis(values: Any, rank: int, what: str, low: int, high: int) -> tuple[int | None, ...]:
    if values is None:
        return (None,) * rank
    if not isinstance(values, Iterable) or len(values := tuple(values)) != rank:
        raise CommandError(f"a tensor of rank {rank} needs {rank} {what}, each an integer or None, not {values!r}")
    return tuple(None if value is None else whole_number(value, f"each of the {what}", low, high) for value in values)


@frozen(init=False)
class Tensor:
    """An array. A size or stride of None is given at launch, and only a size of literally 1 broadcasts.

    Strides count elements; if they are left out, the last is 1. `align` bytes divide the pointer and each stride
    that is not 1, and `multiples` divide the sizes. A `large` tensor may pass 2 GiB and have negative strides.
    With a `layout`, the last two strides are the stored array's, and the layout's K runs along `k_axis`.
    No stride that is given at launch is under `min_stride`.
    """

    dtype: DataType
    rank: int
    sizes: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    align: int
    multiples: tuple[int, ...]
    large: bool
    layout: Layout | None
    k_axis: int | None
    label: str | None
    min_stride: int | None

    def __init__(
        self,
        dtype: object,
        rank: int,
        sizes: Iterable[int | None] | None = None,
        strides: Iterable[int | None] | None = None,
        align: int | None = None,
        multiples: Iterable[int | None] | None = None,
        large: bool = False,
        layout: Layout | None = None,
        k_axis: int | None = None,
        label: str | None = None,
        min_stride: int | None = None,
    ) -> None:
        dtype, rank = as_dtype(dtype), whole_number(rank, "a tensor's rank", 0, RANK_LIMIT)
        if strides is None and rank:
            strides = (*[None] * (rank - 1), 1)
        element = max(dtype.bits // 8, 1)
        self.__attrs_init__(
            dtype,
            rank,
            _per_axis(sizes, rank, "sizes", 0, LARGE_LIMIT),
            _per_axis(strides, rank, "strides", -LARGE_LIMIT, LARGE_LIMIT),
            element if align is None else whole_number(align, "align", element, 1 << 12),
            tuple(each or 1 for each in _per_axis(multiples, rank, "multiples", 1, SIZE_LIMIT)),
            bool(large),
            layout,
            None if k_axis is None else as_axis(k_axis, rank, "k_axis"),
            label,
            None if min_stride is None else whole_number(min_stride, "min_stride", 0, 1 << 16),
        )

    def __attrs_post_init__(self) -> None:
        if self.align.bit_count() != 1:
            raise CommandError(f"align must be a power of two, not {self.align}")
        if self.layout is not None and not (isinstance(self.layout, Layout) and self.rank >= 2):
            raise CommandError(f"layout must be a Layout, on a tensor of rank 2 or more; this is {self.layout!r}")
        if self.layout is not None and self.k_axis is not None and self.k_axis < self.rank - 2:
            raise CommandError("a layout covers the last two axes, so k_axis must be one of them")
        low, high = self.stride_range
        for size, stride, multiple in zip(self.sizes, self.strides, self.multiples, strict=True):
            if (size or 0) > self.size_limit or not low <= (stride or 0) <= high:
                raise LimitError(f"a size of {size} with a stride of {stride} needs large=True")
            if (size or 0) % multiple:
                raise CommandError(f"the size {size} is not a multiple of {multiple}; change sizes or multiples")

    @property
    def size_limit(self) -> int:
        return LARGE_LIMIT if self.large else SIZE_LIMIT

    @property
    def stride_range(self) -> tuple[int, int]:
        return (-LARGE_LIMIT, LARGE_LIMIT) if self.large else (0, SPAN_LIMIT * 8 // self.dtype.bits)

    def stride_multiple(self, bits: int) -> int:
        """What `align` asks of the strides, when each element takes `bits`."""
        return self.align * 8 // math.gcd(self.align * 8, bits)


@frozen
class Scalar:
    """One number, given at launch. A `weak` one adapts to the values that it meets, as Python's numbers do."""

    dtype: DataType = field(converter=as_dtype)
    by_pointer: bool = field(default=False, converter=bool)
    weak: bool = field(default=False, converter=bool)
    label: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.weak and (self.by_pointer or self.dtype not in (f64, i64, bool_)):
            raise CommandError("a weak Scalar stands for a Python number, so it is f64, i64 or bool, passed by value")


@frozen(init=False)
class ScaledTensor:
    """A `BlockScaled` argument: each `block` neighbours of `data` along `axis` share one of `scales`."""

    data: Tensor
    scales: Tensor
    axis: int
    block: int
    label: str | None

    def __init__(self, data: Tensor, scales: Tensor, axis: int, block: int = 32, label: str | None = None) -> None:
        if not (isinstance(data, Tensor) and isinstance(scales, Tensor)):
            raise CommandError(f"the data and scales of a ScaledTensor must be Tensors, not {data!r} and {scales!r}")
        axis, block = as_axis(axis, data.rank), whole_number(block, "block", 1, BLOCK_LIMIT)
        self.__attrs_init__(data, scales, axis, block, label)


Spec: TypeAlias = Tensor | Scalar | ScaledTensor
