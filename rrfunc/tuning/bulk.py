"""Building many kernels at once."""

from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm

from rrfunc.errors import ArgumentError, Error
from rrfunc.runtime.compiling import compile
from rrfunc.runtime.kernel import Kernel
from rrfunc.tuning.workers import is_bar_hidden, run_each


def compile_many(
    builds: Iterable[Sequence[Any]], executor: Any = None, *, workers: int | None = None, progress: bool | None = None
) -> list[Kernel | Error]:
    """`compile(*build)` for each build, in order; one that fails, or whose worker dies, gives its error instead.

    `executor` is any `concurrent.futures.Executor` or a Dask client, and by default new processes. `workers` builds
    run at a time, by default one for each core. The progress bar shows on a terminal, unless `progress` says.
    """
    try:
        remaining = iter(builds)
    except TypeError:
        raise ArgumentError(f"builds must be a list of (command, target), not a {type(builds).__name__}") from None
    numbered = list(enumerate(remaining))
    for number, build in numbered:
        if not isinstance(build, tuple | list) or not 2 <= len(build) <= 4:
            raise ArgumentError(f"build {number} must be (command, target), or that and a schedule and a pipeline")
    finished = run_each(_build, numbered, executor, workers)
    shown = tqdm(finished, "compiling", len(numbered), unit="kernel", disable=is_bar_hidden(progress))
    results = {number: result for (number, _), result in shown}
    return [results[number] for number, _ in numbered]


def _build(numbered: tuple[int, Sequence[Any]]) -> Kernel:
    return compile(*numbered[1])
