"""The operations of a `Command`, besides the `Tensor`s and `Scalar`s that it declares. Each names its inputs by tag."""

from collections.abc import Iterable
from typing import Any, TypeAlias
from typing import Literal as OneOf

from attrs import converters, field, frozen

from rrfunc.errors import CommandError
from rrfunc.frontend.specs import Spec
from rrfunc.numerics.dtypes import DataType, as_dtype


def _as_tuple(values: Iterable[Any]) -> tuple[Any, ...]:
    if not isinstance(values, Iterable):
        raise CommandError(f"expected a tuple, not {values!r}")
    return tuple(values)


@frozen
class Literal:
    """A constant. With no `dtype` it adapts to the values that it meets, as Python's numbers do."""

    value: float = field(eq=repr)  # As text, 0.0 differs from -0.0 and from 0, and a NaN equals itself.
    dtype: DataType | None = field(default=None, converter=converters.optional(as_dtype))


@frozen
class Load:
    source: int


@frozen
class Store:
    """Writes `value` to `tensor`, which makes that an output. It converts nothing."""

    value: int
    tensor: int


class LoadScalar(Load):
    """The value of a `Scalar`."""


class LoadLinear(Load):
    """The value of a tensor, in a kernel that takes its elements in order."""


class LoadTiled(Load):
    """The value of a tensor, in a kernel that works tile by tile, as a product must."""


class StoreLinear(Store): ...


class StoreTiled(Store): ...


@frozen
class View:
    """Axis i of the result is `axes[i]` of the source, or a new one of size 1 where that is None."""

    source: int
    axes: tuple[int | None, ...] = field(converter=_as_tuple)


@frozen
class Execute:
    """One of `rrfunc.frontend.elements.FUNCTIONS`, on each element. `dtype` is the type that a conversion gives."""

    function: str = field(converter=str)
    operands: tuple[int, ...] = field(converter=_as_tuple)
    dtype: DataType | None = field(default=None, converter=converters.optional(as_dtype))


@frozen
class Product:
    """NumPy's `matmul`, summed in the type `accumulator`."""

    lhs: int
    rhs: int
    accumulator: DataType | None = field(default=None, converter=converters.optional(as_dtype))


@frozen
class Reduce:
    """Merges the elements along `axis`, which the result lacks, by "add", "maximum" or "minimum", in their own type."""

    function: str = field(converter=str)
    source: int
    axis: int


@frozen
class BlockScale:
    """The loaded tensor `data` times `scale`: one scalar, or a loaded tensor with an entry for each block."""

    data: int
    scale: int | None = None
    axis: int | None = None
    block: int = 32


@frozen
class SubTileTranspose:
    """Says how a matrix is stored, and is otherwise the same as `source`.

    On a `Tensor`, it is stored in tiles of `tile`: (rows, K) if `transposed`, as A is, and else (K, rows).
    On a load of scales, they are pre-swizzled in units of (rows, blocks, blocks in one instruction).
    """

    source: int
    tile: tuple[int, ...] = field(converter=_as_tuple)
    transposed: bool = False


@frozen
class RandomNumberGenerator:
    """A u32 made from the integer `seed`, for each element of the value `like`.

    "counter" hashes the seed and the element's index. The other modes give the first state of the shift register
    that "random_number" steps: the seed itself for "default", which needs no `like`, or the seed plus the index.
    """

    seed: int
    mode: OneOf["default", "per_thread", "counter"] = "default"
    like: int | None = None


@frozen
class Scratch:
    """Asks for workspace. The passes that need some declare their own, so this adds nothing to a kernel."""

    zeroed: bool = False


@frozen
class Nop: ...


Operation: TypeAlias = (
    Spec
    | Literal
    | Load
    | Store
    | View
    | Execute
    | Product
    | Reduce
    | BlockScale
    | SubTileTranspose
    | RandomNumberGenerator
    | Scratch
    | Nop
)
