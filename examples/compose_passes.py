"""A pipeline is a value: trace it, take a pass out, put one in, and see what each kernel becomes."""

import numpy as np

import rrfunc as rr

matrix = rr.Tensor(rr.f16, rank=2, align=16, multiples=(8, 8))
command = rr.trace(lambda a, b: a @ b.T, matrix, matrix)
schedule = rr.Schedule(tile=(64, 64, 64), waves=(2, 2), stages=2)
graph = rr.translate(command, "gfx950", schedule)
default = rr.default_pipeline()

print("Every intermediate graph is kept, and each one can be verified and run:")
a, b = np.random.default_rng(0).integers(-3, 4, (2, 96, 256)).astype(np.float16)
expected = a.astype(np.float32) @ b.T.astype(np.float32)
for step in default.trace(graph):
    assert rr.verify(step.graph) == ()
    assert np.array_equal(rr.interpret(step.graph, a, b), expected)
    print(f"  {step.name:30}{len(step.graph.control.nodes):4} operations{step.seconds * 1e3:7.1f} ms")


def count_barriers(graph):
    """Any function from graph to graph is a pass."""
    print(f"  {len(graph.control.tags_of(rr.ir.Barrier))} barriers in the graph")
    return graph


for title, pipeline in {"default": default, "without swizzle_lds": default.without("swizzle_lds")}.items():
    print(f"\n{title}:")
    kernel = rr.compile(command, "gfx950", schedule=schedule, pipeline=pipeline >> count_barriers)
    assert np.array_equal(kernel(a, b, device="emulator:gfx950"), expected)
    print(f"  main loop: {kernel.report.main_loop}")

print("\nWhat swizzle_lds does:")
before = default.before("swizzle_lds")(graph)
print(*rr.diff(before, default["swizzle_lds"](before)).lines(context=0), sep="\n")

try:
    default.without("mask_edges")(graph)
except rr.GraphError as error:
    print(f"\nAn impossible order is refused: {error}")
