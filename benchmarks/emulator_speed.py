"""CPU time and memory of the emulator on f16 GEMMs, with every check on.

    OPENBLAS_NUM_THREADS=1 python -m benchmarks.emulator_speed

The kernels are Triton's, so the `triton` extra is needed. Times are the best of three and include reading the
listing. Memory is the peak that the launch allocates beyond its arguments. Every result is compared with NumPy's.
"""

import time
import tracemalloc

import numpy as np

from benchmarks.peers import triton_amd
from rrfunc import emulator

KERNELS = ("f16_256x256x64_gfx942", "f16_128x128x64_gfx950", "f16_128x128x64_gfx1201")
SHAPES = ((512, 512, 512), (1024, 512, 768), (512, 512, 5120), (1024, 1280, 1024))


def measure(case, kernel, m, n, k):
    """CPU seconds, the emulator's own estimate of them, and peak bytes."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (rows, k)).astype(np.float16) for rows in (m, n))
    c = np.zeros((m, n), np.float16)
    launch = (*triton_amd.gemm_launch(case, a, b, c), kernel.dynamic_lds)
    times = []
    for repeat in range(3):
        start = time.process_time()
        emulator.launch(f"{kernel.assembly}; {m} {n} {k} {repeat}: a new text is read anew", *launch)
        times.append(time.process_time() - start)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b.astype(np.float32).T).astype(np.float16))
    tracemalloc.start()
    emulator.launch(kernel.assembly, *launch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(times), emulator.estimate(kernel.assembly, *launch).seconds, peak


def main():
    print("| Kernel | M x N x K | Work | CPU seconds | Estimated | Peak MB |\n|---|---|---|---|---|---|")
    for name in KERNELS:
        case = triton_amd.CASES[name]
        kernel = triton_amd.build(case)
        for m, n, k in SHAPES:
            seconds, estimated, peak = measure(case, kernel, m, n, k)
            work = m * n * k / np.prod(SHAPES[0])
            print(f"| {name} | {m} x {n} x {k} | {work:g} | {seconds:.2f} | {estimated:.2f} | {peak / 1e6:.0f} |")


if __name__ == "__main__":
    main()
