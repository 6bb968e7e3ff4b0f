"""How the compiler's time and memory grow with the graph. Each case runs in a process of its own."""

import resource
import subprocess
import sys
import time

import rrfunc as rr
from benchmarks.gemms import Gemm

HEADER = ["Kernel", "Operations in the lowered graph", "CPU seconds", "Microseconds each", "Peak MB"]
CASES = {
    "MXFP4 256x256x256, unrolled 2 times": ("gemm", 2),
    "The same, unrolled 8 times": ("gemm", 8),
    "The same, unrolled 32 times": ("gemm", 32),
    "A chain of 1,000 element operations": ("chain", 1000),
    "A chain of 10,000": ("chain", 10000),
}


def command_and_schedule(kind, size):
    if kind == "gemm":
        return Gemm("gfx950", "mxfp4", (256, 256, 256)).command(), rr.Schedule(tile=(256, 256, 256), unroll=size)

    def chain(x, y):
        for i in range(size // 2):
            x = x * y + float(i)
        return x

    return rr.trace(chain, *[rr.Tensor(rr.f32, 1, align=16, multiples=(4,))] * 2), None


def measure(kind, size):
    def counting(graph):
        counts.append(len(graph.control.nodes))
        return graph

    counts = []
    Gemm("gfx950", "f16", (64, 64, 64)).compile()
    start = time.process_time()
    command, schedule = command_and_schedule(kind, size)
    rr.compile(command, "gfx950", schedule, rr.default_pipeline() >> counting)
    print(counts[0], time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def rows():
    for label, (kind, size) in CASES.items():
        script = f"from benchmarks.growth import measure; measure({kind!r}, {size})"
        # A shell in between keeps this process's own peak out of the child's.
        output = subprocess.check_output(["sh", "-c", '"$0" -c "$1"; exit', sys.executable, script])
        count, seconds, megabytes = map(float, output.split())
        yield [label, f"{count:,.0f}", f"{seconds:.2f}", f"{1e6 * seconds / count:.0f}", f"{megabytes:.0f}"]
