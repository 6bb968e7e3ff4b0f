"""Puts waits and barriers between the LDS accesses that conflict.

copy(x, lds); a = read(lds)   ->   copy(x, lds); wait; barrier; a = read(lds)
"""

from typing import NamedTuple

from attrs import evolve, frozen

from rrfunc.analysis.contiguity import parts_of
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.expressions import Literal
from rrfunc.ir.graph import KernelGraph, Program, Statement
from rrfunc.ir.operations import (
    Barrier,
    Break,
    ConditionalOp,
    DoWhileOp,
    ForLoopOp,
    LDSAccess,
    LoadLDSTile,
    LoadTileDirect2LDS,
    MatrixMultiply,
    Wait,
)
from rrfunc.passes.declaration import Property, declare_pass

_MOST_COUNTED = 63


class _Region(NamedTuple):
    tag: int
    buffer: int | None
    start: int
    end: int
    private: bool

    def meets(self, other: "_Region") -> bool:
        return self.start < other.end and other.start < self.end and not (self.private and self.tag == other.tag)


@frozen
class _Pending:
    """What no barrier has ordered yet."""

    reads: frozenset[_Region] = frozenset()
    stores: frozenset[_Region] = frozenset()
    """Not yet waited for."""
    copies: frozenset[tuple[_Region, int]] = frozenset()
    """Direct loads not yet waited for, each with how many were issued after it."""
    done: frozenset[_Region] = frozenset()
    """Writes that have been waited for."""

    def __or__(self, other: "_Pending") -> "_Pending":
        latest = dict(sorted(self.copies | other.copies, key=lambda copy: -copy[1]))
        return _Pending(
            self.reads | other.reads, self.stores | other.stores, frozenset(latest.items()), self.done | other.done
        )

    def after_wait(self, wait: Wait) -> "_Pending":
        copies = {copy for copy in self.copies if wait.copies is not None and copy[1] >= wait.copies}
        stores = self.stores if wait.lds else frozenset()
        done = self.done | stores | {region for region, _ in copies}
        return _Pending(self.reads, self.stores - stores, self.copies - copies, done)

    def after_barrier(self) -> "_Pending":
        return _Pending(stores=self.stores, copies=self.copies)

    def after_access(self, region: _Region, kind: type) -> "_Pending":
        if kind is LoadLDSTile:
            return self if region in self.reads else evolve(self, reads=self.reads | {region})
        if kind is not LoadTileDirect2LDS:
            return evolve(self, stores=self.stores | {region})
        older = {(other, min(later + 1, _MOST_COUNTED)) for other, later in self.copies if other != region}
        return evolve(self, copies=frozenset(older | {(region, 0)}))

    def wait_before(self, region: _Region, kind: type) -> Wait | None:
        """What to wait for before a barrier, or None if the access needs no barrier."""

        def conflicts(other: _Region, same_kind: bool) -> bool:
            # Writes of one kind to one tile come from one copy, whose lanes keep to their own places.
            return region.meets(other) and not (same_kind and other.tag == region.tag)

        is_read, is_copy = kind is LoadLDSTile, kind is LoadTileDirect2LDS
        stored = any(conflicts(other, not is_read and not is_copy) for other in self.stores)
        copied = any(conflicts(other, is_copy) for other, _ in self.copies)
        overwrites = not is_read and any(region.meets(other) for other in self.reads)
        if not (stored or copied or overwrites or any(conflicts(other, not is_read) for other in self.done)):
            return None
        if not is_read:
            counts = [later for other, later in self.copies if conflicts(other, is_copy)]
            return Wait(stored or overwrites, min(counts, default=None))
        # The other operands of the same iteration are about to be read too, and one barrier can serve them all.
        counts = [later for other, later in self.copies if other.buffer == region.buffer or region.meets(other)]
        stored |= any(other.buffer == region.buffer for other in self.stores)
        return Wait(stored, min(counts, default=None))


@declare_pass(
    needs=("allocate_lds",), idempotent=True, leaves=Property("a barrier between any conflicting accesses to LDS")
)
def add_barriers(graph: KernelGraph) -> KernelGraph:
    """Each goes as late as it can, and waits for no more of the direct loads than it must."""
    if not graph.coordinates.tags_of(LDS):
        return graph
    return graph.with_program(_Synchroniser(graph).block(graph.program, _Pending(), True)[0])


class _Synchroniser:
    def __init__(self, graph: KernelGraph) -> None:
        self._graph = graph

    def _region(self, tag: int, access: LDSAccess) -> _Region:
        lds = self._graph.coordinates.node(tag, LDS)
        start = lds.offset or 0
        if not isinstance(access.buffer, Literal):
            return _Region(tag, None, start, start + lds.size * lds.buffers, lds.private)
        buffer = access.buffer.bits
        return _Region(tag, buffer, start + buffer * lds.size, start + (buffer + 1) * lds.size, lds.private)

    def block(self, block: Program, pending: _Pending, together: bool) -> tuple[Program, _Pending, _Pending]:
        """The block made safe, what is pending at its end, and what is pending where it breaks."""
        result: list[Statement] = []
        at_breaks = _Pending()
        for each in block:
            operation = each.operation
            if each.body or each.orelse:
                each, pending = self._nested(each, pending, together)
            elif isinstance(operation, Wait):
                pending = pending.after_wait(operation)
            elif isinstance(operation, Barrier) and operation.waves is None:
                pending = pending.after_barrier()
            elif isinstance(operation, Break):
                at_breaks |= pending
            elif (parts := parts_of(each)) and isinstance(access := parts[-1], LDSAccess):
                region = self._region(each.links["LDS"], access)
                if (wait := pending.wait_before(region, type(operation))) is not None:
                    if not together:
                        raise GraphError(
                            f"operation {each.tag} needs a barrier, inside a branch that lanes disagree on"
                        )
                    _insert_barrier(result, wait)
                    pending = pending.after_wait(wait).after_barrier()
                pending = pending.after_access(region, type(operation))
            result.append(each)
        return tuple(result), pending, at_breaks

    def _nested(self, each: Statement, pending: _Pending, together: bool) -> tuple[Statement, _Pending]:
        if isinstance(each.operation, ConditionalOp):
            together &= each.operation.uniform
            (body, taken, _), (orelse, skipped, _) = (
                self.block(b, pending, together) for b in (each.body, each.orelse)
            )
            return each._replace(body=body, orelse=orelse), taken | skipped
        while True:
            body, after, at_breaks = self.block(each.body, pending, together)
            if not isinstance(each.operation, ForLoopOp | DoWhileOp):
                return each._replace(body=body), after
            if pending | after == pending:
                return each._replace(body=body), pending | at_breaks
            pending |= after


def _insert_barrier(block: list[Statement], wait: Wait) -> None:
    """At the end of the block, or if multiplies end it, each under one of those, where its cycles are hidden."""
    place = len(block)
    for operation in [Barrier()] + [wait] * (wait != Wait()):
        place -= place > 0 and isinstance(block[place - 1].operation, MatrixMultiply)
        block.insert(place, Statement(operation))
