"""Pushes views down to the loads, by finding each way in which the kernel needs each value."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.errors import CommandError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.command import Command, check_length
from rrfunc.frontend.inference import Types

ROWS, COLUMNS = -2, -1


class Use(NamedTuple):
    """The value at `tag`, with each of its axes along one of the kernel's `axes`, which count back from -1.

    If it is an operand of a `product`, the kernel's axis `depth` stands for that product's K.
    """

    tag: int
    axes: tuple[int, ...] = ()
    product: "Use | None" = None
    depth: int | None = None


Plan: TypeAlias = dict[Use, tuple[Use, ...]]
"""Each use with those that it reads, which come before it."""

_reads = Visitor[tuple[Use, ...]]("uses")


def plan_uses(command: Command) -> Plan:
    """Of all that the stores need; with no store, of every value."""
    try:
        return _plan(command, skipped=0)
    except CommandError:
        return _plan(command, skipped=1)  # Products with a vector need room for the axis that they drop.


def _plan(command: Command, skipped: int) -> Plan:
    operations, types = list(command.operations), list(command.types)
    wanted: list[dict[Use, None]] = [{} for _ in operations]
    stores = {tag: each.value for tag, each in enumerate(operations) if isinstance(each, ops.Store)}
    for tag, value in stores.items() or [(tag, tag) for tag, each in enumerate(types) if each.origin == "computed"]:
        axes = range(-len(types[value].shape), 0)
        wanted[tag][Use(tag, tuple(axis - skipped * (axis != COLUMNS) for axis in axes))] = None
    plan: Plan = {}
    for tag in reversed(range(len(operations))):
        for use in reversed(wanted[tag]):
            plan[use] = _reads(operations[tag], use, types)
            check_length(len(plan))
            for each in plan[use]:
                wanted[each.tag][each] = None
    return dict(reversed(plan.items()))


def _broadcast(tags: Iterable[int], use: Use, types: Types) -> tuple[Use, ...]:
    ranks = [(tag, len(types[tag].shape)) for tag in tags]
    return tuple(Use(tag, use.axes[-rank:], use.product, use.depth) if rank else Use(tag) for tag, rank in ranks)


_reads.register(object)(lambda *_: ())
_reads.register(ops.Store)(lambda store, use, types: _broadcast([store.value], use, types))
_reads.register(ops.SubTileTranspose)(lambda each, use, types: _broadcast([each.source], use, types))
_reads.register(ops.Execute)(lambda execute, use, types: _broadcast(execute.operands, use, types))


@_reads.register(ops.RandomNumberGenerator)
def _generator(generator: ops.RandomNumberGenerator, use: Use, types: Types) -> tuple[Use, ...]:
    return _broadcast([tag for tag in (generator.seed, generator.like) if tag is not None], use, types)


@_reads.register(ops.BlockScale)
def _block_scale(scaled: ops.BlockScale, _: Use, types: Types) -> tuple[Use, ...]:
    """Only a single scale: it makes the loads of its tensors itself."""
    return () if scaled.scale is None or types[scaled.scale].shape else (Use(scaled.scale),)


@_reads.register(ops.View)
def _view(view: ops.View, use: Use, types: Types) -> tuple[Use, ...]:
    axes = tuple(use.axes[view.axes.index(axis)] for axis in range(len(types[view.source].shape)))
    return (use._replace(tag=view.source, axes=axes) if axes else Use(view.source),)


@_reads.register(ops.Product)
def _product(product: ops.Product, use: Use, types: Types) -> tuple[Use, ...]:
    """The left operand, then the right. A transposed product is that of the transposes, the other way round."""
    lhs_rank, rhs_rank = len(types[product.lhs].shape), len(types[product.rhs].shape)
    batch_rank = max(lhs_rank, rhs_rank, 2) - 2
    batch, own = use.axes[:batch_rank], use.axes[batch_rank:]
    if min(own, default=ROWS) < ROWS or max(batch, default=ROWS - 1) >= ROWS:
        raise CommandError("the rows and columns of a product must stay the last two axes of the result")
    transposed = (lhs_rank > 1 and own[0] == COLUMNS) or (rhs_rank > 1 and own[-1] == ROWS)
    rows, columns = (COLUMNS, ROWS) if transposed else (ROWS, COLUMNS)
    axes = (*batch, rows, columns)
    lhs = Use(product.lhs, axes[-lhs_rank:], use, columns)
    rhs = Use(product.rhs, axes[-rhs_rank:] if rhs_rank > 1 else (rows,), use, rows)
    return (rhs, lhs) if transposed else (lhs, rhs)
