"""Gives each lane its share of the element-wise work, whichever way the elements are dealt out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from math import gcd
from typing import TypeAlias

from rrfunc.analysis.tensors import LOADS, STORES, View, view_of
from rrfunc.errors import GraphError
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import VGPR, Linear, MacroTile, Storage, SubDimension, ThreadTile, User
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, TRUE, DataFlowTag, Expr
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, transform, walk
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.operations import Assign, LoadGlobal, LoadVGPR, StoreGlobal
from rrfunc.ir.traversal import Rule, rewriter
from rrfunc.passes.tile.stored_layouts import stored_axes

_EARLY_LOADS = 8
Position: TypeAlias = Callable[[Chain, int], Sequence[Sequence[int]]]
"""From a chain and its element number to the digits of the index along each axis of the output."""


def split_off_scalars(graph: KernelGraph) -> tuple[Program, Program]:
    """The statements that give a scalar its one value, which can go first, and the rest."""
    writes = Counter(tag for each in walk(graph.program) for tag, _ in effects(each).writes)
    scalars, rest, settled = [], [], set[int]()
    for each in graph.program:
        read, written = ([tag for tag, _ in places] for places in effects(each))
        is_scalar = bool(written) and isinstance(graph.coordinates.nodes[written[0]], VGPR) and writes[written[0]] == 1
        if is_scalar and (isinstance(each.operation, LoadVGPR) or settled.issuperset(read)):
            settled.add(written[0])
            scalars.append(each)
        else:
            rest.append(each)
    return tuple(scalars), tuple(rest)


def is_straight(graph: KernelGraph, program: Program) -> bool:
    """Whether it only loads, stores and computes elements, so that it can be done for some and then for others."""
    return all(
        isinstance(each.operation, LOADS + STORES)
        or (isinstance(each.operation, Assign) and not isinstance(graph.coordinates.nodes[each.links["DEST"]], VGPR))
        for each in program
    )


def split_off_loads(program: Program) -> tuple[Program, Program]:
    """The first few loads of a straight program, to be issued together and waited for once, and the rest."""
    places = set([i for i, each in enumerate(program) if isinstance(each.operation, LOADS)][:_EARLY_LOADS])
    return tuple(program[i] for i in sorted(places)), tuple(each for i, each in enumerate(program) if i not in places)


def drop_tensor_level(editor: Editor) -> None:
    """Remove what described whole tensors in the graph that the editor began with."""
    graph = editor.graph
    scalars = {each.links["USER"] for each in walk(graph.program) if isinstance(each.operation, LoadVGPR)}
    editor.remove(set(graph.coordinates.tags_of((User, SubDimension, Linear, MacroTile))) - scalars)


def reading_tiles(place: Callable[[int], tuple[int, int, int] | None]) -> Rule:
    """Rewrites expressions to read registers; `place` gives a tensor's (tile, slot, step), or None for a scalar."""

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, DataFlowTag) and (found := place(expr.tag)) is not None:
            return DataFlowTag(found[0], expr.dtype, *found[1:])
        return expr

    return rewriter(rule)


class LaneLowering:
    """Turns operations on whole tensors into operations on `slots` elements in each lane."""

    def __init__(self, editor: Editor, slots: int, position: Position, buffered: bool = True) -> None:
        self._editor = editor
        self._slots = slots
        self._position = position
        self._buffered = buffered
        self._accesses: dict[int | None, Statement] = {}
        self.tiles: dict[int, int] = {}
        self.masks: dict[int, Expr] = {}
        """For a tensor's value, the condition for loading it at all."""

    def lower(self, program: Iterable[Statement], slots: range) -> Program:
        """The work of `program` for these slots alone."""
        in_registers = reading_tiles(lambda tag: None if self._is_scalar(tag) else (self._tile(tag), slots.start, 1))

        def lowered(each: Statement) -> list[Statement]:
            operation = each.operation
            if isinstance(operation, LOADS + STORES):
                return [self._access(each).with_fields(slots=tuple(slots), first=slots.start)]
            if isinstance(operation, Assign) and not self._is_scalar(each.links["DEST"]):
                assign = Assign(in_registers(operation.expression), slots.start, len(slots))
                return [statement(assign, DEST=self._tile(each.links["DEST"]))]
            if not isinstance(operation, LoadVGPR) and not all(self._is_scalar(t) for t, _ in effects(each).reads):
                raise GraphError(f"{type(operation).__name__} {each.tag} reads a tensor, where it needs a scalar")
            return [each]

        return transform(tuple(program), lowered)

    def lower_in_turns(self, program: Program, slots: range, at_once: int) -> Program:
        """As `lower` for a straight program, but only its stores cover more than `at_once` slots."""
        if at_once >= len(slots):
            return self.lower(program, slots)
        last_writes = {tag: place for place, each in enumerate(program) for tag, _ in effects(each).writes}
        can_wait = [
            isinstance(each.operation, STORES) and last_writes.get(each.links["TILE"], 0) <= place
            for place, each in enumerate(program)
        ]
        early = [each for each, waits in zip(program, can_wait, strict=True) if not waits]
        size = gcd(len(slots), 1 << max(at_once.bit_length() - 1, 0))
        turns = [self.lower(early, slots[first : first + size]) for first in range(0, len(slots), size)]
        return (*(each for turn in turns for each in turn), *self.lower(compress(program, can_wait), slots))

    def _is_scalar(self, tag: int) -> bool:
        return isinstance(self._editor.graph.coordinates.nodes[tag], VGPR)

    def _tile(self, tag: int) -> int:
        if tag not in self.tiles:
            dtype = self._editor.graph.coordinates.node(tag, Storage).dtype
            self.tiles[tag] = self._editor.add(ThreadTile(dtype, self._slots))
        return self.tiles[tag]

    def _access(self, old: Statement) -> Statement:
        if old.tag not in self._accesses:
            view, is_load = view_of(self._editor.graph, old), isinstance(old.operation, LOADS)
            chain = Chain(self._editor, REVERSE if is_load else FORWARD)
            user, element = self._editor.add(view.user), chain.element(self._slots)
            chain.address(user, self._axes(chain, view, self._position(chain, element), is_load))
            mask = self.masks.get(old.links["TILE"], TRUE) if is_load else TRUE
            buffered = self._buffered and not view.user.large
            access = (LoadGlobal if is_load else StoreGlobal)((), mask=mask, buffered=buffered)
            self._accesses[old.tag] = statement(access, USER=user, TILE=self._tile(old.links["TILE"]), ELEMENT=element)
        return self._accesses[old.tag]

    def _axes(
        self, chain: Chain, view: View, position: Sequence[Sequence[int]], is_load: bool
    ) -> list[tuple[SubDimension, Sequence[int]]]:
        if len(view.axes) > len(position):
            raise GraphError(f"tensor {view.user.parameter} has more axes than the output")
        own = view.axes or (SubDimension(0, ONE, ONE),)
        axes = [
            chain.blocked(axis, [chain.zero(digits[0])] if is_load and axis.size is ONE else digits)
            for axis, digits in zip(own, position[-len(own) :], strict=True)
        ]
        if view.user.layout is not None:
            parameter = next(each for each in self._editor.graph.parameters if each.name == view.user.parameter)
            k = next(i for i, (axis, _) in enumerate(axes) if axis.dim == parameter.k_axis)
            row = 2 * len(axes) - 3 - k
            logical = [(axes[i][0], chain.number(*axes[i][1])) for i in (row, k)]
            axes[-2:] = [(axis, [tag]) for axis, tag in stored_axes(chain, view.user.layout, *logical)]
        return axes
