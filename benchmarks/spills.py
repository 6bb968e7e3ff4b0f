"""Whether any default schedule for a model's layer spills registers, on the AMD targets.

python -m benchmarks.spills [--targets gfx950] [--tokens 2048 7]

Each layer goes through `rr.jit` with contiguous arrays, as a model would pass them.
"""

import argparse
import os
import time
from itertools import product

import numpy as np

import rrfunc as rr
from rrfunc.rocroller.suite import MODEL_LAYERS

TYPES = {
    "bf16": (rr.bf16, rr.bf16),
    "fp8": (rr.fp8, rr.fp8),
    "i8": (rr.i8, rr.i8),
    "f32": (rr.f32, rr.f32),
    "mxfp8": ("mx", rr.fp8, "mx", rr.fp8),
    "mxfp4": ("mx", rr.fp4, "mx", rr.fp4),
    "bf16 x mxfp4": (rr.bf16, "mx", rr.fp4),
}
LAYERS = {
    "plain": lambda x, w, bias, residual: (x @ w.T).astype(rr.bf16),
    "bias and GELU": lambda x, w, bias, residual: rr.gelu(x @ w.T + bias).astype(rr.bf16),
    "bias and residual": lambda x, w, bias, residual: ((x @ w.T).astype(rr.f32) + bias + residual).astype(rr.bf16),
}


def operands(kind: tuple, rows: tuple[int, int], depth: int) -> list:
    """Untouched memory, since only its geometry matters."""
    found, is_scaled = [], False
    for each in kind:
        if each == "mx":
            is_scaled = True
            continue
        shape = rows[len(found)], depth
        storage = np.empty((shape[0], depth * each.bits // 8), np.uint8)
        data = rr.Stored(storage, each, shape, 1) if each.bits < 8 else storage.view(each.numpy)
        scales = np.empty((shape[0], depth // 32), rr.e8m0.numpy)
        found.append(rr.BlockScaled(data, scales, 1) if is_scaled else data)
        is_scaled = False
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["gfx90a", "gfx942", "gfx950", "gfx1201"])
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--tokens", nargs="+", type=int, help="in place of each layer's own")
    options = parser.parse_args()
    os.environ["RRFUNC_CACHE_BYTES"] = "0"
    count, spilling, slowest = 0, 0, (0.0, "")
    for target, kind, (epilogue, layer) in product(options.targets, options.types, LAYERS.items()):
        jitted = rr.jit(layer, device=f"emulator:{target}")
        for name, (own, n, k) in MODEL_LAYERS.items():
            for m in options.tokens or [own]:
                others = np.empty(n, np.float32), np.empty((m, n), rr.bf16.numpy)
                start = time.process_time()
                kernel = jitted.kernel(*operands(TYPES[kind], (m, n), k), *others)
                vectors, scalars = kernel.report.resources.vgpr_spills, kernel.report.resources.sgpr_spills
                label = f"{target}, {kind}, {epilogue}, {name} ({m} x {n} x {k})"
                slowest = max(slowest, (time.process_time() - start, label))
                count, spilling = count + 1, spilling + bool(vectors or scalars)
                if vectors or scalars:
                    schedule = kernel.schedule
                    print(
                        f"{label}: {vectors} vector and {scalars} scalar registers,"
                        f" with {schedule.tile} on {schedule.waves}, stream_k={schedule.stream_k}",
                        flush=True,
                    )
    print(f"{spilling} of {count} kernels spill. The slowest to compile took {slowest[0]:.1f} s: {slowest[1]}")


if __name__ == "__main__":
    main()
