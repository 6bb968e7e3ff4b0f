"""Timed launches on a GPU."""

from functools import partial
from itertools import cycle
from statistics import mean, median
from typing import NamedTuple

from rrfunc.arrays.binding.arguments import NUMBERS, any_view
from rrfunc.rocroller.inputs import Inputs, unwritten_result
from rrfunc.rocroller.job import Job
from rrfunc.rocroller.options import Options
from rrfunc.runtime.devices.arrays import DeviceArray
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.kernel import Kernel
from rrfunc.tuning.launching import on_gpu

ROTATING_BYTES = 32_000_000
MOST_COPIES = 64


class Rounds(NamedTuple):
    warmup: int
    outer: int
    inner: int

    @staticmethod
    def of(options: Options) -> "Rounds":
        warmup = 3 if options.num_warmup is None else options.num_warmup
        return Rounds(warmup, options.num_outer or 5, options.num_inner or 2)


class Timing(NamedTuple):
    seconds: tuple[float, ...]
    """Of each timed launch."""
    operations: int

    @property
    def teraflops(self) -> float:
        return self.operations / mean(self.seconds) / 1e12 if self.operations else 0.0

    def __str__(self) -> str:
        times = f"mean {mean(self.seconds) * 1e6:,.1f} us, median {median(self.seconds) * 1e6:,.1f} us"
        return f"{times} over {len(self.seconds)} launches; {self.teraflops:,.1f} TFLOP/s"


def time_launches(job: Job, kernel: Kernel, inputs: Inputs, gpu: Driver) -> Timing:
    """Launches take turns among copies of the inputs, so that small ones do not simply stay in the GPU's cache."""
    arrays = [each for each in inputs.arguments if not isinstance(each, NUMBERS)]
    input_bytes = sum(any_view(each).geometry.span[1] for each in arrays)
    pool_bytes = ROTATING_BYTES if job.options.rotating_buff_size is None else job.options.rotating_buff_size
    result = DeviceArray.copy_of(gpu, any_view(unwritten_result(job.problem, kernel.manifest)))
    copies = max(1, min(pool_bytes // max(input_bytes, 1), MOST_COPIES))
    launches = cycle(
        [partial(kernel, *on_gpu(kernel.manifest.parameters, inputs.arguments, gpu), out=result) for _ in range(copies)]
    )
    rounds, seconds = Rounds.of(job.options), []
    next(launches)()  # This one loads the code object.
    with gpu.current():
        for _ in range(rounds.outer):
            for _ in range(rounds.warmup):
                next(launches)()
            seconds += [gpu.time(next(launches), 0) for _ in range(rounds.inner)]
    m, n, k = job.problem.sizes
    return Timing(tuple(seconds), 2 * m * n * k)
