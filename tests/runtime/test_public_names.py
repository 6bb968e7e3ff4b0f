import ast
import re
from pathlib import Path

import rrfunc as rr

NAMES = set(dir(rr)) - {"__version__"}


def test_type_checkers_see_the_names_that_are_loaded_lazily():
    guarded = next(node for node in ast.parse(Path(rr.__file__).read_text()).body if isinstance(node, ast.If))
    assert {alias.asname or alias.name for node in guarded.body for alias in node.names} == NAMES


def test_the_manual_mentions_every_name():
    docs = Path(__file__).parents[2] / "docs"
    words = set(re.findall(r"\w+", (docs / "api.md").read_text() + (docs / "functions.md").read_text()))
    assert words >= NAMES
