"""What a kernel takes, and what it assumes of it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal as OneOf

from attrs import field, frozen

from rrfunc.ir.expressions import Argument, Expr
from rrfunc.ir.traversal import expressions_in, postorder
from rrfunc.numerics.dtypes import DataType, i64
from rrfunc.numerics.layouts import Layout

WIDEST_ACCESS = 16
"""In bytes. No kernel gains from more alignment than this."""
SIZE_LIMIT = 1 << 30
SPAN_LIMIT = (1 << 31) - (1 << 16)
"""Unless a tensor is `large`, its sizes are at most SIZE_LIMIT and it spans at most this many bytes."""
LARGE_LIMIT = 1 << 44
"""The most that a size or the magnitude of a stride can be in a `large` tensor."""
_MOST_AXES = 32


@frozen
class Step:
    """Python's arithmetic on numbers: an element function of the results of earlier steps, by their places.

    With no operands it is the "constant" `value`, or the caller's "argument" at the position `value`.
    """

    function: str
    operands: tuple[int, ...] = ()
    value: float = field(default=0, eq=repr)  # As text, 1 differs from 1.0 and from True.


@frozen
class Parameter:
    """A pointer or a scalar that the kernel takes.

    `name` is the graph's name for it, and `label` the user's. An input is the caller's argument number
    `position`, or that `part` of it if it is a `BlockScaled` with blocks of `block`. Outputs are numbered alike.

    Each size and stride is an `Argument`, to which the launch binds the array's own, or a literal that the
    array must match. Strides count elements, and each element takes `bits`: inputs under 8 bits are packed,
    and outputs never are. With a `layout`, `sizes` are still the matrix's own and K is axis `k_axis`, while
    `strides` are the stored array's (line, column).

    The launch makes an output that it is not given, and all scratch, with the sizes `shape`. A `zeroed_scratch` holds
    zeros when the kernel starts. If it is `left_zeroed` it does when the kernel ends too, so it is cleared only once.

    A `derived` number is the last result of its `formula`. An input that formulas read is not itself passed.

    An output may be the very same array as an `elementwise` input: one whose every element is read only for the
    results at that element's own index, before any of them is stored.
    """

    name: str
    label: str
    role: OneOf["input", "derived", "output", "scratch", "zeroed_scratch"]
    dtype: DataType
    bits: int
    position: int = 0
    part: OneOf["data", "scales"] | None = None
    by_value: bool = False
    sizes: tuple[Expr, ...] = ()
    strides: tuple[Expr, ...] = ()
    shape: tuple[Expr, ...] = ()
    align: int = 1
    large: bool = False
    layout: Layout | None = None
    k_axis: int | None = None
    elementwise: bool = False
    block: int | None = None
    left_zeroed: bool = False
    formula: tuple[Step, ...] = ()


def read_by_formulas(parameters: Iterable[Parameter]) -> list[Parameter]:
    parameters = list(parameters)
    positions = {step.value for each in parameters for step in each.formula if step.function == "argument"}
    return [each for each in parameters if each.role == "input" and each.position in positions]


@frozen
class Assumption:
    """A condition on `Argument`s that each launch checks, and what to tell the caller if it is false."""

    condition: Expr
    message: str


def signature_faults(parameters: Sequence[Parameter]) -> Iterator[str]:
    """What the fields' types do not say, and a launch relies on."""
    if len({each.name for each in parameters}) != len(parameters):
        yield "two parameters have one name"
    numbers = {each.position for each in parameters if each.role == "input" and each.by_value}
    for each in parameters:
        if not (_is_coherent(each) and 0 <= each.position <= len(parameters) and _is_computable(each, numbers)):
            yield f"the fields of the parameter {each.name!r:.80} contradict each other"
    for root in expressions_in(tuple(parameters)):
        if root.dtype is not i64 or any(isinstance(expr, Argument) and expr.multiple < 1 for expr in postorder(root)):
            yield "a size or stride is no index, or has a multiple under 1"


def _is_coherent(parameter: Parameter) -> bool:
    rank, is_read = len(parameter.sizes), parameter.role in ("input", "derived")
    return (
        len(parameter.strides) == rank <= _MOST_AXES
        and (is_read or (len(parameter.shape) == rank and not parameter.by_value and not parameter.layout))
        and not (parameter.by_value and rank)
        and parameter.bits in (parameter.dtype.bits if is_read and rank else None, max(parameter.dtype.bits, 8))
        and parameter.align >= 1
        and (parameter.layout is None or parameter.k_axis in range(rank)[-2:])
    )


def _is_computable(parameter: Parameter, numbers: set[int]) -> bool:
    if parameter.role != "derived":
        return not parameter.formula
    return bool(parameter.by_value and parameter.formula) and all(
        all(0 <= each < place for each in step.operands) and (step.function != "argument" or step.value in numbers)
        for place, step in enumerate(parameter.formula)
    )
