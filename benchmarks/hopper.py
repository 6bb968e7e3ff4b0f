"""Times rrfunc on a Hopper GPU beside cuBLAS, PyTorch and Triton, and checks each result.

python -m benchmarks.hopper [part of a row's name ...]
"""

import operator
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import triton

import rrfunc as rr
from benchmarks.peers.hopper import decoded, dot_scaled, triton_axpy

ROUNDS, PAUSE_SECONDS = 5, 0.3
FP8 = torch.float8_e4m3fn


class Work(NamedTuple):
    """`peers` makes the functions to time beside ours. `tolerance` is relative to each element and the typical one."""

    function: Callable
    arguments: tuple
    expected: torch.Tensor
    peers: Callable[[], dict[str, Callable]]
    tolerance: float = 2**-7
    milliseconds: int = 20
    """Of one measurement. After some 40 of large products, the card reaches its power limit and slows its clock."""


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def product(a, b):
    return (a @ b).astype(rr.bf16)


def gated(a, b, bias, gate):
    return (rr.silu(a @ b + bias) * gate).astype(rr.fp8)


def axpy(x, y):
    return 2 * x + y


def dense(m, n, k, layout="TN"):
    """In "TN", both operands are contiguous along K. In "NN" both are row-major, and in "NT" neither runs along K."""
    a = normal(k, m).T if layout == "NT" else normal(m, k)
    b = normal(n, k).T if layout == "TN" else normal(k, n)
    return Work(product, (a, b), a.float() @ b.float(), lambda: {"cuBLAS": lambda: a @ b})


def dense_fp8(m, n, k, function=product, dtype=torch.bfloat16):
    a, b, one = normal(m, k, dtype=FP8), normal(n, k, dtype=FP8).T, torch.ones((), device="cuda")
    peers = {"cuBLAS": lambda: torch._scaled_mm(a, b, one, one, out_dtype=dtype)}
    return Work(function, (a, b), a.float() @ b.float(), lambda: peers)


def dense_f32(size):
    a, b = normal(size, size, dtype=torch.float32), normal(size, size, dtype=torch.float32).T
    return Work(operator.matmul, (a, b), a.double() @ b.double(), lambda: {"cuBLAS": lambda: a @ b}, 2**-14)


def fused(size):
    arguments = normal(size, size) / size**0.5, normal(size, size).T, normal(size), normal(size, size)

    def eager(a, b, bias, gate):
        return (torch.nn.functional.silu(torch.addmm(bias, a, b)) * gate).to(FP8)

    def peers():
        modes = {"torch.compile": "default", "torch.compile, max-autotune": "max-autotune-no-cudagraphs"}
        compiled = {name: torch.compile(eager, mode=mode, dynamic=False) for name, mode in modes.items()}
        return {name: partial(function, *arguments) for name, function in {"eager": eager, **compiled}.items()}

    a, b, bias, gate = (each.float() for each in arguments)
    return Work(gated, arguments, torch.nn.functional.silu(a @ b + bias) * gate, peers, 2**-3)


