"""The peers on a Hopper GPU that PyTorch does not have ready: Triton's block-scaled dot, and a decoder for cuBLAS."""

import torch
import triton
import triton.language as tl

_FORMATS = {torch.uint8: "e2m1", torch.float8_e4m3fn: "e4m3", torch.bfloat16: "bf16"}
_LARGE_TILES = [(128, 128, 128, 8), (128, 256, 64, 8), (128, 256, 128, 8), (128, 128, 64, 4), (256, 128, 64, 8)]
_NARROW_TILES = [(64, 16, 256, 4), (64, 16, 512, 4), (32, 16, 256, 2), (64, 16, 128, 4), (32, 16, 512, 2)]


@triton.jit
def _scaled_product(
    a, scales_a, b, scales_b, d, M, N, K,
    FA: tl.constexpr, FB: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    PA: tl.constexpr = 2 if FA == "e2m1" else 1
    PB: tl.constexpr = 2 if FB == "e2m1" else 1
    rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
    row, column = tl.swizzle2d(tl.program_id(0) // columns, tl.program_id(0) % columns, rows, columns, 8)
    m, n = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN)
    a += m[:, None] * (K // PA) + tl.arange(0, BK // PA)[None, :]
    b += n[None, :] * (K // PB) + tl.arange(0, BK // PB)[:, None]
    scales_a += m[:, None] * (K // 32) + tl.arange(0, BK // 32)[None, :]
    scales_b += n[:, None] * (K // 32) + tl.arange(0, BK // 32)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        if FB == "bf16":
            total = tl.dot_scaled(tl.load(a), tl.load(scales_a), FA, tl.load(b), None, FB, total, fast_math=True)
        else:
            total = tl.dot_scaled(
                tl.load(a), tl.load(scales_a), FA, tl.load(b), tl.load(scales_b), FB, total, fast_math=True
            )
        a += BK // PA
        b += BK // PB
        scales_a += BK // 32
        scales_b += BK // 32
    tl.store(d + m[:, None] * N + n[None, :], total.to(tl.bfloat16))


def dot_scaled(a, scales_a, b, scales_b):
    """The fastest of several tiles and depths, as a function. Both operands are (rows, K), and fp4 is in bytes."""
    m, n, k = len(a), len(b), 32 * scales_a.shape[1]
    d = torch.empty(m, n, device="cuda", dtype=torch.bfloat16)
    timed = []
    for bm, bn, bk, warps in _NARROW_TILES if n == 16 else _LARGE_TILES:
        for stages in (3, 5) if n == 16 else (3,):

            def run(bm=bm, bn=bn, bk=bk, warps=warps, stages=stages):
                formats = _FORMATS[a.dtype], _FORMATS[b.dtype]
                launch = _scaled_product[(m // bm * (n // bn),)]
                launch(a, scales_a, b, scales_b, d, m, n, k, *formats, bm, bn, bk, num_warps=warps, num_stages=stages)
                return d

            try:
                timed.append((triton.testing.do_bench(run, warmup=5, rep=20, return_mode="median"), run))
            except triton.OutOfResources:
                continue
    return min(timed, key=lambda each: each[0])[1]


@triton.jit
def _decode(codes, scales, out, IS_FP4: tl.constexpr, BLOCKS: tl.constexpr):
    block = tl.program_id(0) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    scale = (tl.load(scales + block).to(tl.int32) << 23).to(tl.float32, bitcast=True)
    if IS_FP4:
        pairs = tl.load(codes + block * 16 + tl.arange(0, 16)[None, :]).to(tl.uint16)
        code = tl.interleave(pairs & 15, pairs >> 4)
        value = ((code & 7) << 9 | (code & 8) << 12).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 16384.0
    else:
        value = tl.load(codes + block * 32 + tl.arange(0, 32)[None, :]).to(tl.float32)
    tl.store(out + block * 32 + tl.arange(0, 32)[None, :], (value * scale).to(tl.bfloat16))


@triton.jit
def _axpy(x, y, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, 2 * tl.load(x + index, index < count) + tl.load(y + index, index < count), index < count)


def triton_axpy(x, y, out):
    _axpy[(-(-len(x) // 1024),)](x, y, out, len(x), 1024)


def decoded(codes, scales):
    """An MX matrix as bf16, in one pass over memory."""
    out = torch.empty(len(scales), 32 * scales.shape[1], device="cuda", dtype=torch.bfloat16)
    _decode[(scales.numel() // 128,)](codes, scales, out, codes.dtype == torch.uint8, 128)
    return out
