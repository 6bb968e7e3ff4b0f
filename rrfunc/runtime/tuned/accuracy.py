"""Which schedules compute alike. They differ only in the order of their sums."""

from attrs import evolve

from rrfunc.analysis.products import instruction_for, products
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.numerics.dtypes import DataType
from rrfunc.passes.tensor.complete_schedule import candidates


def arithmetic_of(graph: KernelGraph, schedule: Schedule) -> list[tuple[DataType, DataType, DataType]]:
    """The types of each product's instruction under this schedule, in every launch.

    They decide what is rounded or flushed: sm_90a sums 8-bit floats in some 14 bits, and the same values in 24 once
    they are decoded to bf16.
    """
    instructions = [
        instruction_for(graph.target, product, schedule.instruction or _chosen(launch, schedule))
        for launch in graph.launches
        for product in products(launch)
    ]
    return [(each.a, each.b, each.accumulator) for each in instructions]


def _chosen(launch: KernelGraph, schedule: Schedule) -> tuple[int, int, int] | None:
    return next(candidates(evolve(launch, schedule=schedule))).instruction
