"""The path of some waves through a kernel, in which a few iterations of a loop may stand for many."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias


class Visit(NamedTuple):
    block: int
    weight: float = 1
    """How many visits it stands for."""


Trail: TypeAlias = Sequence[Visit]


def visits_by_block(*trails: Trail) -> Counter[int]:
    totals: dict[int, float] = {}
    for trail in trails:
        for block, weight in trail:
            totals[block] = totals.get(block, 0) + weight
    return Counter({block: round(total) for block, total in totals.items()})


def with_iterations(trail: Trail, header: int, body: frozenset[int], iterations: int, grow: bool) -> Trail:
    """The trail with each stay in this loop cut to so many iterations, or also stretched to that if `grow`.

    Each of those iterations stands only for itself. The loops within must have had their turn.
    """
    result: list[Visit] = []
    for is_inside, visits in groupby(trail, lambda visit: visit.block in body):
        stay = list(visits)
        if starts := [index for index, visit in enumerate(stay) if is_inside and visit.block == header]:
            # A last iteration never stands for others of its stay, so its weight is that of the stay.
            weight = stay[starts[-1]].weight
            wanted = (
                iterations if grow else min(iterations, round(sum(stay[start].weight for start in starts) / weight))
            )
            if len(starts) > wanted:
                stay[starts[wanted - 1] : starts[-1]] = []
            else:
                iteration = stay[starts[-2] : starts[-1]] if len(starts) > 1 else stay[starts[0] :]
                stay[starts[-1] : starts[-1]] = iteration * (wanted - len(starts))
            stay = [Visit(block, weight) for block, _ in stay]
        result += stay
    return tuple(result)
