"""Keeps accesses inside their tensors.

a = load(x[i, j])   ->   a = load(x[i, j]) if i < rows and j < columns, else 0
"""

from rrfunc.ir.dimensions import SubDimension, User
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import KernelGraph, Statement, transform
from rrfunc.ir.indexing import direction_of, index_of, tensor_axes
from rrfunc.ir.operations import GlobalAccess
from rrfunc.ir.simplify import Substitution, conjunction
from rrfunc.passes.declaration import Property, declare_pass


@declare_pass(needs=("lower_lanes",), idempotent=True, leaves=Property("a mask on every access to a tensor"))
def mask_edges(graph: KernelGraph) -> KernelGraph:
    """State, in each global access's mask, that its index along every axis is below that axis's size."""
    coordinates = graph.coordinates
    bounds: dict[object, Expr] = {}

    def masked(each: Statement) -> list[Statement]:
        access = each.operation
        if not isinstance(access, GlobalAccess) or access.masked:
            return [each]
        user, direction = each.links["USER"], direction_of(access)
        if (user, access.at) not in bounds:
            has_memory = coordinates.node(user, User).parameter is not None
            bound = Substitution(access.at)
            bounds[user, access.at] = conjunction(
                bound(index_of(coordinates, axis, direction) < coordinates.node(axis, SubDimension).size)
                for axis in tensor_axes(coordinates, user, direction)
                if has_memory
            )
        return [each.with_fields(mask=conjunction([access.mask, bounds[user, access.at]]), masked=True)]

    return graph.with_program(transform(graph.program, masked))
