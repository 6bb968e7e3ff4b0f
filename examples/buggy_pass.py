"""A pass that looks right and is not. `check_pass` finds out, and shrinks the evidence to one element."""

import rrfunc as rr
from rrfunc.ir import Add, Literal, rewrite_expressions


def drop_added_zeros(graph):
    """x + 0  ->  x. But -0.0 + 0.0 is 0.0."""

    def rule(expr):
        match expr:
            case Add(x, Literal(bits=0)):
                return x
        return expr

    return rewrite_expressions(graph, rule)


try:
    rr.testing.check_pass(drop_added_zeros, before="lower_tiles")
except rr.testing.BrokenLaw as failure:
    print(failure)
    assert failure.case.computation.shapes == ((1,),)
else:
    raise SystemExit("check_pass missed the bug")
