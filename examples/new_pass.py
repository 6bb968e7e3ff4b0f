"""A useful pass in a few lines, held to the laws and then used in a kernel."""

import math
import re

import numpy as np

import rrfunc as rr
from rrfunc.ir import Divide, Literal, literal, rewrite_expressions


@rr.declare_pass(idempotent=True)
def multiply_by_exact_reciprocals(graph):
    """x / 4  ->  x * 0.25, for a power of two whose reciprocal the type holds. Both round the same number."""

    def rule(expr):
        match expr:
            case Divide(x, Literal() as divisor) if abs(math.frexp(divisor.value)[0]) == 0.5:
                reciprocal = literal(1 / divisor.value, x.dtype)
                if reciprocal.value * divisor.value == 1:
                    return x * reciprocal
        return expr

    return rewrite_expressions(graph, rule)


tally = rr.testing.check_pass(multiply_by_exact_reciprocals, before="lower_tiles", examples=10)
print(f"It obeys the laws on {tally.changed} graphs that it changed and {tally.unchanged} that it left alone.")

command = rr.trace(lambda x, y: (x + y) / 2, *[rr.Tensor(rr.f16, rank=1, align=16, multiples=(8,))] * 2)
improved = rr.default_pipeline().insert_before("lower_tiles", multiply_by_exact_reciprocals)
x, y = np.random.default_rng(0).standard_normal((2, 1024)).astype(np.float16)
for title, pipeline in {"without it": rr.default_pipeline(), "with it": improved}.items():
    kernel = rr.compile(command, "gfx950", pipeline=pipeline)
    rr.testing.assert_same_bits(kernel(x, y, device="emulator:gfx950"), (x + y) / 2)
    instructions = re.findall(r"^\s+v_", kernel.assembly, re.MULTILINE)
    print(f"The mean of two f16 arrays takes {len(instructions)} vector instructions {title}.")