def mx(rows, k, dtype):
    """The codes, their scales, and both as a `BlockScaled`."""
    packed = torch.randint(0, 256, (rows, k // 2), dtype=torch.uint8, device="cuda")
    codes = packed if dtype is rr.fp4 else normal(rows, k, dtype=FP8)
    scales = torch.randint(124, 130, (rows, k // 32), dtype=torch.uint8, device="cuda")
    return codes, scales, rr.BlockScaled(codes, scales, axis=1, dtype=dtype)


def scaled(size, dtype):
    (*a, ours_a), (*b, ours_b) = mx(size, size, dtype), mx(size, size, dtype)

    def peers():
        return {"Triton dot_scaled": dot_scaled(*a, *b), "decoding, then cuBLAS": lambda: decoded(*a) @ decoded(*b).T}

    return Work(product, (ours_a, ours_b.T), decoded(*a).float() @ decoded(*b).float().T, peers)


def scaled_weights(m, n, k):
    (*weights, ours), x = mx(m, k, rr.fp4), normal(n, k)
    wide = decoded(*weights)

    def peers():
        triton_peer = {"Triton dot_scaled": dot_scaled(*weights, x, weights[1])} if n == 16 else {}
        return triton_peer | {"cuBLAS on bf16 weights": lambda: wide @ x.T}

    return Work(product, (ours, x.T), wide.float() @ x.float().T, peers)


def elementwise(count):
    """The copy moves as many bytes."""
    x, y, source, copy = (normal(size, dtype=torch.float32) for size in (count, count, 3 * count // 2, 3 * count // 2))
    peers = {"device copy": lambda: copy.copy_(source), "eager": lambda: torch.add(y, x, alpha=2)}
    return Work(axpy, (x, y), 2 * x + y, lambda: peers, 2**-22)


def general(ours, theirs, *shapes):
    """`theirs` is the same function in PyTorch. Values stay near 1, and the peers round each step to bf16."""
    first, *weights = (normal(*shape) for shape in shapes)
    arguments = first, *(each.T / each.shape[1] ** 0.5 for each in weights)

    def peers():
        forms = {"eager": theirs, "torch.compile": torch.compile(theirs, dynamic=False)}
        return {name: partial(function, *arguments) for name, function in forms.items()}

    return Work(ours, arguments, theirs(*(each.float() for each in arguments)), peers, 2**-5)


def swiglu(x, gate, up):
    return (rr.silu(x @ gate) * (x @ up)).astype(rr.bf16)


def torch_swiglu(x, gate, up):
    return torch.nn.functional.silu(x @ gate) * (x @ up)


SQUARE, WIDE = (4096, 4096), (14336, 4096)
ROWS = {
    "bf16 4096^3": partial(dense, 4096, 4096, 4096),
    "bf16 8192^3": partial(dense, 8192, 8192, 8192),
    "bf16 8192^3, at the power limit": lambda: dense(8192, 8192, 8192)._replace(milliseconds=500),
    "fp8 4096^3": partial(dense_fp8, 4096, 4096, 4096),
    "fp8 4096^3 to f32, summed exactly": partial(dense_fp8, 4096, 4096, 4096, operator.matmul, torch.float32),
    "fp8 8192^3": partial(dense_fp8, 8192, 8192, 8192),
    "bf16 4096^3, bias, SiLU, gate, to fp8": partial(fused, 4096),
    "bf16 4095 x 4097 x 4099": partial(dense, 4095, 4097, 4099),
    "bf16 256 x 256 x 65536": partial(dense, 256, 256, 65536),
    "bf16 16 x 8192 x 8192": partial(dense, 16, 8192, 8192),
    "MXFP4 8192^3": partial(scaled, 8192, rr.fp4),
    "MXFP8 8192^3": partial(scaled, 8192, rr.fp8),
    "MXFP4 x bf16 8192 x 16 x 8192": partial(scaled_weights, 8192, 16, 8192),
    "f32 4096^3": partial(dense_f32, 4096),
    "f32 2x + y, 2^28 elements": partial(elementwise, 1 << 28),
    "bf16 SwiGLU, 4096 x 14336 x 4096": partial(general, swiglu, torch_swiglu, SQUARE, WIDE, WIDE),
    "bf16 SwiGLU, 16 x 14336 x 4096": partial(general, swiglu, torch_swiglu, (16, 4096), WIDE, WIDE),
    "bf16 (x + 1) @ w, 4096^3": partial(
        general, lambda x, w: product(x + 1, w), lambda x, w: (x + 1) @ w, *[SQUARE] * 2
    ),
    "bf16 a @ b @ c, 4096^3": partial(
        general, lambda a, b, c: product(product(a, b), c), lambda a, b, c: a @ b @ c, *[SQUARE] * 3
    ),
    "bf16 row sums, 16384 x 8192": partial(general, lambda x: x.sum(-1), lambda x: x.sum(-1), (16384, 8192)),
    "bf16 column sums, 16384 x 8192": partial(general, lambda x: x.sum(0), lambda x: x.sum(0), (16384, 8192)),
    "bf16 sum of 2^27 elements": partial(general, lambda x: x.sum(), lambda x: x.sum(), (1 << 27,)),
}
OTHER_SHAPES = [
    *[(768, 768, 768, "NN"), (1800, 2200, 2600, "TN"), (6000, 3000, 1000, "NN"), (32, 28672, 8192, "TN")],
    *[(4, 5120, 13824, "NN"), (16384, 1280, 320, "TN"), (200, 12288, 4096, "TN"), (1024, 3072, 32768, "NT")],
    *[(2048, 32001, 2048, "TN"), (999, 1001, 5003, "TN")],
]
ROWS |= {f"other: bf16 {m} x {n} x {k} {layout}": partial(dense, m, n, k, layout) for m, n, k, layout in OTHER_SHAPES}


def microseconds(function, milliseconds):
    """The median, by the GPU's events, with the L2 cache flushed before each launch.

    The pause lets the clocks recover from the last measurement.
    """
    time.sleep(PAUSE_SECONDS)
    return 1e3 * triton.testing.do_bench(function, warmup=milliseconds / 5, rep=milliseconds, return_mode="median")


def check(result, work):
    expected = work.expected
    bound = work.tolerance * (expected.abs() + expected.abs().mean())
    if wrong := int((~((result.float() - expected).abs() <= bound)).sum()):
        raise AssertionError(f"{wrong} of {expected.numel()} elements are wrong")


def measure(name):
    """Ours and the peers take turns, so that all meet the same clocks."""
    work = ROWS[name]()
    functions = {"rrfunc": partial(rr.jit(work.function), *work.arguments), **work.peers()}
    for function in functions.values():
        function()
    check(functions["rrfunc"](), work)
    rounds = [[microseconds(function, work.milliseconds) for function in functions.values()] for _ in range(ROUNDS)]
    ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
    for peer, taken in zip(list(functions)[1:], theirs, strict=True):
        print(f"| {name} | {ours:.1f} | {peer} | {taken:.1f} | {taken / ours:.2f}x |", flush=True)


def host_microseconds(function, calls=500):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return 1e6 * (time.perf_counter() - start) / calls


def measure_host():
    """Repeated calls on small arrays, into given outputs."""
    x, y, out = (normal(4096, dtype=torch.float32) for _ in range(3))
    a, b, d = (normal(128, 128) for _ in range(3))
    functions = {
        "rrfunc, 2x + y": partial(rr.jit(axpy), x, y, out=out),
        "Triton, 2x + y": partial(triton_axpy, x, y, out),
        "rrfunc, a product": partial(rr.jit(product), a, b, out=d),
        "cuBLAS through PyTorch": partial(torch.matmul, a, b, out=d),
    }
    rounds = [[host_microseconds(function) for function in functions.values()] for _ in range(2 * ROUNDS + 1)]
    print("\n| Call | Host time, us |\n|---|---|")
    for name, times in zip(functions, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):.1f} |")


def main():
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}\n")
    print("| Work (M x N x K) | rrfunc, us | Peer | Peer, us | Speed |\n|---|---|---|---|---|")
    for name in ROWS:
        if any(part in name for part in sys.argv[1:] or [""]):
            measure(name)
    measure_host()


if __name__ == "__main__":
    main()
