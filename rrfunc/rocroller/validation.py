"""Running a job's kernel once, and judging the result by NumPy's."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from attrs import evolve

from rrfunc.arrays.views import Array
from rrfunc.emulator import WORK_PER_SECOND
from rrfunc.errors import LimitError
from rrfunc.ir.schedule import Schedule
from rrfunc.rocroller.inputs import Inputs, unwritten_code, unwritten_result
from rrfunc.rocroller.job import Job
from rrfunc.rocroller.reference import Comparison, combined, compare
from rrfunc.runtime.devices.choice import Device
from rrfunc.runtime.devices.emulator import Emulator
from rrfunc.runtime.kernel import Kernel
from rrfunc.tuning.launching import launch_over

INTERPRETER_LIMIT = 1 << 30
"""The most multiplications that are interpreted."""
SAMPLE_SIZES = range(4, 17)
_BLOCK = 1024

Block = tuple[slice, slice]


class Validation(NamedTuple):
    ran_on: str
    coverage: str
    comparison: Comparison

    @property
    def passed(self) -> bool:
        return not self.comparison.first_wrong

    def __str__(self) -> str:
        found = self.comparison
        if not self.passed:
            return f"WRONG: {found.wrong:,} of {found.elements:,} elements differ from NumPy's; {found.first_wrong}"
        how = "bit for bit" if found.exact == found.elements else "within each element's rounding bound"
        return f"correct: {self.coverage} equal NumPy's {how}"


def validate(job: Job, kernel: Kernel, inputs: Inputs, device: Device | None) -> Validation:
    """With no device, the interpreter runs the lowered graph in place of the machine code."""
    result = unwritten_result(job.problem, kernel.manifest)
    if device is None:
        _interpret(job, inputs, result)
        ran_on = f"the interpreter, since {kernel.target}'s machine code is not emulated"
    elif not isinstance(device, Emulator):
        launch_over(kernel, inputs.arguments, [result], device)
        ran_on = f"{device.name} ({device.target})"
    else:
        ran_on = f"the emulator ({device.target} machine code, no GPU)"
        if result.size:
            estimate = kernel.estimate(*inputs.arguments, out=result)
            affordable = estimate.workgroups_within(job.options.emulate_seconds * WORK_PER_SECOND)
            count = max(SAMPLE_SIZES[0], min(affordable, SAMPLE_SIZES[-1]))
            if max(affordable, count) < estimate.workgroups:
                return _validate_sample(job, kernel, inputs, device, count, estimate.workgroups)._replace(ran_on=ran_on)
        kernel(*inputs.arguments, out=result, device=evolve(device, max_work=_work_limit(job, device)))
    comparison = _compare(job, inputs, result, list(_blocks(result.shape, (_BLOCK, _BLOCK))))
    return Validation(ran_on, f"all {result.size:,} elements", comparison)


def _work_limit(job: Job, device: Emulator) -> float | None:
    return device.max_work and max(device.max_work, job.options.emulate_seconds * WORK_PER_SECOND)


def _interpret(job: Job, inputs: Inputs, result: Array) -> None:
    from rrfunc.interpreter import interpret
    from rrfunc.passes.default import default_pipeline

    m, n, k = job.problem.sizes
    if m * n * max(k, 64) > INTERPRETER_LIMIT:
        raise LimitError(
            f"{job.problem.target} is not emulated, and {m} x {n} x {k} is too much for the interpreter; "
            "validate at up to --M 1024 --N 1024 --K 1024"
        )
    interpret(default_pipeline()(job.graph()), *inputs.arguments, out=result)


def _validate_sample(job: Job, kernel: Kernel, inputs: Inputs, device: Emulator, count: int, total: int) -> Validation:
    """Runs some workgroups, sees which tiles they wrote, and checks the whole of each."""
    schedule = kernel.schedule
    assert schedule.tile
    while True:
        result, sample = unwritten_result(job.problem, kernel.manifest), _sample(schedule, count, total)
        kernel(
            *inputs.arguments, out=result, device=evolve(device, workgroups=sample, max_work=_work_limit(job, device))
        )
        untouched = result.view(f"u{result.itemsize}") == unwritten_code(result)
        tiles = list(_blocks(result.shape, schedule.tile[:2]))
        written = [tile for tile in tiles if not untouched[tile].all()]
        # Under Stream-K a tile is written only once all who share it have run.
        if written or not schedule.stream_k or len(sample) == total:
            break
        count *= 2
    comparison = _compare(job, inputs, result, written)
    if not written or (len(written) != len(sample) and not schedule.stream_k):
        fault = f"{len(sample)} workgroups wrote to {len(written)} tiles"
        comparison = comparison._replace(first_wrong=comparison.first_wrong or fault)
    corners = [name for name, tile in (("first", tiles[0]), ("last", tiles[-1])) if tile in written]
    among = f", among them the {' and the '.join(corners)}" if corners else ""
    coverage = (
        f"in a sample of {len(sample)} of the {total:,} workgroups ({len(written)} tiles{among}; "
        f"--emulate_seconds allows more), all {comparison.elements:,} elements"
    )
    return Validation("", coverage, comparison)


def _sample(schedule: Schedule, count: int, total: int) -> list[int]:
    """Every order of tiles ends at the last rows and columns, so the last workgroup meets both edges."""
    chiplets = schedule.xcc_remap or 1
    in_tile_order = [each for chiplet in range(chiplets) for each in range(chiplet, total, chiplets)]
    if count >= total:
        return in_tile_order
    if schedule.stream_k:
        return in_tile_order[: count // 2] + in_tile_order[-(count // 2) :]
    inner = np.random.default_rng(0).choice(total - 2, count - 2, replace=False) + 1
    return [in_tile_order[index] for index in (0, *sorted(inner), -1)]


def _blocks(shape: Sequence[int], sides: Sequence[int]) -> Iterator[Block]:
    spans = (
        [slice(start, start + side) for start in range(0, size, side)] for size, side in zip(shape, sides, strict=True)
    )
    return product(next(spans), next(spans))


def _compare(job: Job, inputs: Inputs, result: Array, blocks: list[Block]) -> Comparison:
    problem = job.problem
    alpha, beta = np.array([problem.alpha, problem.beta], problem.working_type.numpy).tolist()
    return combined(
        compare(
            result[rows, columns],
            inputs.a.values(rows),
            inputs.b.values(columns).T,
            inputs.c[rows, columns],
            alpha,
            beta,
            problem.sum_precision,
            origin=(rows.start, columns.start),
        )
        for rows, columns in blocks
    )
