"""Compile baseline kernels with Triton 3.9 for AMD GPUs, ahead of time and without a GPU.

    python -m benchmarks.peers.triton_amd OUTDIR [NAME ...]      (--list shows the names)

Writes OUTDIR/NAME.s and OUTDIR/NAME.hsaco, and one JSON line per kernel to stdout and to
OUTDIR/kernels.jsonl. Times are CPU seconds with an empty Triton cache. Nothing is executed.
As a module: `build(CASES[name])` compiles a kernel, and `gemm_launch` gives its launch for the emulator.

axpy: y[i] += alpha * x[i] for i < n, in f32. n is a multiple of 16; grid is ceil(n / BLOCK).

gemm: C[m, n] = A[m, k] @ B[n, k]^T, row-major, accumulated in f32 and stored as f16.
  The grid is (m / BM) * (n / BN), in one dimension. m, n and k are multiples of the tile and
  k >= num_stages * BK. Leading dimensions count pointer elements (bytes for e2m1, whose low
  nibble is the even k). Pointers are 16-byte aligned, leading dimensions are multiples of 16,
  and every buffer is under 2 GiB.
  Scales are e8m0, one per 32 k. Plain: [rows, k / 32], with leading dimension ld_scale.
  Shuffled: plain.reshape(rows / 32, 2, 16, k / 256, 2, 4).transpose(0, 3, 5, 2, 4, 1), so one
  dword holds four scales of one lane; ld_scale is then the bytes per 32 rows (k if dense).
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language import constexpr, tensor

SCRATCH = (None, None)
"""Triton appends two pointers of its own to every kernel. These kernels never read them."""


@triton.jit
def axpy(x: tensor, y: tensor, alpha: tensor, n: tensor, BLOCK: constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    tl.store(y + i, alpha * tl.load(x + i, live) + tl.load(y + i, live), live)


@triton.jit
def window(base: tensor, first_row: tensor, ld: tensor, ROWS: constexpr, COLS: constexpr) -> tensor:
    """Pointers to the leftmost ROWS x COLS elements from first_row down."""
    tl.assume(ld > 0)
    return base + ((first_row + tl.arange(0, ROWS))[:, None] * ld + tl.arange(0, COLS)[None, :])


@triton.jit
def unshuffle(raw: tensor, ROWS: constexpr, BK: constexpr) -> tensor:
    split = raw.reshape(ROWS // 32, BK // 256, 4, 16, 2, 2)
    return split.permute(0, 5, 3, 1, 4, 2).reshape(ROWS, BK // 32)


@triton.jit
def gemm(
    a: tensor, b: tensor, c: tensor, sa: tensor, sb: tensor,
    m: tensor, n: tensor, k: tensor, lda: tensor, ldb: tensor, ldc: tensor, ld_scale: tensor,
    BM: constexpr, BN: constexpr, BK: constexpr,
    MX: constexpr, SHUFFLED: constexpr, STAGES: constexpr,
) -> None:  # fmt: skip
    tl.assume(m >= BM)
    tl.assume(n >= BN)
    row = tl.program_id(0) // (n // BN) * BM
    col = tl.program_id(0) % (n // BN) * BN
    STEP: constexpr = BK // 2 if MX == "e2m1" else BK
    pa = window(a, row, lda, BM, STEP)
    tl.assume(ldb > 0)  # spelled out because `.T` on pointers crashes the buffer-op pass
    pb = b + (tl.arange(0, STEP)[:, None] + (col + tl.arange(0, BN))[None, :] * ldb)
    if MX is not None:
        FOLD: constexpr = 32 if SHUFFLED else 1
        SCALE_STEP: constexpr = BK // 32 * FOLD
        psa = window(sa, row // FOLD, ld_scale, BM // FOLD, SCALE_STEP)
        psb = window(sb, col // FOLD, ld_scale, BN // FOLD, SCALE_STEP)

    acc = tl.zeros((BM, BN), tl.float32)
    trips = k // BK
    tl.assume(trips >= STAGES)
    for _ in range(trips):
        if MX is None:
            acc = tl.dot(tl.load(pa), tl.load(pb), acc)
        else:
            scale_a, scale_b = tl.load(psa), tl.load(psb)
            if SHUFFLED:
                scale_a, scale_b = unshuffle(scale_a, BM, BK), unshuffle(scale_b, BN, BK)
            acc = tl.dot_scaled(tl.load(pa), scale_a, MX, tl.load(pb), scale_b, MX, acc)
            psa += SCALE_STEP
            psb += SCALE_STEP
        pa += STEP
        pb += STEP
    tl.store(window(c + col, row, ldc, BM, BN), acc.to(tl.float16))


@dataclass(frozen=True)
class Case:
    kernel: Any
    arch: str
    arguments: dict[str, str]
    constants: dict[str, Any]
    options: dict[str, Any]
    has_small_buffers: bool = True
    """Whether every buffer is under 2 GiB, which lets Triton use buffer instructions."""


def axpy_case(arch: str) -> tuple[str, Case]:
    arguments = {"x": "*fp32", "y": "*fp32", "alpha": "fp32", "n": "i32"}
    return f"axpy_{arch}", Case(axpy, arch, arguments, {"BLOCK": 1024}, {"num_warps": 4})


def gemm_case(
    arch: str, kind: str, tile: tuple[int, int, int], warps: int,
    stages: int = 2, shuffled: bool = False, **options: Any,
) -> tuple[str, Case]:  # fmt: skip
    pointer = {"f16": "*fp16", "fp8": "*fp8e4nv", "mxfp8": "*fp8e4nv", "mxfp4": "*u8"}[kind]
    mx = {"mxfp8": "e4m3", "mxfp4": "e2m1"}.get(kind)
    arguments = {"a": pointer, "b": pointer, "c": "*fp16", "sa": "*u8", "sb": "*u8"}
    arguments |= dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc", "ld_scale"), "i32")
    constants: dict[str, Any] = dict(zip(("BM", "BN", "BK"), tile, strict=True))
    constants |= {"MX": mx, "SHUFFLED": shuffled, "STAGES": stages}
    if mx is None:
        for unused in ("sa", "sb", "ld_scale"):
            del arguments[unused]
            constants[unused] = None
    options = {"num_warps": warps, "num_stages": stages, "matrix_instr_nonkdim": 16} | options
    name = f"{kind}_{'x'.join(map(str, tile))}{'_shuffled' * shuffled}_{arch}"
    return name, Case(gemm, arch, arguments, constants, options)


# Options were picked from a small sweep by static quality: no spills, wide loads, few extra
# instructions. Left to itself, LLVM splits 256 registers into 128 VGPRs and 128 AGPRs, and spills.
NO_AGPR: dict[str, Any] = {"llvm_fn_attrs": "amdgpu-agpr-alloc=0"}
CASES = dict(
    [
        *map(axpy_case, ("gfx942", "gfx950", "gfx1201")),
        gemm_case("gfx942", "f16", (128, 128, 64), warps=4, kpack=2),
        gemm_case("gfx942", "f16", (256, 256, 64), warps=8),
        gemm_case("gfx950", "f16", (128, 128, 64), warps=4),
        gemm_case("gfx950", "f16", (256, 256, 64), warps=8, **NO_AGPR),
        gemm_case("gfx950", "fp8", (256, 256, 128), warps=8, **NO_AGPR),
        gemm_case("gfx950", "mxfp4", (128, 128, 256), warps=4),
        gemm_case("gfx950", "mxfp4", (128, 128, 256), warps=4, shuffled=True),
        gemm_case("gfx950", "mxfp4", (256, 256, 256), warps=8, **NO_AGPR),
        gemm_case("gfx950", "mxfp4", (256, 256, 256), warps=8, shuffled=True, **NO_AGPR),
        gemm_case("gfx950", "mxfp8", (128, 128, 256), warps=4),
        gemm_case("gfx950", "mxfp8", (128, 128, 256), warps=4, shuffled=True),
        gemm_case("gfx950", "mxfp8", (256, 256, 128), warps=8, **NO_AGPR),
        # Two stages of this tile need 272 KiB of LDS, so it runs with one, and spills.
        gemm_case("gfx950", "mxfp8", (256, 256, 256), warps=8, stages=1, **NO_AGPR),
        gemm_case("gfx950", "mxfp8", (256, 256, 256), warps=8, stages=1, shuffled=True, **NO_AGPR),
        gemm_case("gfx1201", "f16", (128, 128, 64), warps=8),
    ]
)


class Built(NamedTuple):
    assembly: str
    code_object: bytes
    dynamic_lds: int
    cpu_seconds: float


def build(case: Case) -> Built:
    """Compile into an empty cache."""
    names = case.kernel.arg_names
    hints = {}
    for name, kind in case.arguments.items():
        if kind != "fp32":
            small_buffer = [["tt.pointer_range", 32]] if kind.startswith("*") and case.has_small_buffers else []
            hints[(names.index(name),)] = [["tt.divisibility", 16], *small_buffer]
    signature = {name: case.arguments.get(name, "constexpr") for name in names}
    source = ASTSource(case.kernel, signature, case.constants, hints)
    target = GPUTarget("hip", case.arch, 64 if case.arch.startswith("gfx9") else 32)
    with tempfile.TemporaryDirectory() as cache, knobs.cache.scope(), knobs.compilation.scope(), knobs.language.scope():
        knobs.cache.dir = cache
        knobs.compilation.disable_line_info = True  # keeps source paths out of the output
        knobs.language.default_fp_fusion = True  # the default, which warns unless it is set
        start = time.process_time()
        compiled = triton.compile(source, target, dict(case.options))
        seconds = time.process_time() - start
    return Built(compiled.asm["amdgcn"], compiled.asm["hsaco"], compiled.metadata.shared, seconds)


def shuffle_scales(plain: Any) -> Any:
    """[rows, k / 32] scales in the layout that the shuffled kernels read."""
    rows, blocks = plain.shape
    return plain.reshape(rows // 32, 2, 16, blocks // 8, 2, 4).transpose(0, 3, 5, 2, 4, 1).reshape(rows // 32, -1)


def gemm_launch(case: Case, a: Any, b: Any, c: Any, *scales: Any) -> tuple[int, list[Any]]:
    """The grid and arguments for contiguous arrays that are packed and laid out as the kernel reads them."""
    (m, n), k = c.shape, a.shape[1] * (2 if case.constants["MX"] == "e2m1" else 1)
    leading = [array.shape[1] for array in (a, b, c, *scales[:1])]
    return m // case.constants["BM"] * (n // case.constants["BN"]), [a, b, c, *scales, m, n, k, *leading, *SCRATCH]


def empty_gemm_launch(case: Case, m: int, n: int, k: int) -> tuple[int, list[Any]]:
    """A launch on untouched memory, for a profile. The sizes are padded to what the kernel can do."""
    import numpy as np  # Not at the top, where it would count towards Triton's cold start.

    constants = case.constants
    m, n, k = (-(-size // constants[tile]) * constants[tile] for size, tile in ((m, "BM"), (n, "BN"), (k, "BK")))
    k = max(k, constants["STAGES"] * constants["BK"])
    dtype, width = "f2" if case.arguments["a"] == "*fp16" else "u1", k // 2 if constants["MX"] == "e2m1" else k
    fold = 32 if constants["SHUFFLED"] else 1
    scales = [np.empty((rows // fold, k // 32 * fold), "u1") for rows in (m, n) if constants["MX"]]
    return gemm_launch(case, np.empty((m, width), dtype), np.empty((n, width), dtype), np.empty((m, n), "f2"), *scales)


def cold_seconds(name: str) -> float:
    """CPU seconds for a new interpreter to import Triton and produce this code object."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, __file__, "--compile-only", name], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def report(name: str, outdir: Path) -> dict[str, Any]:
    from attrs import asdict  # Not at the top, where they would count towards Triton's cold start.

    from rrfunc import emulator

    case = CASES[name]
    built = min((build(case) for _ in range(3)), key=lambda run: run.cpu_seconds)
    (outdir / f"{name}.s").write_text(built.assembly)
    (outdir / f"{name}.hsaco").write_bytes(built.code_object)
    return {
        "name": name,
        "triton": triton.__version__,
        "arch": case.arch,
        "constants": {k: v for k, v in case.constants.items() if v is not None},
        "options": case.options,
        "warm_cpu_s": round(built.cpu_seconds, 3),
        "cold_cpu_s": round(cold_seconds(name), 3),
        **asdict(emulator.resources(built.assembly)),
        "dynamic_lds_bytes": built.dynamic_lds,
        "main_loop": asdict(emulator.main_loop(built.assembly)),
        "whole_kernel": asdict(emulator.whole_kernel(built.assembly)),
    }


def main() -> None:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("outdir", type=Path, nargs="?")
    parser.add_argument("names", nargs="*", help="kernels to compile (default: all)")
    parser.add_argument("--list", action="store_true", help="print the kernel names")
    parser.add_argument("--compile-only", choices=CASES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.list:
        print(*CASES, sep="\n")
    elif args.compile_only:
        build(CASES[args.compile_only])
    elif args.outdir is None:
        parser.error("OUTDIR is required")
    elif unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"unknown kernel {', '.join(unknown)}; see --list")
    else:
        args.outdir.mkdir(parents=True, exist_ok=True)
        with (args.outdir / "kernels.jsonl").open("w") as log:
            for name in args.names or CASES:
                line = json.dumps(report(name, args.outdir))
                print(line, flush=True)
                print(line, file=log)


if __name__ == "__main__":
    main()
