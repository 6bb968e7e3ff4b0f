"""One of two dozen passes has a race. Name it, and write a page, guilty_pass.html, that shows every step."""

import numpy as np

import rrfunc as rr
from rrfunc.explain import explain
from rrfunc.ir import Barrier, transform


def drop_the_last_barrier(graph):
    last = graph.control.tags_of(Barrier)[-1:]
    return graph.with_program(transform(graph.program, lambda each: [] if each.tag in last else [each]))


matrix = rr.Tensor(rr.f16, rank=2, align=16, multiples=(8, 8))
command = rr.trace(lambda a, b: rr.relu(a @ b.T), matrix, matrix)
graph = rr.translate(command, "gfx942", rr.Schedule(tile=(32, 32, 32), waves=(2, 2), stages=1, prefetch=False))
pipeline = rr.default_pipeline().insert_after("add_barriers", drop_the_last_barrier)

a, b = np.random.default_rng(0).standard_normal((2, 64, 128)).astype(np.float16)
verdict = rr.testing.find_guilty_pass(pipeline, graph, a, b)
print(verdict)
print(rr.diff(verdict.before, verdict.after))
assert verdict.name == "drop_the_last_barrier"

explain(graph, pipeline).save("guilty_pass.html")
