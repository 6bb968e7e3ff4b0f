"""Which argument's axis gives each size of a command's results, so that shapes are known before it is compiled."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple, TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.frontend import Command, ScaledTensor, Tensor
from rrfunc.frontend import operations as ops

Origin: TypeAlias = tuple[int, int] | None
"""An argument's position and one of its axes, or None for a size of 1."""
Origins: TypeAlias = tuple[Origin, ...]


class Extents(NamedTuple):
    """The sizes of the outputs, and the M, N and K of each product."""

    output: Origins
    products: tuple[Origins, ...]
    reductions: tuple[tuple[Origins, Origin], ...] = ()
    """The shape of each one's result, and the size of the axis that it merges."""

    def output_shape(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        return _sizes(self.output, shapes)

    def problem(self, shapes: Sequence[Sequence[int]]) -> tuple[int, int, int, int] | None:
        """The batch, M, N and K of the deepest product, if there is any. To a reduction, M is all its results."""
        if not self.products:
            found = [(prod(_sizes(kept, shapes)), *_sizes((merged,), shapes)) for kept, merged in self.reductions]
            return max(((1, m, 1, k) for m, k in found), key=prod, default=None)
        m, n, k = max((_sizes(each, shapes) for each in self.products), key=lambda sizes: sizes[-1])
        return prod(self.output_shape(shapes)) // max(m * n, 1), m, n, k


def _sizes(origins: Origins, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    return tuple(1 if origin is None else shapes[origin[0]][origin[1]] for origin in origins)


def extents_of(command: Command) -> Extents:
    """Of a traced command whose only literal sizes are 1."""
    positions = {tag: position for position, tag in enumerate(command.inputs)}
    found: list[Origins] = []
    output: Origins = ()
    products, reductions = [], []
    for tag, operation in enumerate(command.operations):
        if tag in positions and isinstance(operation, Tensor | ScaledTensor):
            sizes = (operation.data if isinstance(operation, ScaledTensor) else operation).sizes
            found.append(tuple(None if size == 1 else (positions[tag], axis) for axis, size in enumerate(sizes)))
        else:
            found.append(_origins(operation, found))
        if isinstance(operation, ops.Store):
            output = found[operation.value]
        elif isinstance(operation, ops.Product):
            lhs, rhs = found[operation.lhs], found[operation.rhs]
            products.append((lhs[-2] if lhs[1:] else None, rhs[-1] if rhs[1:] else None, lhs[-1]))
        elif isinstance(operation, ops.Reduce):
            reductions.append((found[tag], found[operation.source][operation.axis]))
    return Extents(output, tuple(products), tuple(reductions))


def _broadcast(*shapes: Origins) -> Origins:
    return tuple(next(filter(None, each), None) for each in zip_longest(*map(reversed, shapes)))[::-1]


_origins = Visitor[Origins]("extents")
_origins.register(object)(lambda *_: ())
_origins.register((ops.Load, ops.SubTileTranspose))(lambda load, found: found[load.source])
_origins.register(ops.BlockScale)(lambda scaled, found: found[scaled.data])
_origins.register(ops.Execute)(lambda execute, found: _broadcast(*[found[tag] for tag in execute.operands]))
_origins.register(ops.RandomNumberGenerator)(lambda random, found: () if random.like is None else found[random.like])


@_origins.register(ops.Reduce)
def _reduce(reduction: ops.Reduce, found: list[Origins]) -> Origins:
    kept = list(found[reduction.source])
    del kept[reduction.axis]
    return tuple(kept)


@_origins.register(ops.View)
def _view(view: ops.View, found: list[Origins]) -> Origins:
    return tuple(None if axis is None else found[view.source][axis] for axis in view.axes)


@_origins.register(ops.Product)
def _product(product: ops.Product, found: list[Origins]) -> Origins:
    lhs, rhs = found[product.lhs], found[product.rhs]
    return _broadcast(lhs[:-2], rhs[:-2]) + lhs[-2:-1] + (rhs[-1:] if rhs[1:] else ())
