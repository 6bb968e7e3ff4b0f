"""Which registers each loop and branch writes, and which it reads."""

from collections import Counter, defaultdict
from typing import NamedTuple

from rrfunc.ir.dimensions import Storage, ThreadTile
from rrfunc.ir.effects import Place, effects
from rrfunc.ir.graph import KernelGraph, Program, Statement
from rrfunc.ir.operations import MatrixMultiply


class Use(NamedTuple):
    written: dict[int, set[tuple[int, int]]]
    """For each tile, the (start, stop) of the slots of each write."""
    reads: Counter[int]


class Uses:
    """Found in one walk over the program."""

    def __init__(self, graph: KernelGraph) -> None:
        nodes = graph.coordinates.nodes
        self._is_tile = {tag: isinstance(node, ThreadTile) for tag, node in nodes.items() if isinstance(node, Storage)}
        self._within: dict[int | None, Use] = {}
        self.accumulators: set[int] = set()
        self.has_lanewise_sums = False
        self.results_read: dict[int | None, list[Place]] = {}
        """By the tag of each statement that reads an accumulator and is no multiply."""
        self.reads = self._visit(graph.program).reads

    def within(self, statement: Statement) -> Use:
        return self._within[statement.tag]

    def _visit(self, block: Program) -> Use:
        written: dict[int, set[tuple[int, int]]] = defaultdict(set)
        read: list[int] = []
        inner_reads: Counter[int] = Counter()
        for each in block:
            reads, writes = effects(each)
            read += [tag for tag, _ in reads]
            if isinstance(each.operation, MatrixMultiply):
                self.accumulators.add(each.links["DEST"])
                self.has_lanewise_sums |= not each.operation.instruction.intrinsic
            elif results := [place for place in reads if place[0] in self.accumulators]:
                self.results_read[each.tag] = results
            for tag, slots in writes:
                if tag in self._is_tile:
                    written[tag].add((slots[0], slots[-1] + 1) if slots and self._is_tile[tag] else (0, 1))
            if not writes:
                use = self._within[each.tag] = (
                    self._visit(each.body + each.orelse) if each.body or each.orelse else _NONE
                )
                inner_reads += use.reads
                for tag, ranges in use.written.items():
                    written[tag] |= ranges
        return Use(written, inner_reads + Counter(read))


_NONE = Use({}, Counter())
