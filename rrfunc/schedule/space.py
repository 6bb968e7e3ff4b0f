"""What the search needs to know of a kind of matrix unit: the schedules that it allows, and the work that each is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from rrfunc.analysis.products import Product, in_loops
from rrfunc.ir.graph import KernelGraph
from rrfunc.schedule.costs import Plan, Tile, Work
from rrfunc.schedule.workload import Workload
from rrfunc.targets import Instruction

MOST_INSTRUCTIONS = 16384
"""In one wave's main loop, all of which are written out."""


class Shape(NamedTuple):
    """It has an instruction for each loop."""

    instructions: list[Instruction]
    waves: tuple[int, int]
    tile: Tile


class Option(NamedTuple):
    """One way to run a shape. Its estimate is multiplied by `penalty`, for what the cost model does not see."""

    plan: Plan
    penalty: float = 1
    other_lds: int = 0
    """The bytes that are no stage's."""
    fields: tuple[tuple[str, Any], ...] = ()


class Space(ABC):
    """Each method raises `ScheduleError` for what cannot be had, given the fields that the graph's schedule fixes."""

    def __init__(self, graph: KernelGraph, found: list[Product]) -> None:
        self.target, self.given, self.products = graph.target, graph.schedule, found
        self.loops, self.workload = in_loops(found, self.given), Workload.of(graph, found[0])

    @abstractmethod
    def tiers(self) -> Iterator[tuple[Iterator[Shape], bool]]:
        """Groups of shapes, each with whether the search may stop there if it has found a short kernel."""

    @abstractmethod
    def work(self, shape: Shape) -> Work: ...

    @abstractmethod
    def options(self, shape: Shape, work: Work) -> Iterator[Option]: ...

    @abstractmethod
    def fields(self, shape: Shape, option: Option) -> dict[str, Any]:
        """All that the schedule says besides the tile, the waves and the stages."""
