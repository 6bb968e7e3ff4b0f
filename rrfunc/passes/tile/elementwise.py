"""Turns element-wise work on whole tensors into the same work on one tile, whatever its layout."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from attrs import evolve

from rrfunc.analysis.tensors import LOADS, STORES, TensorView, view_of
from rrfunc.errors import GraphError
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import VGPR, Storage, SubDimension, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, TRUE, Expr, ceil_divide
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, transform, walk
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.layouts import TileLayout
from rrfunc.ir.operations import Assign, Bindings, LoadVGPR
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.simplify import simplify
from rrfunc.ir.tiles import LoadTile, Path, StoreTile
from rrfunc.passes.tile.stored_layouts import stored_axes

Position: TypeAlias = Callable[[Chain, Sequence[int]], Sequence[Sequence[int]]]
"""From a chain and the index along each axis of a tile, to the digits of that along each axis of the tensors."""


def split_off_scalars(graph: KernelGraph) -> tuple[Program, Program]:
    """The statements that give a scalar its one value, which can go first, and the rest."""
    writes = Counter(tag for each in walk(graph.program) for tag, _ in effects(each).writes)
    scalars, rest, settled, nodes = [], [], set[int](), graph.coordinates.entries[0]
    for each in graph.program:
        read, written = ([tag for tag, _ in places] for places in effects(each))
        is_scalar = bool(written) and isinstance(nodes[written[0]], VGPR) and writes[written[0]] == 1
        if is_scalar and (isinstance(each.operation, LoadVGPR) or settled.issuperset(read)):
            settled.add(written[0])
            scalars.append(each)
        else:
            rest.append(each)
    return tuple(scalars), tuple(rest)


def is_straight(graph: KernelGraph, program: Program) -> bool:
    """Whether it only loads, stores and computes elements, so that it can be done for some and then for others."""
    nodes = graph.coordinates.entries[0]
    return all(
        isinstance(each.operation, LOADS + STORES)
        or (isinstance(each.operation, Assign) and not isinstance(nodes[each.links["DEST"]], VGPR))
        for each in program
    )


def add_tile(editor: Editor, like: int, layout: TileLayout) -> int:
    """A new tile, of the type of the value `like`."""
    return editor.add(ThreadTile(editor.node(like, Storage).dtype, layout.slots, layout))


class TileWork:
    """`tiles` has the tile of each tensor's value, and `masks` the condition for loading one at all."""

    def __init__(self, editor: Editor, layout: TileLayout, position: Position, path: Path, at: Bindings = ()) -> None:
        self._editor, self._layout, self._position, self._path, self._at = editor, layout, position, path, at
        self.tiles: dict[int, int] = {}
        self.masks: Mapping[int, Expr] = {}
        self.scratch_vector = 1
        """Stores to scratch may run on into its lines' padding, up to a multiple of this."""

    def lower(self, program: Iterable[Statement]) -> Program:
        program, nodes, slots = tuple(program), self._editor.nodes, self._layout.slots
        for each in walk(program):
            for tag, _ in (place for places in effects(each) for place in places):
                if tag not in self.tiles and isinstance(nodes[tag], Storage) and not isinstance(nodes[tag], VGPR):
                    self.tiles[tag] = add_tile(self._editor, tag, self._layout)
        renamed = Reindexer(self.tiles)

        def lowered(each: Statement) -> list[Statement]:
            operation = each.operation
            if isinstance(operation, LOADS + STORES):
                return [self._access(each)]
            if isinstance(operation, Assign) and (dest := self.tiles.get(each.links["DEST"])):
                return [statement(Assign(renamed.expression(operation.expression), 0, slots), DEST=dest)]
            if any(tag in self.tiles for tag, _ in effects(each).reads):
                raise GraphError(f"{type(operation).__name__} {each.tag} reads a tensor, where it needs a scalar")
            return [each]

        return transform(program, lowered)

    def _access(self, old: Statement) -> Statement:
        editor, value = self._editor, old.links["TILE"]
        view, is_load = view_of(editor.graph, old), isinstance(old.operation, LOADS)
        chain, user = Chain(editor, REVERSE if is_load else FORWARD), editor.add(view.user)
        box = chain.box(self._layout.shape)
        chain.address(user, self._axes(chain, view, self._position(chain, [axis.tag for axis in box]), is_load))
        path = evolve(self._path, buffered=self._path.buffered and not view.user.large)
        if is_load:
            load = LoadTile(box, Path(path.buffered), self._at, self.masks.get(value, TRUE))
            return statement(load, USER=user, TILE=self.tiles[value])
        return statement(StoreTile(box, path), USER=user, TILE=self.tiles[value])

    def _axes(
        self, chain: Chain, view: TensorView, position: Sequence[Sequence[int]], is_load: bool
    ) -> list[tuple[SubDimension, Sequence[int]]]:
        if any(size is not ONE for size in view.sizes[: -len(position)]):
            raise GraphError(f"tensor {view.user.parameter} has more axes than the output")
        own = list(view.axes[-len(position) :] or (SubDimension(0, ONE, ONE),))
        if view.is_scratch and not is_load and view.fast_axis is not None:
            axis, vector = own[view.fast_axis], self.scratch_vector
            own[view.fast_axis] = evolve(axis, size=simplify(ceil_divide(axis.size, vector) * vector))
        axes = [
            chain.blocked(axis, [chain.zero(digits[0])] if is_load and axis.size is ONE else digits)
            for axis, digits in zip(own, position[-len(own) :], strict=True)
        ]
        if view.user.layout is not None:
            # The two axes that the layout rearranges are the tensor's last, wherever a view has put them.
            parameter = next(each for each in self._editor.graph.parameters if each.name == view.user.parameter)
            row, k = sorted(sorted(axes, key=lambda each: each[0].dim)[-2:], key=lambda e: e[0].dim == parameter.k_axis)
            stored = stored_axes(chain, view.user.layout, *((axis, chain.number(*index)) for axis, index in (row, k)))
            axes = [*(each for each in axes if each is not row and each is not k), *((a, [tag]) for a, tag in stored)]
        return axes
