"""Rewriting the loops that the schedule speaks of."""

from collections.abc import Callable, Sequence

from rrfunc.analysis.loops import is_main_loop
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import KernelGraph, Statement, transform


def rewrite_main_loops(editor: Editor, rule: Callable[[Statement], Sequence[Statement]]) -> KernelGraph:
    """Replace each by what `rule` gives for it, and finish the edit."""
    graph = editor.graph
    program = transform(graph.program, lambda each: rule(each) if each.body and is_main_loop(each) else (each,))
    return graph if program == graph.program else editor.finish(program)
