"""Pushes views down to the loads, by finding each way in which the kernel needs each value."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.frontend import operations as ops
from rrfunc.frontend.command import Command, check_length
from rrfunc.frontend.inference import Types

ROWS, COLUMNS = -2, -1


class Use(NamedTuple):
    """The value at `tag`, with each of its axes along one of a frame's `axes`, which count back from -1.

    The frame is the outputs', or that of the product or reduction at the tag `frame`, whose result is then moved to
    wherever it is needed. In an operand of a `product`, the axis `depth` stands for that product's K, and what is
    `direct` reaches it through views and conversions alone.
    """

    tag: int
    axes: tuple[int, ...] = ()
    frame: int | None = None
    product: "Use | None" = None
    depth: int | None = None
    direct: bool = False

    def identity(self, axis: int) -> Hashable:
        """What the axes that must be equally long have in common."""
        return self.product if self.product and axis == self.depth else (self.frame, axis)


Plan: TypeAlias = dict[Use, tuple[Use, ...]]
"""Each use with those that it reads, which come before it. One that reads its own tag only moves it."""

_reads = Visitor[tuple[Use, ...]]("uses")


class _MovedError(Exception):
    """A product's rows and columns are not the outputs' last two axes."""


def plan_uses(command: Command) -> Plan:
    """Of all that the stores need; with no store, of every value."""
    for skipped in (0, 1):  # Products with a vector need room for the axis that they drop.
        with suppress(_MovedError):
            return _plan(command, skipped, may_move=False)
    return _plan(command, 0, may_move=True)


def _plan(command: Command, skipped: int, may_move: bool) -> Plan:
    operations, types = list(command.operations), list(command.types)
    wanted: list[dict[Use, None]] = [{} for _ in operations]
    stores = {tag: each.value for tag, each in enumerate(operations) if isinstance(each, ops.Store)}
    for tag, value in stores.items() or [(tag, tag) for tag, each in enumerate(types) if each.origin == "computed"]:
        axes = range(-len(types[value].shape), 0)
        wanted[tag][Use(tag, tuple(axis - skipped * (axis != COLUMNS) for axis in axes))] = None
    plan: Plan = {}
    for tag, operation in reversed(list(enumerate(operations))):
        computed: list[Use] = []
        for use in reversed(wanted[tag]):
            if _needs_own_frame(operation, use, types, may_move):
                plan[use] = (_in_own_frame(operation, tag, types),)
            computed += plan.get(use, [use])
        for use in dict.fromkeys(computed):
            plan[use] = _reads(operation, use, types)
            check_length(len(plan))
            for each in plan[use]:
                wanted[each.tag][each] = None
    return dict(reversed(plan.items()))


def _needs_own_frame(operation: ops.Operation, use: Use, types: Types, may_move: bool) -> bool:
    if not isinstance(operation, ops.Product) or use.product or use.frame is not None:
        return isinstance(operation, ops.Product | ops.Reduce)
    batch_rank = max(len(types[operation.lhs].shape), len(types[operation.rhs].shape), 2) - 2
    is_moved = min(use.axes[batch_rank:], default=ROWS) < ROWS or max(use.axes[:batch_rank], default=ROWS - 1) >= ROWS
    if is_moved and not may_move:
        raise _MovedError
    return is_moved


def _in_own_frame(operation: ops.Operation, tag: int, types: Types) -> Use:
    if not isinstance(operation, ops.Product):
        return Use(tag, tuple(range(-len(types[tag].shape), 0)), tag)
    own = (ROWS,) * (len(types[operation.lhs].shape) > 1) + (COLUMNS,) * (len(types[operation.rhs].shape) > 1)
    return Use(tag, (*range(ROWS + len(own) - len(types[tag].shape), ROWS), *own), tag)


def _broadcast(tags: Iterable[int], use: Use, types: Types) -> tuple[Use, ...]:
    ranks = [(tag, len(types[tag].shape)) for tag in tags]
    direct = use.direct and types[use.tag].origin != "computed"
    return tuple(Use(tag, use.axes[-rank:], *use[2:5], direct) if rank else Use(tag) for tag, rank in ranks)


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
    transposed = (lhs_rank > 1 and own[0] == COLUMNS) or (rhs_rank > 1 and own[-1] == ROWS)
    rows, columns = (COLUMNS, ROWS) if transposed else (ROWS, COLUMNS)
    axes = (*batch, rows, columns)
    lhs = Use(product.lhs, axes[-lhs_rank:], use.frame, use, columns, True)
    rhs = Use(product.rhs, axes[-rhs_rank:] if rhs_rank > 1 else (rows,), use.frame, use, rows, True)
    return (rhs, lhs) if transposed else (lhs, rhs)


@_reads.register(ops.Reduce)
def _reduce(reduction: ops.Reduce, use: Use, _: Types) -> tuple[Use, ...]:
    """The merged axis leads, so that dropping it moves no other."""
    axes = list(use.axes)
    axes.insert(reduction.axis % (len(axes) + 1), merged_axis(use))
    return (Use(reduction.source, tuple(axes), use.frame),)


def merged_axis(reduction: Use) -> int:
    return -max(len(reduction.axes), 1) - 1
