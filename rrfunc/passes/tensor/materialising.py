"""Moves the work that makes a value into a launch of its own, which leaves the value in scratch."""

from collections.abc import Sequence

from attrs import evolve

from rrfunc.analysis.shapes import Shape, padded, result_of
from rrfunc.analysis.slices import backward_slice, without
from rrfunc.analysis.tensors import LOADS, STORES, view_of
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import MacroTile, Storage, SubDimension
from rrfunc.ir.edges import ConstructMacroTile, DestructMacroTile, Join, Split
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, ZERO, Convert, DataFlowTag, Expr, ceil_divide
from rrfunc.ir.graph import KernelGraph, Program, statement, walk
from rrfunc.ir.operations import Assign, LoadTiled, StoreTiled, Transpose
from rrfunc.ir.ranges import value_range
from rrfunc.ir.scratch import scratch, user_of
from rrfunc.ir.signature import SIZE_LIMIT, Assumption, Parameter
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.dtypes import f16

_LINE_BITS = 1024


def materialise(
    graph: KernelGraph, value: int, shape: Shape, fast: int | None = None, least_rank: int = 1
) -> tuple[KernelGraph, KernelGraph]:
    """The launch that stores the value, with lines along the axis `fast`, and the graph that loads it instead.

    A `Transpose` costs nothing: its source, of `shape`, is stored, and the load takes the axes in their new order.
    """
    program, dtype = graph.program, graph.coordinates.node(value, Storage).dtype
    place = max((i for i, each in enumerate(program) if result_of(each) == value), default=None)
    if place is None:
        raise GraphError(f"the value {value} needs a launch of its own, so no loop or branch can compute it")
    writer = program[place]
    moves = writer.operation if isinstance(writer.operation, Transpose) else None
    source = writer.links["TILE"] if moves else value
    shape = padded(shape, -min(moves.sources) if moves else 1)
    stored = f16 if dtype.bits < 8 else dtype  # Stores do not pack.
    axes, count = _dense_axes(shape, fast, _LINE_BITS // stored.bits)
    parameter = scratch("intermediate", stored, count, graph.parameters)
    message = f"an intermediate result may have at most {SIZE_LIMIT} elements along each axis"
    limits = [Assumption(size <= SIZE_LIMIT, message) for size in shape if value_range(size)[1] > SIZE_LIMIT]
    graph = evolve(graph, parameters=(*graph.parameters, parameter), assumptions=(*graph.assumptions, *limits))
    work = backward_slice(program[: place + 1], [source])

    storing = _launch(*_with_store(Editor(graph), work, parameter, axes, source))
    return storing, _loading(graph, place, work, parameter, axes, least_rank)


def transposed_in_place(graph: KernelGraph, value: int, least_rank: int) -> KernelGraph | None:
    """If the value is the `Transpose` of what is in scratch already, the graph that loads that in the new order."""
    place = next(i for i, each in enumerate(graph.program) if result_of(each) == value)
    moves, work = graph.program[place].operation, backward_slice(graph.program[: place + 1], [value])
    if not isinstance(moves, Transpose) or len(work) != 2 or not isinstance(work[0].operation, LOADS):
        return None
    view = view_of(graph, work[0])
    parameter = next(each for each in graph.parameters if each.name == view.user.parameter)
    return _loading(graph, place, work, parameter, view.axes, least_rank) if view.is_scratch else None


def _loading(
    graph: KernelGraph, place: int, work: Program, parameter: Parameter, axes: Sequence[SubDimension], least_rank: int
) -> KernelGraph:
    """With a load in place of the statement at `place`, and without what only that needed of `work`."""
    editor, program, writer = Editor(graph), graph.program, graph.program[place]
    places = {axis: axis for axis in range(-len(axes), 0)}
    if isinstance(moves := writer.operation, Transpose):
        places = dict(zip(moves.places, moves.sources, strict=True))
    order = [places.get(axis) for axis in range(min(*places, -least_rank), 0)]
    moved = [SubDimension(-1, ONE, ZERO) if axis is None else axes[axis] for axis in order]
    load = _load(editor, parameter, moved, result_of(writer) or 0)
    feeding = (each for each in work if each is not writer)
    return _launch(editor, without((*program[:place], *load, *program[place + 1 :]), [], feeding))


def _dense_axes(shape: Shape, fast: int | None, line: int) -> tuple[list[SubDimension], Expr]:
    """The axes, and how many elements they take. Each line is padded to a multiple of `line` elements."""
    fast = fast or max(range(-len(shape), 0), key=lambda axis: (shape[axis] is not ONE, axis))
    axes, stride = [SubDimension(axis, size, ZERO) for axis, size in enumerate(shape)], ONE + 0
    for axis in sorted(range(-len(shape), 0), key=lambda axis: (axis != fast, -axis)):
        if shape[axis] is not ONE or axis == fast:
            axes[axis] = evolve(axes[axis], stride=simplify(stride))
            size = ONE if shape[axis] is ZERO else shape[axis]  # A stride of 0 would mean a broadcast.
            stride *= ceil_divide(size, line) * line if axis == fast else size
    return axes, simplify(stride)


def _load(editor: Editor, parameter: Parameter, axes: Sequence[SubDimension], value: int) -> Program:
    dtype, user, tags = editor.node(value, Storage).dtype, editor.add(user_of(parameter)), tuple(map(editor.add, axes))
    editor.nodes[value] = MacroTile(dtype, len(axes))
    tile = value if dtype is parameter.dtype else editor.add(MacroTile(parameter.dtype, len(axes)))
    editor.add(Split((user,), tags))
    editor.add(ConstructMacroTile(tags, (tile,)))
    narrowing = statement(Assign(Convert(DataFlowTag(tile, parameter.dtype), dtype)), DEST=value)
    return statement(LoadTiled(), USER=user, TILE=tile), *[narrowing] * (tile != value)


def _with_store(
    editor: Editor, work: Program, parameter: Parameter, axes: Sequence[SubDimension], value: int
) -> tuple[Editor, Program]:
    if (dtype := editor.node(value, Storage).dtype) is not parameter.dtype:
        widening, value = (
            Assign(Convert(DataFlowTag(value, dtype), parameter.dtype)),
            editor.add(MacroTile(parameter.dtype)),
        )
        work += (statement(widening, DEST=value),)
    user, tags = editor.add(user_of(parameter)), tuple(map(editor.add, axes))
    editor.add(DestructMacroTile((value,), tags))
    editor.add(Join(tags, (user,)))
    return editor, (*work, statement(StoreTiled(), USER=user, TILE=value))


def _launch(editor: Editor, program: Program) -> KernelGraph:
    """With only the dimensions that its program uses."""
    graph, used = editor.finish(program), set[int]()
    for each in walk(graph.program):
        used.update(
            each.links.values(), view_of(graph, each).tags if isinstance(each.operation, LOADS + STORES) else ()
        )
    editor = Editor(graph)
    editor.remove(editor.nodes.keys() - used)
    return editor.finish()
