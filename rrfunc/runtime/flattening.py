"""Element-wise work on contiguous arrays of one shape runs as rank 1, whatever their rank and their last size."""

from functools import reduce
from math import prod

from attrs import evolve

from rrfunc.arrays.views import Geometry, contiguous_strides
from rrfunc.codegen.manifest import Manifest
from rrfunc.frontend import Command, ScaledTensor, Tensor
from rrfunc.frontend import operations as ops
from rrfunc.ir.expressions import ONE, ZERO, Argument, Equal, Expr, Multiply, literal
from rrfunc.ir.signature import LARGE_LIMIT, Assumption, Parameter
from rrfunc.ir.traversal import map_expressions, rewriter


def is_flat_work(command: Command) -> bool:
    """Whether each result depends only on the inputs' elements at its own index."""
    return not any(
        isinstance(each, ops.View | ops.Product | ops.Reduce | ops.BlockScale | ScaledTensor)
        for each in command.operations
    )


def flattened(geometry: Geometry) -> Geometry | None:
    """The same elements in the same order along one axis, if they are contiguous and each takes whole bytes."""
    steps = zip(geometry.shape, geometry.strides, contiguous_strides(geometry.shape), strict=True)
    if geometry.layout or geometry.dtype.bits < 8 or any(size > 1 and given != dense for size, given, dense in steps):
        return None
    return geometry._replace(shape=(prod(geometry.shape),), strides=(1,))


def with_tensors(command: Command, tensors: list[Tensor]) -> Command:
    """The command with these in place of its tensors of rank 1 or more, in order."""
    remaining = iter(tensors)
    operations = [
        evolve(next(remaining), label=each.label) if isinstance(each, Tensor) and each.rank else each
        for each in command.operations
    ]
    return Command(operations, command.name)


def unflattened(manifest: Manifest, rank: int) -> Manifest:
    """The manifest by which a kernel of rank 1 takes contiguous arrays of `rank`. Its code stays as it is."""
    sizes = tuple[Expr, ...](Argument(f"size_{axis}", 0, LARGE_LIMIT, 1) for axis in range(rank))
    strides = tuple(reduce(Multiply, sizes[axis + 1 :]) if sizes[axis + 1 :] else ONE for axis in range(rank))
    count = reduce(Multiply, sizes)

    def is_flat(parameter: Parameter) -> bool:
        return parameter.role in ("input", "output") and bool(parameter.sizes)

    lengths = [size for each in manifest.parameters if is_flat(each) and isinstance(size := each.sizes[0], Argument)]
    conditions = [
        Assumption(
            Equal(count % length.multiple, ZERO) & (count <= literal(length.high)),
            f"this kernel takes a multiple of {length.multiple} elements, up to {length.high}",
        )
        for length in lengths
    ]
    names = {length.name for length in lengths}

    def counted(expr: Expr) -> Expr:
        return count if isinstance(expr, Argument) and expr.name in names else expr

    manifest = map_expressions(manifest, rewriter(counted))
    parameters = [
        evolve(each, sizes=sizes, strides=strides, shape=sizes if each.shape else ()) if is_flat(each) else each
        for each in manifest.parameters
    ]
    return evolve(
        manifest, parameters=tuple(parameters), assumptions=(*dict.fromkeys(conditions), *manifest.assumptions)
    )
