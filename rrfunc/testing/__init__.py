"""Property tests for passes: the laws that a pass must obey, strategies to try them on, and a search for the guilty."""

from importlib.util import find_spec

from rrfunc.errors import Error

if find_spec("hypothesis") is None:
    raise Error("rrfunc.testing needs hypothesis; install it with: pip install 'rrfunc[testing]'")

from rrfunc.testing.blame import Verdict, find_guilty_pass
from rrfunc.testing.comparison import assert_same_bits
from rrfunc.testing.examples import Case, cases, commands, graphs, inputs
from rrfunc.testing.formulas import expressions, indices
from rrfunc.testing.functions import Computation, crowded, elementwise, products
from rrfunc.testing.idioms import Idiom, idioms
from rrfunc.testing.laws import BrokenLaw, Tally, check_laws, check_pass
from rrfunc.testing.loop_edits import LoopEdit, loop_edits
from rrfunc.testing.networks import computations, networks, reductions
from rrfunc.testing.renumbering import renumber
from rrfunc.testing.scheduling import any_schedules, default_schedules, schedules
from rrfunc.testing.searching import search

__all__ = [
    "BrokenLaw",
    "Case",
    "Computation",
    "Idiom",
    "LoopEdit",
    "Tally",
    "Verdict",
    "any_schedules",
    "assert_same_bits",
    "cases",
    "check_laws",
    "check_pass",
    "commands",
    "computations",
    "crowded",
    "default_schedules",
    "elementwise",
    "expressions",
    "find_guilty_pass",
    "graphs",
    "idioms",
    "indices",
    "inputs",
    "loop_edits",
    "networks",
    "products",
    "reductions",
    "renumber",
    "schedules",
    "search",
]
