"""How Hopper's TMA and tensor cores see memory."""

from attrs import frozen

from rrfunc.ir.expressions import Expr


@frozen
class TensorMap:
    """A tensor as TMA sees it, the contiguous axis first, in elements of `element_bytes`.

    `strides` count bytes, and leave out that axis. A box is `lines` lines of `span` bytes, which follow one another
    in LDS; there, bits 4 and up of an address within a line are flipped by as many of its bits from 7 up.
    """

    parameter: str
    element_bytes: int
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    span: int
    lines: int


@frozen
class Descriptor:
    """An operand that starts `offset` bytes into a buffer, in lines of `span` bytes laid out as a `TensorMap`'s are.

    A line runs along K. If the operand has a `slab`, a line runs across its rows, and on in a slab that far ahead.
    """

    offset: Expr
    span: int
    slab: int = 0
