"""Invariants of what operations read and write."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TypeAlias

from rrfunc.ir import dimensions as d
from rrfunc.ir import operations as ops
from rrfunc.ir.edges import Sequence
from rrfunc.ir.effects import Place, UnstatedEffects, effects
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.forms.infix import Notation
from rrfunc.ir.graph import KernelGraph, Program, Statement, walk
from rrfunc.ir.verify.invariants import CONTROL, Faults, invariant

Cells: TypeAlias = set[tuple[int, int]]
"""(tag, slot), where all that is not a `ThreadTile` has the one slot 0."""


def _tile_sizes(graph: KernelGraph) -> dict[int, int]:
    return {tag: node.slots for tag, node in graph.coordinates.nodes.items() if isinstance(node, d.ThreadTile)}


def _cells(places: Iterable[Place], sizes: dict[int, int]) -> Cells:
    return {
        (tag, slot)
        for tag, slots in places
        for slot in ((0,) if tag not in sizes else range(sizes[tag]) if slots is None else slots)
    }


def _is_copy(each: Statement) -> bool:
    return isinstance(each.operation, ops.Assign) and isinstance(each.operation.expression, DataFlowTag)


@invariant()
def slots_exist(graph: KernelGraph) -> Faults:
    sizes = _tile_sizes(graph)
    for each in walk(graph.program):
        reads, writes = effects(each)
        for tag, slots in reads + writes:
            if tag in sizes and slots and not 0 <= min(slots) <= max(slots) < sizes[tag]:
                yield CONTROL, each.tag or 0, f"it uses slots {min(slots)} to {max(slots)} of a tile of {sizes[tag]}"


@invariant()
def reads_follow_writes(graph: KernelGraph) -> Faults:
    """A register copy is exempt, since one may pass along what a pipelined loop has not yet filled."""
    sizes, notation = _tile_sizes(graph), Notation(graph.coordinates.nodes)
    written = {(tag, 0) for tag in graph.coordinates.tags_of(d.User)}

    def check(each: Statement) -> Faults:
        reads, writes = effects(each)
        missing = _cells(reads, sizes) - written
        if missing and not (graph.workgroup_size and _is_copy(each)):
            tag = min(missing)[0]
            name = notation.slots(tag, sorted(slot for owner, slot in missing if owner == tag))
            yield CONTROL, each.tag or 0, f"it reads {name} before anything writes it"
        written.update(_cells(writes, sizes))

    def visit(program: Program) -> Faults:
        for each in program:
            tests_last = isinstance(each.operation, ops.DoWhileOp)
            yield from () if tests_last else check(each)
            yield from visit(each.body + each.orelse)
            yield from check(each) if tests_last else ()

    yield from visit(graph.program)


@invariant()
def conflicts_are_ordered(graph: KernelGraph) -> Faults:
    """`Sequence` edges, not the accident of tags, order two operations if one writes what the other uses."""
    sizes, name = _tile_sizes(graph), Notation(graph.coordinates.nodes).name
    before: dict[int | None, list[int]] = defaultdict(list)
    for edge in graph.control.edges.values():
        if isinstance(edge, Sequence):
            for end in edge.destinations:
                before[end] += edge.sources
    blocks = [graph.program, *(block for each in walk(graph.program) for block in (each.body, each.orelse) if block)]
    for block in blocks:
        if all(first.tag in before[second.tag] for first, second in pairwise(block)):
            continue
        # Sets of the block's statements, as the bits of an integer.
        ancestors: dict[int | None, int] = {}
        readers: dict[tuple[int, int], int] = defaultdict(int)
        writers: dict[tuple[int, int], int] = defaultdict(int)
        for position, each in enumerate(block):
            ordered = 1 << position
            for tag in before[each.tag]:
                ordered |= ancestors.get(tag, 0)
            ancestors[each.tag] = ordered
            inner = [effects(statement) for statement in walk([each])]
            reads = _cells((place for effect in inner for place in effect.reads), sizes)
            writes = _cells((place for effect in inner for place in effect.writes), sizes)
            for cell in sorted(reads | writes):
                if rivals := (writers[cell] | (readers[cell] if cell in writes else 0)) & ~ordered:
                    other = block[rivals.bit_length() - 1].tag
                    yield CONTROL, each.tag or 0, f"no Sequence orders it with {other}, and both use {name(cell[0])}"
                (writers if cell in writes else readers)[cell] |= 1 << position


@invariant()
def outputs_are_stored(graph: KernelGraph) -> Faults:
    """Every output is written by the end of the last launch, and no input is."""
    roles = {parameter.name: parameter.role for parameter in graph.parameters}
    for tag, name in _stores(graph):
        if name is None or roles[name] == "input":
            yield CONTROL, tag, f"it writes to the input {name!r}"
    if not graph.later:
        stored = {name for each in graph.launches for _, name in _stores(each)}
        for name, role in roles.items():
            if role == "output" and name not in stored:
                yield CONTROL, graph.root, f"nothing stores the output {name!r}"


def _stores(graph: KernelGraph) -> Iterator[tuple[int, str | None]]:
    """The tag of each operation that writes to a parameter, and that one's name."""
    users = {tag: node.parameter for tag, node in graph.coordinates.nodes.items() if isinstance(node, d.User)}
    writable = {each.name for each in graph.parameters if each.role != "input"}
    for each in walk(graph.program):
        if each.links.get("USER") in users:
            written = [users[tag] for tag, _ in effects(each).writes if tag in users]
            is_guess = isinstance(effects(each), UnstatedEffects)
            yield from ((each.tag or 0, name) for name in written if name in writable or not is_guess)
