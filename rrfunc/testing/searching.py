"""Runs hypothesis so that costly examples are not spent on near copies of each other."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from itertools import cycle
from typing import TypeVar
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import HypothesisProvider

Example = TypeVar("Example", bound=Hashable)

_ROUND = 10
"""After this many examples, hypothesis follows each fresh one with five mutations of it. So it starts again."""


class _Enough(BaseException):
    """Ends a round. Hypothesis would take an `Exception` for a failure."""


# Hypothesis also draws the numbers in the source of whatever is imported, so a seed alone would not fix the examples.
@mock.patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None, create=True)
def search(
    strategies: Sequence[st.SearchStrategy[Example]],
    test: Callable[[Example], bool],
    *,
    examples: int,
    tries: int,
    seed: int = 0,
    shrink_tries: int = 300,
    shrink_seconds: float = math.inf,
) -> int:
    """Call `test` until it has returned True for `examples` of them, or `tries` are used up, and return that count.

    The strategies take turns, and every other round goes to the one that has been the richest in such examples.
    If it raises, `shrink_tries` smaller examples are tried, or as many as fit in `shrink_seconds` of CPU time,
    and the smallest one's error is raised.
    """
    counted, seen, deadline = 0, set[Example](), math.inf
    failures: list[Exception] = []

    def attempt(example: Example) -> None:
        nonlocal counted, deadline, shrink_tries
        if (shrink_tries <= 0 or time.process_time() >= deadline) if failures else counted >= examples:
            raise _Enough
        if example not in seen:
            shrink_tries -= bool(failures)
            try:
                counted += test(example)
            except Exception as failure:
                if repr(example) not in str(failure):
                    failure.add_note(f"on this example:\n{example!r}")
                failures.append(failure)
                deadline = min(deadline, time.process_time() + shrink_seconds)
                raise
            seen.add(example)

    options = settings(
        max_examples=_ROUND,
        phases=(Phase.generate, Phase.shrink),
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    rounds, found, turns = [0] * len(strategies), [0] * len(strategies), cycle(range(len(strategies)))
    for number in range(-(-tries // _ROUND)):
        best = max(range(len(strategies)), key=lambda each: found[each] / (rounds[each] + 1))
        chosen, earlier = best if number % 2 and found[best] else next(turns), counted
        try:
            hypothesis.seed((seed << 32) + (chosen << 24) + rounds[chosen])(
                options(given(strategies[chosen])(attempt))
            )()
            rounds[chosen] += 1
            found[chosen] += counted - earlier
        except _Enough:
            break
        except Exception:
            if not failures:
                raise
            break
    if failures:
        raise failures[-1]
    return counted
