"""Which schedules compute alike. They differ only in the order of their sums."""

from rrfunc.analysis.products import instruction_for, products
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.numerics.dtypes import DataType


def arithmetic_of(graph: KernelGraph, schedule: Schedule) -> list[tuple[DataType, DataType, DataType]]:
    """The types of each product's instruction under a complete schedule.

    They decide what is rounded or flushed: sm_90a sums 8-bit floats in some 14 bits, and the same values in 24 once
    they are decoded to bf16.
    """
    instructions = [instruction_for(graph.target, product, schedule.instruction) for product in products(graph)]
    return [(each.a, each.b, each.accumulator) for each in instructions]
