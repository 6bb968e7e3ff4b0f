"""One self-contained HTML page that steps through a pipeline, from the translated graph to the assembly."""

from rrfunc.explain.page import Page, explain

__all__ = ["Page", "explain"]
