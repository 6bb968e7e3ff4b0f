"""NumPy on the function, the interpreter after every pass, and the emulator on the machine code all agree."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.testing import find_guilty_pass, search
from tests.laws.budget import examples, seed
from tests.laws.judging import judge, judge_edit, kinds


def judge_every_pass(case):
    if is_compiled := judge(case):
        verdict = find_guilty_pass(rr.default_pipeline(), case.graph, *case.inputs)
        assert verdict is None, str(verdict)
    return is_compiled


@pytest.mark.parametrize(
    ("kind", "check", "wanted"),
    [
        ("element-wise", judge_every_pass, examples(30)),
        ("products", judge_every_pass, examples(20)),
        ("tidy products", judge_every_pass, examples(8)),
        ("default schedules", judge, examples(12)),
        ("crowded", judge, examples(4)),
        ("reductions", judge, examples(10)),
        ("networks", judge, examples(5)),
        ("edited loops", judge_edit, examples(5)),
    ],
)
def test_the_three_judges_agree(kind, check, wanted):
    strategy, _ = kinds()[kind]

    assert search([strategy], check, examples=wanted, tries=2 * wanted + 20, seed=seed()) == wanted


@pytest.mark.parametrize("function", [np.max, np.min])
@pytest.mark.parametrize("size", [0, None], ids=["literal", "given at launch"])
def test_an_extreme_of_nothing_is_refused(function, size):
    """NumPy refuses it too, so no generated case has one."""
    with pytest.raises((rr.CommandError, rr.ArgumentError), match=r"empty|0"):
        command = rr.trace(lambda x: function(x, -1), rr.Tensor(rr.f32, 2, sizes=(None, size)))
        rr.compile(command, "gfx950")(np.ones((3, 0), np.float32), device="emulator:gfx950")
