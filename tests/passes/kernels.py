"""Small products with exactly summable data, and ways to look at what the passes make of them."""

import re
from collections import Counter

import numpy as np

import rrfunc as rr
from rrfunc.emulator.listing import parse
from rrfunc.emulator.static import loops, main_loop_header
from rrfunc.ir import walk
from tests.library.support import operands


def product(a, b):
    return a @ b


def halved(a, b):
    return (a @ b).astype(rr.f16)


def scaled_command(k_multiple, layout=None, dtype=rr.fp4, function=product):
    """MX operands with K contiguous."""

    def side(order, axis):
        strides = (None, 1)[::order]
        data = rr.Tensor(dtype, 2, strides=strides, align=16, multiples=(16, k_multiple)[::order])
        scales = rr.Tensor(rr.e8m0, 2, strides=None if layout else strides, align=4, layout=layout)
        return rr.ScaledTensor(data, scales, axis)

    return rr.trace(function, side(1, 1), side(-1, 0))


def plain_command(dtype=rr.f16, transposes="TN", function=product, **assumptions):
    strides = {"T": (None, 1), "N": (1, None)}
    assumptions = {"align": 16, "multiples": (32, 32)} | assumptions
    return rr.trace(function, *(rr.Tensor(dtype, 2, strides=strides[each], **assumptions) for each in transposes))


def lowered(command, target, until=None, **fields):
    pipeline = rr.default_pipeline()
    return (pipeline.until(until) if until else pipeline)(rr.translate(command, target, rr.Schedule(**fields)))


def statements(graph, kind):
    return [each for each in walk(graph.program) if type(each.operation) is kind]


def assert_exact(kernel, m, n, k, dtype=rr.fp4, scaled=True, layout=None):
    a, b, expected = operands(m, n, k, dtype, scaled)
    if layout:
        a, b = a.with_layout(layout), b.with_layout(layout)
    result = kernel(a, b, device=f"emulator:{kernel.target}")
    np.testing.assert_array_equal(result, expected.astype("f4").astype(result.dtype))


def loop_opcodes(kernel):
    listing = parse(kernel.assembly)
    blocks = loops(listing)[main_loop_header(listing)]
    return Counter(re.sub(r"_e(32|64)$", "", s.opcode) for block in blocks for s in listing.blocks[block].statements)
