"""Each generated change to a loop does what it says, so that the tests which use it try something."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.analysis.loops import is_main_loop
from rrfunc.testing import LoopEdit, check_pass
from rrfunc.testing.loop_edits import CHANGES

# Each of four iterations adds 16.
RESULTS = {
    "negate_before": 0,
    "negate_after": 0,
    "double_once": 96,
    "add_counter": 70,
    "start_at_three": 67,
    "count": 68,
    "keep_maximum": 128,
    "double_operand": 128,
    "change_staged": 128,
    "skip_multiplies": 48,
    "check_counter": 64,
    "add_barrier": 64,
    "stop_early": 32,
}


@pytest.mark.parametrize("after", ["add_lds", "lower_lanes"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_does_what_it_says(change, after):
    matrix, ones = rr.Tensor(rr.f16, 2, align=16), np.ones((16, 64), np.float16)
    schedule = rr.Schedule(tile=(16, 16, 16), load_a="BufferToLDSViaVGPR", load_b="BufferToLDSViaVGPR")
    graph = rr.translate(rr.trace(lambda a, b: a @ b.T, matrix, matrix), "gfx942", schedule)
    graph = rr.default_pipeline().until(after)(graph)
    edited = LoopEdit(after, (change,))(graph)

    assert rr.diff(graph, edited)
    assert rr.verify(edited) == ()
    assert (rr.interpret(edited, ones, ones) == RESULTS[change]).all()


def test_a_pass_that_loses_a_loops_second_value_is_caught():
    def forget_maxima(graph):
        def rule(each):
            kept = [it for it in each.body if not isinstance(getattr(it.operation, "expression", None), rr.ir.Maximum)]
            return [each._replace(body=tuple(kept)) if is_main_loop(each) else each]

        return graph.with_program(rr.ir.transform(graph.program, rule))

    edits = rr.testing.loop_edits(["lower_tiles"], ["keep_maximum"])
    with pytest.raises(rr.testing.BrokenLaw, match=r"(?s)changes the result.*keep_maximum"):
        check_pass(
            forget_maxima,
            after="lower_tiles",
            cases=rr.testing.cases(rr.testing.products(), edits=edits),
            shrink_tries=0,
        )
