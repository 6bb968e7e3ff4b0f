"""The commands of rocRoller's own tests of translation, with the same tags."""

import rrfunc as rr
from rrfunc import ops


def matrix(dtype=rr.f32, **options):
    return rr.Tensor(dtype, 2, **options)


def square_of_sum(declared, load):
    """s = a + b, then s * -s at tag 6."""
    operations = [declared, load(0), declared, load(2), ops.Execute("add", (1, 3)), ops.Execute("negative", (4,))]
    return [*operations, ops.Execute("multiply", (4, 5))]


def vectors():
    vector = rr.Tensor(rr.i32, 1, strides=(None,))
    return rr.Command([*square_of_sum(vector, ops.LoadLinear), vector, ops.StoreLinear(6, 7)])


def scalars():
    return rr.Command(square_of_sum(rr.Scalar(rr.f32), ops.LoadScalar))


def operands(scaled, blocks=(32, 32)):
    """The loads of A and B, and last their product."""
    if not scaled:
        return [matrix(), ops.LoadTiled(0), matrix(), ops.LoadTiled(2), ops.Product(1, 3)]
    found = []
    for first, axis, block in zip((0, 5), (1, 0), blocks, strict=True):
        strides = (None, 1) if axis else (1, None)
        found += [matrix(rr.fp4, strides=strides), ops.LoadTiled(first)]
        found += [matrix(rr.e8m0, strides=strides), ops.LoadTiled(first + 2)]
        found += [ops.BlockScale(first + 1, first + 3, axis, block)]
    return [*found, ops.Product(4, 9)]


def product(scaled=False, blocks=(32, 32)):
    found = operands(scaled, blocks)
    return rr.Command([*found, matrix(), ops.StoreTiled(len(found) - 1, len(found))])


def gemm(scaled=False):
    """alpha * A @ B + beta * C."""
    *loads, multiply = operands(scaled)
    c = len(loads)
    scalar = rr.Scalar(rr.f32)
    rest = [matrix(), ops.LoadTiled(c), scalar, ops.LoadScalar(c + 2), scalar, ops.LoadScalar(c + 4), multiply]
    rest += [ops.Execute("multiply", (c + 5, c + 1)), ops.Execute("multiply", (c + 3, c + 6))]
    return rr.Command([*loads, *rest, ops.Execute("add", (c + 7, c + 8)), matrix(), ops.StoreTiled(c + 9, c + 10)])
