"""Reads the reduction of a graph that is not yet lowered."""

from attrs import frozen

from rrfunc.analysis.slices import backward_slice, keeps_zeros, without
from rrfunc.analysis.tensors import LOADS, TensorView, view_of
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import VGPR
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE
from rrfunc.ir.graph import KernelGraph, Program, Statement, walk
from rrfunc.ir.operations import Reduce, TensorContraction, Transpose
from rrfunc.ir.signature import WIDEST_ACCESS
from rrfunc.numerics.dtypes import e8m0


@frozen
class Reduction:
    """`work` computes what it merges. `along` are the tensors in that which have the merged axis."""

    statement: Statement
    operation: Reduce
    work: Program
    along: tuple[TensorView, ...]

    @property
    def result(self) -> int:
        return self.statement.links["DEST"]

    @property
    def is_contiguous(self) -> bool:
        """Whether the merged axis runs through memory, in the tensor that has the most axes."""
        views = sorted(self.along, key=lambda view: -sum(size is not ONE for size in view.sizes))
        return bool(views) and views[0].fast_axis == -self.operation.rank

    @property
    def run(self) -> int:
        """The neighbours along the merged axis that a lane should load together."""
        bits = min((view.user.bits for view in self.along), default=8)
        return 8 * WIDEST_ACCESS // max(bits, 8) if self.is_contiguous else 1

    @property
    def keeps_zeros(self) -> bool:
        """Whether what it merges is 0 past the end of the axis. A stored layout's padding may hold anything."""
        plain = [view for view in self.along if view.user.parameter and not view.user.layout]
        zeros = {
            view.statement.links["TILE"] for view in plain if view.user.dtype is not e8m0 and view.axes[0].block == 1
        }
        return keeps_zeros(self.work, zeros, self.statement.links["TILE"])

    def after(self, program: Program) -> Program:
        """The program without it, and without what only it uses."""
        return without(program, [self.statement], self.work)


def reduction_of(graph: KernelGraph) -> Reduction | None:
    """A launch has at most one, and then no product."""
    kinds = (Reduce, Transpose, TensorContraction)
    found = [each for each in walk(graph.program) if isinstance(each.operation, kinds)]
    if all(isinstance(each.operation, TensorContraction) for each in found):
        return None
    each, *others = found
    if others or not isinstance(reduction := each.operation, Reduce) or each not in graph.program:
        raise GraphError("this work needs several launches; put partition before complete_schedule")
    before = backward_slice(graph.program[: graph.program.index(each)], [each.links["TILE"]])
    nodes = graph.coordinates.entries[0]
    work = tuple(it for it in before if it.body or not all(isinstance(nodes[t], VGPR) for t, _ in effects(it).writes))
    loaded = [view_of(graph, it) for it in walk(work) if isinstance(it.operation, LOADS)]
    along = [view for view in loaded if len(view.axes) == reduction.rank and view.sizes[0] is not ONE]
    return Reduction(each, reduction, work, tuple(along))
