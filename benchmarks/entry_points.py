"""Time every public entry on a small and a large input: python benchmarks/entry_points.py [GROUP...]

Each figure is the least CPU time of several runs, so other work on the machine does not count.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import rrfunc as rr
from rrfunc.codegen import llvm
from rrfunc.codegen.module import generate

TARGET, DEVICE = "gfx950", "emulator:gfx950"
RANDOM = np.random.default_rng(0)
IDLE_DRIVER = """
static long next = 1L << 40;
int hipMalloc(long *address) { *address = next += 1L << 32; return 0; }
int hipGetDeviceCount(int *count) { *count = 1; return 0; }
int hipGetDevice(int *index) { *index = 0; return 0; }
int hipGetDevicePropertiesR0600(char *properties) { __builtin_memcpy(properties + 1160, "gfx950", 7); return 0; }
""" + "".join(
    f"int hip{name}() {{ return 0; }}\n"
    for name in ("Free", "MemcpyHtoD", "DeviceSynchronize", "ModuleLoadData", "ModuleGetFunction", "ModuleLaunchKernel")
)


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def least(work, budget=0.3):
    """Quick work is timed in batches of a millisecond or more."""
    times, batch = [], 1
    work()
    while len(times) < 3 or sum(times) * batch < budget:
        start = cpu_seconds()
        for _ in range(batch):
            work()
        if (spent := cpu_seconds() - start) < 1e-3:
            times, batch = [], 4 * batch
        else:
            times.append(spent / batch)
    return min(times)


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def without_cache(work):
    def run():
        with patch.dict(os.environ, RRFUNC_CACHE_BYTES="0"):
            work()

    return run


def axpy(a, x, y):
    return a * x + y


def product(a, b):
    return (a @ b.T).astype(rr.f16)


def normal(size):
    return RANDOM.standard_normal((size, size), np.float32)


def plain_quantize(values):
    """The same MXFP4 elements by the plain ml_dtypes expression, which does not even pack them."""
    blocks = values.reshape(len(values), -1, 32)
    scales = np.exp2(np.floor(np.log2(np.abs(blocks).max(-1, keepdims=True))) - 2)
    return np.clip(blocks / scales, -6, 6).astype(rr.fp4.numpy)


def starting(is_large):
    """a new process"""
    if not is_large:
        yield "python alone", python("-c", "pass")
        yield "import rrfunc", python("-c", "import rrfunc")
        yield "rrfunc --help", python("-m", "rrfunc", "--help")
    size, tile = (512, "256x256x256") if is_large else (64, "64x64x128")
    types = "--type_A fp4 --type_B fp4 --type_C half --type_D half --scale_A Separate --scale_B Separate"
    flags = f"gemm --arch {TARGET} {types} --trans_A T --trans_B N --wgts {tile} --M {size} --N {size} --K {2 * size}"
    yield "rrfunc gemm generate, cold cache", without_cache(python("-m", "rrfunc", *flags.split(), "generate"))
    yield "rrfunc gemm generate, warm cache", python("-m", "rrfunc", *flags.split(), "generate")
    yield "rrfunc gemm generate validate", python("-m", "rrfunc", *flags.split(), "generate", "validate")


def compiling(is_large):
    """a * x + y; MXFP4 GEMM with a 256x256x256 tile"""
    if is_large:
        data = rr.Tensor(rr.fp4, 2, align=16, multiples=(1, 128))
        scaled = rr.ScaledTensor(data, rr.Tensor(rr.e8m0, 2, align=16, multiples=(1, 4)), axis=1)
        tracing, schedule = partial(rr.trace, product, scaled, scaled), rr.Schedule(tile=(256, 256, 256))
    else:
        vector = rr.Tensor(rr.f32, 1, align=16)
        tracing, schedule = partial(rr.trace, axpy, rr.Scalar(rr.f32), vector, vector), None
    command = tracing()
    compile_it = partial(rr.compile, command, TARGET, schedule)
    yield "trace", tracing
    yield "translate", partial(rr.translate, command, TARGET, schedule)

    # A graph remembers what was derived from it, so each run of the passes starts from a new one.
    seconds = defaultdict(list)
    for _ in range(5):
        graph = rr.translate(command, TARGET, schedule)
        for name, run in zip(rr.default_pipeline().names, rr.default_pipeline(), strict=True):
            start = cpu_seconds()
            graph = run(graph)
            seconds[name].append(cpu_seconds() - start)
    for name, times in seconds.items():
        yield f"pass {name}", min(times)

    kernel = compile_it()
    yield "verify, lowered", partial(rr.verify, graph)
    yield "str(graph), lowered", partial(str, graph)
    yield "LLVM text", partial(generate, graph)
    yield "LLVM to code object", partial(llvm.code_object, kernel.llvm_ir, graph.target)
    yield "compile, cold cache", without_cache(compile_it)
    yield "compile, a user's pipeline, warm cache", partial(compile_it, rr.default_pipeline())
    yield "compile, disk-cache hit", compile_it
    yield "report", lambda: str(compile_it().report)
    path = Path(os.environ["RRFUNC_CACHE_DIR"], "saved")
    yield "save", partial(kernel.save, path)
    yield "load", partial(rr.load, path)


def numerics(is_large):
    """64 x 64; 4096 x 4096"""
    values = normal(4096 if is_large else 64)
    scaled, layout = rr.quantize(values, rr.fp4), rr.pre_swizzle_scale_gfx950()
    elements, swizzled = scaled.stored_data.unpack(), rr.apply_layout(scaled.scales, layout)
    assert np.array_equal(plain_quantize(values).reshape(values.shape), elements)
    yield "the plain ml_dtypes expression", partial(plain_quantize, values)
    for dtype in (rr.fp4, rr.fp6, rr.fp8):
        yield f"quantize to {dtype}", partial(rr.quantize, values, dtype)
    yield "quantize to fp4 along axis 0", partial(rr.quantize, values, rr.fp4, 0)
    yield "dequantize", scaled.dequantize
    yield "pack fp4", partial(rr.pack, elements)
    yield "pack fp4 along axis 0", partial(rr.pack, elements, 0)
    yield "unpack fp4", partial(rr.unpack, scaled.data, rr.fp4)
    yield "BlockScaled from packed arrays", partial(rr.BlockScaled, scaled.data, scaled.scales, dtype=rr.fp4)
    yield "swizzle scales", partial(scaled.with_layout, layout)
    yield "undo the swizzle", partial(rr.undo_layout, swizzled, layout, scaled.scales.shape)
    yield "pre-tile fp4 data", partial(scaled.with_layout, data=rr.pre_tile(16, 64))


def running(is_large):
    """64 x 64; 512 x 512"""
    x = normal(512 if is_large else 64)
    scaled, fused = rr.quantize(x, rr.fp4), rr.jit(axpy, DEVICE)
    for name, function, arguments in (("a * x + y", axpy, (2.0, x, x)), ("MXFP4 GEMM", product, (scaled, scaled))):
        jitted = rr.jit(function, DEVICE)
        flat = [each.ravel() if each is x else each for each in arguments]
        variant, kernel = jitted.variant(*flat)[0], jitted.kernel(*arguments)
        graph = rr.translate(variant.command, TARGET, variant.schedule)
        yield f"interpret {name}", partial(rr.interpret, graph, *flat)
        yield f"interpret {name}, lowered", partial(rr.interpret, rr.default_pipeline()(graph), *flat)
        yield f"emulate {name}", partial(jitted, *arguments)
        yield f"profile {name}", partial(kernel.profile, *arguments)
    yield "matmul, MXFP4, emulated", partial(rr.matmul, scaled, scaled.T, device=DEVICE)
    yield "jit, finding the kernel", partial(fused.kernel, 2.0, x, x)


def install_idle_driver(root):
    """With no GPU, the real hip-python runs over a library that does nothing, which leaves our share of a launch."""
    (root / "lib").mkdir()
    (root / "idle.c").write_text(IDLE_DRIVER)
    build = "-m ziglang cc -O1 -shared -nostdlib -fPIC -Wl,-soname,libamdhip64.so -o lib/libamdhip64.so idle.c"
    python(*build.split())(cwd=root)
    os.environ["ROCM_PATH"] = str(root)
    print("\nThere is no GPU, so the driver's own time is not in the next table.")


def launching(is_large):
    """the host's share on a GPU; 64 x 64; 4096 x 4096"""
    size = 4096 if is_large else 64
    x, y, out = (rr.to_device(normal(size)) for _ in range(3))
    scaled, fused = rr.to_device(rr.quantize(normal(size), rr.fp4)), rr.jit(axpy)
    kernel, transposed = fused.kernel(2.0, x, y), scaled.T
    yield "kernel(a, x, y, out=)", partial(kernel, 2.0, x, y, out=out)
    yield "jit(f)(a, x, y, out=)", partial(fused, 2.0, x, y, out=out)
    yield "matmul(MXFP4, MXFP4, out=)", partial(rr.matmul, scaled, transposed, out=out)

    def unseen():
        with patch.object(fused._repeater, "_launches", {}):
            fused(2.0, x, y, out=out)

    yield "jit(f), full check", unseen


def show(seconds):
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-4 else f"{seconds * 1e3:.{2 if seconds < 0.01 else 0}f} ms"


def table(group):
    rows = defaultdict(lambda: [None, None])
    for is_large in (False, True):
        for name, work in group(is_large):
            rows[name][is_large] = least(work) if callable(work) else work
    print(f"\n| {group.__name__.title()}: {group.__doc__} | Small | Large |\n|---|--:|--:|")
    for name, (small, large) in rows.items():
        print(f"| {name} | {show(small)} | {show(large)} |", flush=True)


def main(*wanted):
    has_gpu = any(map(os.path.exists, ("/dev/kfd", "/dev/nvidiactl")))
    groups = [starting, compiling, numerics, running, *[launching] * bool(has_gpu or find_spec("hip"))]
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, RRFUNC_CACHE_DIR=folder):
        for group in groups:
            if group.__name__ in wanted or not wanted:
                if group is launching and not has_gpu:
                    install_idle_driver(Path(folder))
                table(group)


if __name__ == "__main__":
    main(*sys.argv[1:])
