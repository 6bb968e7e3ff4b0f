"""Writes one HTML page that steps through the passes, for the GEMM that the flags describe or for a saved graph."""

from collections.abc import Sequence
from pathlib import Path

from rrfunc.cli import Exit
from rrfunc.cli.flags import GemmParser, files_named
from rrfunc.cli.outputs import Outputs, say_written
from rrfunc.cli.printing import say_notes
from rrfunc.errors import ArgumentError


def run(words: Sequence[str]) -> Exit:
    parser = GemmParser("rrfunc explain", __doc__, "rrfunc explain [flags | GRAPH] [--output FILE]", run_flags=())
    parser.add_flag("output", "FILE", "the page (default explain.html)", type=Path, default=Path("explain.html"))
    flags, arguments, graphs = parser.parse(words)

    from rrfunc.explain import explain
    from rrfunc.ir.forms.saving import load_graph
    from rrfunc.rocroller.job import merge_files, plan

    if len(graphs) + bool(flags or files_named(arguments)) > 1:
        raise ArgumentError(f"give one saved graph or the flags of a GEMM, not both; {graphs[0]!r} belongs to no flag")
    Outputs([*files_named(arguments), *map(Path, graphs)]).claim(arguments.output, "the page")
    if graphs:
        graph = load_graph(graphs[0])
    else:
        job = plan(*merge_files(flags, files_named(arguments)))
        say_notes(job.notes)
        graph = job.graph()
    explain(graph).save(arguments.output)
    say_written(arguments.output)
    return Exit.SUCCESS
