"""NumPy on the function, the interpreter after every pass, and the emulator on the machine code all agree."""

from functools import partial

import pytest

import rrfunc as rr
from rrfunc.testing import assert_same_bits, cases, elementwise, find_guilty_pass, products, search
from tests.laws.budget import examples, seed

NOT_EMULATED = {"gfx1250", "sm_90a"}


def judge(case):
    expected = case.expected
    assert_same_bits(rr.interpret(case.graph, *case.inputs), expected)
    try:
        kernel = rr.compile(case.command, case.target, schedule=case.schedule)
    except rr.ScheduleError:
        return False
    verdict = find_guilty_pass(rr.default_pipeline(), case.graph, *case.inputs)
    assert verdict is None, str(verdict)
    if case.target not in NOT_EMULATED:
        assert_same_bits(kernel(*case.inputs, device=f"emulator:{case.target}"), expected)
    return True


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [(elementwise, examples(30)), (products, examples(20)), (partial(products, tidy=True), examples(8))],
)
def test_the_three_judges_agree(kind, wanted):
    assert (
        search([cases(kind(approximate=False))], judge, examples=wanted, tries=2 * wanted + 20, seed=seed()) == wanted
    )
