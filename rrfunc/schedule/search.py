"""Ranks the schedules of a kernel with products, for any target."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from attrs import asdict, evolve

from rrfunc.analysis.products import Product, after_products, may_share_a_loop
from rrfunc.dispatch import Visitor, deferred
from rrfunc.errors import ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.schedule.code_size import EASY_LENGTH, LEAST_SLOTS, ElementWork, check_length, length_penalty
from rrfunc.schedule.costs import launch_cycles
from rrfunc.schedule.space import Option, Shape, Space
from rrfunc.schedule.wave_space import WaveSpace
from rrfunc.targets import Nvidia, Target

_MOST_SPILLING = 3_000_000
"""The loop's length times the registers that it lacks, to which the time to allocate them is proportional."""

space_of = Visitor[Space]("the schedules of a target")
"""(target, graph, its products)"""
space_of.register(Target)(lambda _, graph, found: WaveSpace(graph, found))
space_of.register(Nvidia)(deferred("rrfunc.schedule.hopper.space", "space_of"))


class _Choice(NamedTuple):
    cycles: float
    shape: Shape
    option: Option
    length: int


def product_schedules(graph: KernelGraph, found: list[Product]) -> Iterator[Schedule]:
    """Those that agree with the graph's and fit its target, best first."""
    given, epilogue = graph.schedule, ElementWork.of(graph, after_products(graph.program, found)).length
    # One loop for all needs more LDS than a loop for each, so a given tile may fit only those.
    for fuses in (True, False) if given.fuse_loops is None and may_share_a_loop(found) else (given.fuse_loops,):
        search = _Search(evolve(graph, schedule=evolve(given, fuse_loops=fuses)), found, epilogue)
        if search.choices:
            yield from map(search.schedule, search.choices)
            return
    free = _Search(evolve(graph, schedule=Schedule(problem=given.problem, batch=given.batch)), found, epilogue)
    advice = [
        f"; Schedule(tile={it.tile}, waves={it.waves}, stages={it.stages}) fits"
        for it in map(free.schedule, free.choices[:1])
    ]
    refusal = search.refusal or ScheduleError(
        f"no instruction of {graph.target} divides {f'the tile {given.tile}' if given.tile else 'a tile'} "
        f"among {given.waves or 'its'} waves"
    )
    raise type(refusal)(f"{refusal}{''.join(advice)}")


class _Search:
    def __init__(self, graph: KernelGraph, found: list[Product], epilogue: int) -> None:
        self._space, self._epilogue = space_of(graph.target, graph, found), epilogue
        self.choices: list[_Choice] = []
        self.refusal: ScheduleError | None = None
        """Why a shape is no choice: the first tile tried, or the last way of sharing out a given one."""
        for shapes, may_stop in self._space.tiers():
            for shape in shapes:
                try:
                    self.choices += self._choices_for(shape)
                except ScheduleError as refusal:
                    self.refusal = refusal if graph.schedule.tile else self.refusal or refusal
            is_easy = any(each.length <= EASY_LENGTH for each in self.choices)
            if self.choices and (graph.schedule.tile or (may_stop and is_easy)):
                break
        self.choices.sort(key=lambda choice: choice.cycles)

    def _choices_for(self, shape: Shape) -> list[_Choice]:
        space, target, (_, waves, tile) = self._space, self._space.target, shape
        work, what = space.work(shape), f"the tile {tile} on {waves} waves"
        options = list(space.options(shape, work))
        least = min(options, key=lambda each: each.plan.stages * work.lds_bytes + each.other_lds)
        if (needed := least.plan.stages * work.lds_bytes + least.other_lds) > target.lds_bytes:
            raise ScheduleError(
                f"the tile {tile} with stages={least.plan.stages} needs {needed} bytes of LDS, and {target} has "
                f"{target.lds_bytes}; shrink the tile or use fewer stages"
            )
        slots = tile[0] * tile[1] // (prod(waves) * target.wave_size)
        loop = work.length * (space.given.unroll or min(each.plan.stages for each in options))
        check_length(loop + self._epilogue * max(slots - LEAST_SLOTS, 0), what, "shrink the tile or unroll less")
        if loop * work.shortfall > _MOST_SPILLING:
            raise ScheduleError(
                f"{what} would spill about {work.shortfall} registers in a long K loop, which takes LLVM minutes; "
                "shrink the tile or unroll less"
            )
        choices = []
        for each in options:
            if each.plan.stages * work.lds_bytes + each.other_lds <= target.lds_bytes:
                length = work.length * (space.given.unroll or each.plan.stages) + self._epilogue * slots
                cycles = launch_cycles(target, space.workload, tile, prod(waves), work, each.plan) * each.penalty
                cycles *= 2 + work.shortfall / 4 if work.shortfall else 1
                choices.append(_Choice(cycles * length_penalty(length), shape, each, length))
        return choices

    def schedule(self, choice: _Choice) -> Schedule:
        fields: dict[str, Any] = {
            "tile": choice.shape.tile,
            "waves": choice.shape.waves,
            "stages": choice.option.plan.stages,
        }
        fixed = asdict(self._space.given, recurse=False, filter=lambda _, value: value is not None)
        return Schedule(**self._space.fields(choice.shape, choice.option) | fields | fixed)
