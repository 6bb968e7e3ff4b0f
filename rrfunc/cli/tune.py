"""Searches for the fastest schedule of the GEMM that the flags describe, and saves it for rr.matmul.

Solution flags that are given are kept. A GPU ranks the candidates by measured time, the emulator by modelled cycles.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rrfunc.cli import Exit
from rrfunc.cli.flags import GemmParser, files_named
from rrfunc.cli.outputs import Outputs, say_written
from rrfunc.cli.printing import say, say_notes
from rrfunc.errors import ArgumentError

if TYPE_CHECKING:
    from rrfunc.rocroller.job import Job
    from rrfunc.tuning.search import Tuning

SHOWN = 5


def run(words: Sequence[str]) -> Exit:
    parser = GemmParser("rrfunc tune", __doc__, "rrfunc tune [flags]", run_flags=("device",))
    parser.add_flag("seconds", "S", "when to stop (default 60)", type=float, default=60.0)
    parser.add_flag("max_candidates", "N", "stop after this many", type=int)
    parser.add_flag("workers", "N", "candidates in hand at once (default: one for each core)", type=int)
    parser.add_flag("dask", "ADDRESS", "the scheduler of a Dask cluster to work on", type=str)
    parser.add_flag("output", "FILE", "also write the best solution as YAML, for --config", type=Path)
    flags, arguments, rest = parser.parse(words)
    if rest:
        parser.error(f"{rest[0]!r} belongs to no flag")
    if arguments.output:
        Outputs(files_named(arguments)).claim(arguments.output, "the best solution")

    from rrfunc.rocroller.job import merge_files, plan
    from rrfunc.rocroller.tuning import tune
    from rrfunc.tuning.search import Interrupted

    job = plan(*merge_files(flags, files_named(arguments)))
    say_notes(job.notes)
    say("problem", job.problem)
    try:
        with _cluster(arguments.dask) as executor:
            tuning = tune(job, arguments.seconds, arguments.max_candidates, executor, arguments.workers)
    except Interrupted as interrupt:
        _report(job, interrupt.tuning, arguments.output)
        raise
    _report(job, tuning, arguments.output)
    return Exit.SUCCESS


def _report(job: "Job", tuning: "Tuning", output: Path | None) -> None:
    from rrfunc.rocroller.files import solution_document, write_document

    for rank, trial in enumerate(tuning.trials[:SHOWN], 1):
        say(str(rank), f"{tuning.describe(trial)}: {tuning.changes(trial)}")
    say("result", tuning)
    say("schedule", tuning.schedule)
    say("saved", tuning.saved_to or f"no: {tuning.why_not_saved}")
    if output:
        write_document(output, solution_document(job.solved_options(tuning.schedule)))
        say_written(output)


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client

        client: AbstractContextManager[Any] = Client(address)
    except ImportError:
        raise ArgumentError("--dask needs Dask: pip install 'rrfunc[dask]'") from None
    except ValueError as error:
        raise ArgumentError(f"--dask needs an address such as tcp://HOST:8786: {error}") from None
    return client
