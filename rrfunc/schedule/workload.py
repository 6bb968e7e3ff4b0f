"""The sizes that a schedule is chosen for."""

from math import prod
from typing import NamedTuple

from rrfunc.analysis.products import Product
from rrfunc.analysis.tensors import STORES, output_view, views
from rrfunc.ir.expressions import Expr, Literal
from rrfunc.ir.graph import KernelGraph

_TYPICAL_SIZE = 4096


class Workload(NamedTuple):
    problem: list[int]
    """M, N and K."""
    batch: int
    result_bytes: float
    """Of all the outputs."""

    @staticmethod
    def of(graph: KernelGraph, product: Product) -> "Workload":
        given = graph.schedule
        *batch, m, n = output_view(graph).sizes
        hint = given.problem or (_TYPICAL_SIZE,) * 3
        problem = [_size(size, default) for size, default in zip((m, n, product.depth), hint, strict=True)]
        count = max(given.batch or prod(_size(size, 1) for size in batch), 1)
        return Workload(
            problem, count, count * prod(problem[:2]) * sum(it.user.bits for it in views(graph, STORES)) / 8
        )

    def tile_counts(self, tile: tuple[int, int, int]) -> list[int]:
        m, n, k = self.problem
        return [-(-m // tile[0]) or 1, -(-n // tile[1]) or 1, -(-k // tile[2]) or 1]


def _size(size: Expr, default: int) -> int:
    return int(size.value) if isinstance(size, Literal) else default
