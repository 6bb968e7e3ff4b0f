"""What a loop carries from one iteration to the next, and what it could fetch early."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rrfunc.analysis.contiguity import parts_of
from rrfunc.analysis.dependences import Dependences
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import LDS, User
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import Binary, DataFlowTag, Expr
from rrfunc.ir.graph import KernelGraph, Program, Statement
from rrfunc.ir.traversal import leaves

TRANSFERS = (ops.LoadGlobal, ops.LoadLDSTile, ops.StoreLDSTile, ops.LoadTileDirect2LDS, ops.EngineLoad)
_MERGES = {kind: merge for merge, kind in ops.MERGES.items()}


def is_main_loop(each: Statement) -> bool:
    """Whether it is the innermost loop around a matrix product. The schedule says how those are to run."""

    def multiplies(block: Program) -> bool:
        return any(
            isinstance(inner.operation, ops.Accumulate)
            or (bool(inner.body) and not isinstance(inner.operation, ops.ForLoopOp) and multiplies(inner.body))
            or (bool(inner.orelse) and multiplies(inner.orelse))
            for inner in block
        )

    return isinstance(each.operation, ops.ForLoopOp) and multiplies(each.body)


class Carried(NamedTuple):
    """A value that each iteration takes from the last.

    With a `merge`, iterations only merge new values into it, so they may run in any order and in several parts.
    """

    tag: int
    merge: ops.Merge | None


class Loop(Dependences):
    """A loop's body, with what goes from one iteration to the next."""

    def __init__(self, graph: KernelGraph, loop: Statement) -> None:
        super().__init__(graph, loop.body)
        self.statement = loop
        self.writers: dict[int, list[int]] = {}
        for i, (_, writes) in enumerate(self.effects):
            for tag, _ in writes:
                self.writers.setdefault(tag, []).append(i)

    @cached_property
    def carried(self) -> list[Carried]:
        merges: dict[int, set[ops.Merge | None]] = {tag: set() for tag in self.writers if tag in self.exposed}
        for each, (reads, writes) in zip(self.block, self.effects, strict=True):
            for tag, _ in reads + writes:
                if tag in merges:
                    merges[tag].add(_merge_into(each, tag))
        return [Carried(tag, found.pop() if len(found) == 1 else None) for tag, found in merges.items()]

    @cached_property
    def used_later(self) -> set[int]:
        """What it writes and something outside it reads."""

        def outside(block: Program) -> Iterator[int]:
            for each in block:
                if each.tag != self.statement.tag:
                    yield from (tag for tag, _ in effects(each).reads)
                    yield from outside(each.body + each.orelse) if each.body or each.orelse else ()

        return self.writers.keys() & outside(self._graph.program)

    @cached_property
    def is_reduction(self) -> bool:
        """Whether all that it leaves behind is merged values, so that the order of its iterations is free."""
        stops = any(isinstance(each.operation, ops.Break) for each in self.block)
        stores = any(isinstance(self._nodes[tag], User) for tag in self.writers)
        merged = {each.tag for each in self.carried if each.merge}
        leaves_lds = any(self._is_lds_carried(tag) for tag in self.writers if isinstance(self._nodes[tag], LDS))
        return not (stops or stores or leaves_lds) and len(merged) == len(self.carried) and self.used_later <= merged

    def _is_lds_carried(self, tag: int) -> bool:
        return any(read == tag for each in self.effects[: self.writers[tag][0] + 1] for read, _ in each.reads)

    @cached_property
    def staged(self) -> list[int]:
        """The tiles that it copies into LDS."""
        nodes = ((tag, self._nodes[tag]) for tag in self.writers)
        return [
            tag
            for tag, node in nodes
            if isinstance(node, LDS) and (node.layout or node.asynchronous) and not node.private
        ]

    @cached_property
    def fetches(self) -> set[int]:
        """The transfers that an earlier iteration could make, with the arithmetic that lies between them.

        They depend on nothing else in the loop, and nothing outside it sees what they write.
        """
        written = {self.memory(tag) for tag in self.writers if isinstance(self._nodes[tag], User)} - {None}
        blocked = self.used_later | (self.exposed & self.writers.keys())
        blocked |= {tag for tag in self.writers if isinstance(self._nodes[tag], LDS) and tag not in self.staged}
        blocked |= set(filter(self._is_lds_carried, self.staged))
        stops = {i for i, each in enumerate(self.block) if isinstance(each.operation, ops.Break)}
        between, found = on_the_way_to_lds(self), set[int]()
        for i, each in enumerate(self.block):
            if isinstance(each.operation, TRANSFERS) or i in between:
                tags = {tag for places in self.effects[i] for tag, _ in places}
                is_fresh = written.isdisjoint(map(self.memory, tags)) and blocked.isdisjoint(tags)
                # Loading past an exit is harmless, since every load is masked.
                if is_fresh and all(j in found or j in stops for j in self.after[i]):
                    found.add(i)
        return found


def _merge_into(each: Statement, tag: int) -> ops.Merge | None:
    operation = each.operation
    if each.links.get("DEST") != tag:
        return None
    if isinstance(operation, ops.Accumulate):
        return "add" if list(each.links.values()).count(tag) == 1 else None
    if not isinstance(operation, ops.Assign) or not isinstance(expr := operation.expression, Binary):
        return None
    own = DataFlowTag(tag, expr.dtype, operation.slot)
    others = [operand for operand in expr.operands if operand is not own]
    return _MERGES.get(type(expr)) if len(others) == 1 and tag not in _tiles_in(others[0]) else None


def _tiles_in(expr: Expr) -> set[int]:
    return {leaf.tag for leaf in leaves(expr) if isinstance(leaf, DataFlowTag)}


def on_the_way_to_lds(dependences: Dependences) -> set[int]:
    """The assignments whose results the block stores in LDS."""
    block = dependences.block
    pending = [
        j for i, each in enumerate(block) if type(each.operation) is ops.StoreLDSTile for j in dependences.inputs[i]
    ]
    found = set[int]()
    while pending:
        if (i := pending.pop()) not in found and isinstance(block[i].operation, ops.Assign):
            found.add(i)
            pending += dependences.inputs[i]
    return found


def scale_tiles(block: Program) -> set[int]:
    """The registers that hold block scales: those that an instruction takes as such, or that arithmetic spreads."""
    found, copies = set[int](), []
    for each in block:
        operation = each.operation
        if isinstance(operation, ops.MatrixMultiply):
            if operation.instruction.scales_per_lane:
                found.update(tag for role, tag in each.links.items() if role.endswith("SCALE"))
        elif isinstance(operation, ops.Exchange):
            copies.append((each.links["TILE"], each.links["DEST"]))
        elif isinstance(operation, ops.Assign) and isinstance(operation.expression, DataFlowTag):
            copies.append((operation.expression.tag, each.links["DEST"]))
        elif isinstance(operation, ops.Assign):
            found.update(it.tag for it in leaves(operation.expression) if isinstance(it, DataFlowTag) and not it.step)
    while sources := {source for source, dest in copies if dest in found} - found:
        found |= sources
    return found


def loads_of(block: Program) -> list[ops.LoadGlobal]:
    return [part for each in block for part in parts_of(each) if isinstance(part, ops.LoadGlobal)]
