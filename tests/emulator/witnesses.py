"""Triton kernels that exercise what the peer GEMMs do not. Triton's output is tested on real GPUs."""

import triton
import triton.language as tl
from triton.language import constexpr


@triton.jit
def tile(base, rows, columns, row_count, column_count, IS_TRANSPOSED: constexpr):
    if IS_TRANSPOSED:
        return tl.load(base + (rows[:, None] + columns[None, :] * row_count))
    return tl.load(base + (rows[:, None] * column_count + columns[None, :]))


@triton.jit
def product(a, b, c, k, SIZE: constexpr, BK: constexpr, K_IS_SLOW: constexpr, PRECISION: constexpr):
    """C = A B for one square tile. K is the contiguous axis of both inputs, or else of neither."""
    x = tl.arange(0, SIZE)
    total = tl.zeros((SIZE, SIZE), c.dtype.element_ty)
    for start in range(0, k, BK):
        ks = start + tl.arange(0, BK)
        left, right = tile(a, x, ks, SIZE, k, K_IS_SLOW), tile(b, ks, x, k, SIZE, not K_IS_SLOW)
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=c.dtype.element_ty)
    tl.store(c + (x[:, None] * SIZE + x[None, :]), total)


@triton.jit
def scaled_product(a, b, c, sa, sb, SIZE: constexpr, K: constexpr, A: constexpr, B: constexpr, B_PACKS_K: constexpr):
    """C = A B with a scale for each 32 k. A is [SIZE, K]; B is [SIZE, K], or [K, SIZE] if it packs along n."""
    x, blocks = tl.arange(0, SIZE), tl.arange(0, K // 32)
    KA: constexpr = K // 2 if A == "e2m1" else K
    KB: constexpr = K // 2 if B == "e2m1" else K
    left = tile(a, x, tl.arange(0, KA), SIZE, KA, False)
    if B_PACKS_K:
        right = tile(b, tl.arange(0, KB), x, KB, SIZE, True)
    else:
        right = tile(b, tl.arange(0, K), tl.arange(0, SIZE // 2), K, SIZE // 2, False)
    scale_a = None if A == "bf16" else tile(sa, x, blocks, SIZE, K // 32, False)
    scale_b = tile(sb, x, blocks, SIZE, K // 32, False)
    total = tl.dot_scaled(left, scale_a, A, right, scale_b, B, rhs_k_pack=B_PACKS_K)
    tl.store(c + (x[:, None] * SIZE + x[None, :]), total)


@triton.jit
def row_sums_of_product(a, b, sums, SIZE: constexpr):
    """Summing across the lanes of a matrix result takes lane swaps."""
    x = tl.arange(0, SIZE)
    tl.store(sums + x, tl.sum(tl.dot(tile(a, x, x, SIZE, SIZE, False), tile(b, x, x, SIZE, SIZE, True)), axis=1))


@triton.jit
def last_one_adds(x, partials, counter, total, histogram, BLOCK: constexpr, GROUPS: constexpr):
    """Each workgroup stores a sum and counts itself in; the last adds them. All add to a histogram too."""
    values = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(histogram + (values.to(tl.int32) & 7), values, sem="relaxed")
    tl.store(partials + tl.program_id(0), tl.sum(values))
    tl.debug_barrier()
    if tl.atomic_add(counter, 1, sem="acq_rel") == GROUPS - 1:
        tl.store(total, tl.sum(tl.load(partials + tl.arange(0, GROUPS), cache_modifier=".cv")))


@triton.jit
def narrow(x, y, BLOCK: constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i).to(y.dtype.element_ty))
