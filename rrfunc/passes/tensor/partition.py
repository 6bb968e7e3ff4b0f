"""Decides which launches there are: it cuts a function wherever one launch cannot hand a value on in registers.

    store((a @ b) @ c)   ->   store(a @ b, scratch);   store(load(scratch) @ c)

One launch has products or one reduction, of its output's own shape, with element-wise work before and after them.
Each operand of a product is computed from one tensor.
"""

from collections import Counter
from collections.abc import Iterator

from attrs import evolve

from rrfunc.analysis.products import ROLES
from rrfunc.analysis.shapes import Shapes, padded, result_of, shapes_of
from rrfunc.analysis.slices import backward_slice
from rrfunc.analysis.tensors import LOADS, STORES, output_view, view_of
from rrfunc.dispatch import deferred
from rrfunc.ir.expressions import ONE
from rrfunc.ir.graph import KernelGraph, Program, Statement, in_sequence, walk
from rrfunc.ir.operations import Reduce, TensorContraction, Transpose
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.declaration import Property, declare_pass

materialise = deferred("rrfunc.passes.tensor.materialising", "materialise")
transposed_in_place = deferred("rrfunc.passes.tensor.materialising", "transposed_in_place")

_WHOLE = (TensorContraction, Reduce, Transpose)
"""Each element of their results depends on other elements than its own."""


@declare_pass(
    precedes=("identify_parallel_dimensions", "complete_schedule"),
    idempotent=True,
    leaves=Property("only work that one launch can do"),
)
def partition(graph: KernelGraph) -> KernelGraph:
    """The schedule is that of the launches with products, if there are any. The last of those is the main one."""
    launches = _cut(graph)
    if len(launches) == 1:
        return graph
    multiplying = [place for place, each in enumerate(launches) if each.control.tags_of(TensorContraction)]
    if multiplying:
        launches = [
            it if place in multiplying else evolve(it, schedule=Schedule()) for place, it in enumerate(launches)
        ]
    return in_sequence(launches, max(multiplying, default=len(launches) - 1))


def _cut(graph: KernelGraph) -> list[KernelGraph]:
    if not graph.control.tags_of(_WHOLE):
        return [graph]
    shapes, launches = shapes_of(graph), list[KernelGraph]()
    operands = {each.links[role] for each in graph.program if _is_product(each) for role, _ in ROLES}
    cuts = set(_cuts(graph, shapes))
    # In the program's order, so that each value is computed once and later launches load it.
    for each in graph.program:
        if (value := result_of(each)) is not None and value in cuts:
            if reloaded := transposed_in_place(graph, value, rank := 1 + (value in operands)):
                graph = reloaded
                continue
            shape = shapes[each.links["TILE"] if isinstance(each.operation, Transpose) else value]
            earlier, graph = materialise(graph, value, shape, least_rank=rank)
            launches += _cut(earlier)
            graph = evolve(graph, parameters=launches[-1].parameters, assumptions=launches[-1].assumptions)
    return [*launches, graph]


def _is_product(each: Statement) -> bool:
    return isinstance(each.operation, TensorContraction)


def _cuts(graph: KernelGraph, shapes: Shapes) -> Iterator[int]:
    program, users = graph.program, Counter[int]()

    def sources(*values: int) -> Program:
        """The loads and whole operations that these values are computed from, element by element."""
        found = backward_slice(program, values, _WHOLE)
        users.update(each.links["DEST"] for each in found if isinstance(each.operation, _WHOLE))
        return tuple(each for each in walk(found) if isinstance(each.operation, _WHOLE + LOADS))

    for each in program:
        if isinstance(each.operation, Transpose):
            yield each.links["DEST"]
            sources(each.links["TILE"])
        elif isinstance(each.operation, Reduce):
            yield from (it.links["DEST"] for it in sources(each.links["TILE"]) if isinstance(it.operation, _WHOLE))
        elif _is_product(each):
            yield from (each.links[role] for role, _ in ROLES if not _is_one_tensor(graph, sources(each.links[role])))
    last = sources(*(each.links["TILE"] for each in walk(program) if isinstance(each.operation, STORES)))
    shared = {value for value, count in users.items() if count > 1}
    yield from shared

    output = padded(output_view(graph).sizes, 2) if graph.control.tags_of(STORES) else ()

    def fits(each: Statement) -> bool:
        """A batch may repeat a product, but no tile repeats another's results."""
        rank = 2 if _is_product(each) else len(output)
        sizes = zip(padded(shapes[each.links["DEST"]], rank)[-rank:], output[-rank:], strict=False)
        return each.links["DEST"] not in shared and all(own is not ONE or size is ONE for own, size in sizes)

    whole = [each for each in last if isinstance(each.operation, TensorContraction | Reduce)]
    kept = [each for each in whole if _is_product(each) and fits(each)] or list(filter(fits, whole))[-1:]
    yield from (each.links["DEST"] for each in whole if each not in kept)


def _is_one_tensor(graph: KernelGraph, sources: Program) -> bool:
    if len(sources) != 1 or not isinstance(sources[0].operation, LOADS):
        return False
    view = view_of(graph, sources[0])
    return view.user.parameter is not None and all(axis.block == 1 for axis in view.axes)
