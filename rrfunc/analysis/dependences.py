"""Which statements of a block must stay after which. Every pass that moves a statement asks this."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from rrfunc.analysis.contiguity import parts_of
from rrfunc.ir.dimensions import LDS, ThreadTile, User
from rrfunc.ir.effects import Effects, Place, UnstatedEffects, effects
from rrfunc.ir.expressions import Coordinate, Expr, Literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, walk
from rrfunc.ir.operations import Break, Synchronise
from rrfunc.ir.simplify import Substitution
from rrfunc.ir.traversal import leaves

_RESULTS = "results"
"""Stands for all outputs, and for the inputs that may be the same arrays."""


def total_effects(statement: Statement) -> Effects:
    """Of the statement with all that it contains."""
    own = effects(statement)
    if not statement.body and not statement.orelse and type(own) is not UnstatedEffects:
        return own
    found = [effects(each) for each in walk([statement])]
    reads = (place for each in found for place in each.reads + each.writes * (type(each) is UnstatedEffects))
    return Effects(tuple(dict.fromkeys(reads)), tuple(dict.fromkeys(place for each in found for place in each.writes)))


class Dependences:
    """Statements are known by their place in the block.

    `inputs` has, for each, those that wrote the registers that it reads, and `after` all that it must follow.
    `exposed` has the registers of which something is read before the block has written it.
    """

    def __init__(self, graph: KernelGraph, block: Program) -> None:
        self._graph, self._nodes, self.block = graph, graph.coordinates.entries[0], block
        self.effects = [total_effects(each) for each in block]
        self.inputs: list[list[int]] = []
        self.exposed: set[int] = set()
        self._overwritten: list[list[int]] = []
        self._follow_registers()

    def _slots(self, place: Place) -> Iterable[int] | None:
        """None if it is memory."""
        node = self._nodes[place[0]]
        if isinstance(node, ThreadTile):
            return range(node.slots) if place[1] is None else place[1]
        return None if isinstance(node, User | LDS) else (0,)

    def _follow_registers(self) -> None:
        writers: dict[int, dict[int, int]] = defaultdict(dict)
        # For each tile and each way of reading it since its last write: whose values that gives, and who has read so.
        known: dict[int, dict[Place, tuple[list[int], list[int]]]] = defaultdict(dict)
        readers: dict[int, dict[int, list[list[int]]]] = defaultdict(lambda: defaultdict(list))
        for i, (reads, writes) in enumerate(self.effects):
            inputs, overwritten = list[int](), list[int]()
            for place in reads:
                if (found := known[tag := place[0]].get(place)) is None:
                    if (slots := self._slots(place)) is None:
                        continue
                    sources = dict.fromkeys(map(writers[tag].get, slots))
                    found = known[tag][place] = [each for each in sources if each is not None], []
                    if None in sources:
                        self.exposed.add(tag)
                    if place not in writes:
                        for slot in slots:
                            readers[tag][slot].append(found[1])
                inputs += found[0]
                found[1].append(i)
            for place in writes:
                if (slots := self._slots(place)) is not None:
                    written, read = writers[tag := place[0]], readers[tag]
                    overwritten += {written[slot] for slot in slots if slot in written}
                    overwritten += {j for slot in slots for each in read.pop(slot, ()) for j in each} if read else ()
                    written.update(dict.fromkeys(slots, i))
                    known[tag].clear()
            self.inputs.append(inputs)
            self._overwritten.append(overwritten)

    @cached_property
    def after(self) -> list[list[int]]:
        found, stop = [], None
        for i, in_memory in enumerate(self._in_memory()):
            if isinstance(self.block[i].operation, Break):
                found.append(list(range(i)))
                stop = i
            else:
                earlier = {*self.inputs[i], *self._overwritten[i], *in_memory, *([] if stop is None else [stop])}
                found.append(sorted(earlier - {i}))
        return found

    def memory(self, tag: int) -> Hashable:
        """What tells one memory from another. None is that of registers, and of what nothing ever writes."""
        node = self._nodes[tag]
        return tag if isinstance(node, LDS) else self._memories.get(node.parameter) if isinstance(node, User) else None

    @cached_property
    def _memories(self) -> dict[str | None, str]:
        return {
            each.name: _RESULTS if each.role == "output" or each.elementwise else each.name
            for each in self._graph.parameters
            if each.role != "input" or each.elementwise
        }

    def _in_memory(self) -> Iterator[list[int]]:
        """Until `add_barriers` has run, a workgroup is in lockstep, and so LDS needs no synchronising."""
        shared: list[Hashable] = [*dict.fromkeys(self._memories.values()), Synchronise]
        shared += self._graph.coordinates.tags_of(LDS) * ("add_barriers" in self._graph.facts)
        uses: dict[Hashable, dict[tuple[Expr | None, bool], list[int]]] = defaultdict(lambda: defaultdict(list))
        for i, each in enumerate(self.block):
            touched = [
                (memory, bool(is_write))
                for is_write, places in enumerate(self.effects[i])
                for tag, _ in places
                if (memory := self.memory(tag)) is not None
            ]
            buffer = _buffer_of(each) if touched else None
            if any(isinstance(inner.operation, Synchronise) for inner in (walk([each]) if each.body else [each])):
                touched, buffer = touched + [(memory, True) for memory in shared], None
            yield [
                j
                for memory, is_write in touched
                for (other, wrote), places in uses[memory].items()
                if (is_write or wrote) and not self._are_apart(memory, buffer, other)
                for j in places
            ]
            for memory, is_write in touched:
                uses[memory][buffer, is_write].append(i)

    def _are_apart(self, memory: Hashable, buffer: Expr | None, other: Expr | None) -> bool:
        if not isinstance(memory, int) or buffer is None or other is None:
            return False
        return _always_differ(buffer, other, self._graph.coordinates.node(memory, LDS).buffers)


def in_order_up_to(place: int, after: Sequence[Sequence[int]], placed: set[int]) -> list[int]:
    """A statement, behind all that it must follow, leaving out those that are `placed`. They are added to that."""
    found, pending = [], [(place, False)]
    while pending:
        each, is_ready = pending.pop()
        if is_ready:
            found.append(each)
        elif each not in placed:
            placed.add(each)
            pending += [(each, True), *((earlier, False) for earlier in reversed(after[each]) if earlier not in placed)]
    return found


def _buffer_of(each: Statement) -> Expr | None:
    parts = parts_of(each)
    return getattr(parts[-1] if parts else each.operation, "buffer", None)


@lru_cache(256)
def _always_differ(buffer: Expr, other: Expr, buffers: int) -> bool:
    """As (i + 1) % 3 and (i + 2) % 3 do. Each remainder of the counter is tried."""
    counters = [leaf for leaf in leaves(buffer - other) if isinstance(leaf, Coordinate)]
    for remainder in range(buffers):
        at = Substitution({counter: counter * buffers + remainder for counter in counters[:1]})
        pair = at(buffer), at(other)
        if pair[0] is pair[1] or not all(isinstance(each, Literal) for each in pair):
            return False
    return True
