"""Products that take each route to the tensor cores, on exactly summable data."""

from typing import Any, NamedTuple

import numpy as np

import rrfunc as rr
from rrfunc.runtime.specialise import describe
from rrfunc.runtime.variants import Traced, choose_variant

TARGET = "sm_90a"
HOPPER_PASSES = ("copy_operands", "add_bulk_stores", "keep_workgroups", "share_loads")
"""Those that seldom or never change a graph for another target."""


def values(shape, dtype, seed=0, transposed=False):
    numbers = np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype.numpy)
    return np.ascontiguousarray(numbers.swapaxes(-1, -2)).swapaxes(-1, -2) if transposed else numbers


def scaled(shape, dtype, axis, seed=0, layout=None):
    """Contiguous along K, as are its scales."""
    rows, depth = shape if axis else shape[::-1]
    scales = np.random.default_rng(seed).integers(126, 129, (rows, -(-depth // 32)), np.uint8)
    made = rr.BlockScaled(values((rows, depth), dtype, seed), scales, axis=1).with_layout(scales=layout)
    return made if axis else made.T


def variant(function, arguments, schedule):
    """What `jit` would compile for these arguments, found without a GPU."""
    specs, views = zip(*map(describe, arguments), strict=True)
    traced = Traced.of(function, specs)
    return choose_variant(traced, views, None, TARGET).variant(traced.command, TARGET, schedule)


def translated(function, arguments, schedule):
    chosen = variant(function, arguments, schedule)
    return rr.translate(chosen.command, TARGET, chosen.schedule)


def plain(a, b):
    return a @ b


def narrowed(a, b):
    return (a @ b).astype(rr.bf16)


def gated(a, b, bias, gate):
    return (rr.maximum(a @ b + bias, 0) * gate).astype(rr.fp8)


def paired(a, b, c):
    return (a @ b) * (a @ c), (a @ b).astype(rr.f16)


class Product(NamedTuple):
    """`layout` has a letter for each operand: "k" if it is contiguous along K, and "r" if across its rows."""

    sizes: tuple[int, ...]
    fields: dict[str, Any]
    types: tuple[Any, Any] = (rr.bf16, rr.bf16)
    layout: str = "kk"
    function: Any = narrowed
    blocks: tuple[bool, bool] = (False, False)
    scale_layout: Any = None

    @property
    def schedule(self):
        return rr.Schedule(**self.fields)

    def arguments(self):
        *batch, m, n, k = self.sizes
        a = scaled((m, k), self.types[0], 1, 0, self.scale_layout) if self.blocks[0] else None
        b = scaled((k, n), self.types[1], 0, 1) if self.blocks[1] else None
        a = a or values((*batch, m, k), self.types[0], 0, self.layout[0] == "r")
        b = b or values((*batch[1:], k, n), self.types[1], 1, self.layout[1] == "k")
        if self.function is gated:
            return a, b, values((n,), rr.f32, 2), values((m, n), rr.bf16, 3)
        return (a, b, values((k, n), self.types[1], 2)) if self.function is paired else (a, b)

    def expected(self, arguments):
        """By NumPy, in f32."""
        wide = np.int32 if self.types[0].is_integer else np.float32
        arrays = [each.dequantize() if isinstance(each, rr.BlockScaled) else each.astype(wide) for each in arguments]
        results = self.function(*(each.view(_Array) for each in arrays))
        return [np.asarray(each) for each in (results if isinstance(results, tuple) else (results,))]


class _Array(np.ndarray):
    def astype(self, dtype):
        return np.asarray(self).astype(getattr(dtype, "numpy", dtype))


def assert_results(found, expected):
    for got, wanted in zip(found if isinstance(found, tuple) else (found,), expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))


SMALL = {"tile": (64, 64, 64), "workgroups": 2, "stages": 2}
WIDE = {"tile": (128, 256, 64), "instruction": (64, 256, 16), "waves": (8, 1), "workgroups": 2}
FP8, FP4_BF16 = (rr.fp8, rr.bf8), (rr.fp4, rr.bf16)
IN_REGISTERS = {"instruction": (16, 8, 16), "waves": (4, 1), "workgroups": 1, "stages": 2}

PRODUCTS = {
    "default": Product((70, 72, 200), {}),
    "one stage": Product((70, 72, 200), SMALL | {"stages": 1}),
    "unrolled": Product((70, 72, 200), SMALL | {"stages": 3, "unroll": 3}),
    "across rows": Product((72, 136, 136), SMALL | {"tile": (64, 128, 64), "instruction": (64, 128, 16)}, layout="rr"),
    "across narrow rows": Product(
        (72, 104, 40), SMALL | {"tile": (64, 96, 32), "instruction": (64, 96, 16)}, layout="rr"
    ),
    "across narrowest rows": Product(
        (72, 56, 40), SMALL | {"tile": (64, 48, 16), "instruction": (64, 48, 16)}, layout="kr"
    ),
    "f16 to f32": Product((65, 68, 136), SMALL | {"tile": (64, 64, 128)}, (rr.f16, rr.f16), function=plain),
    "two warpgroups": Product((260, 264, 136), WIDE | {"cluster": (1, 1)}),
    "cluster along M": Product((260, 264, 136), WIDE | {"cluster": (2, 1)}, layout="kr"),
    "cluster along N": Product((130, 136, 200), SMALL | {"cluster": (1, 2)}),
    "several instructions for each wave": Product(
        (260, 72, 72), {"tile": (256, 64, 64), "instruction": (64, 32, 16), "waves": (4, 2)}
    ),
    "B first": Product((12, 136, 136), {"tile": (16, 64, 64), "instruction": (16, 64, 16)}),
    "fp8": Product((70, 136, 400), SMALL | {"tile": (64, 128, 256), "instruction": (64, 64, 32)}, FP8),
    "fp8 across rows": Product((80, 80, 144), {}, FP8, "kr"),
    "bytes": Product((70, 72, 272), {}, (rr.i8, rr.i8), function=plain),
    "unaligned": Product((67, 69, 131), {}),
    "unaligned across rows": Product((67, 69, 131), {}, layout="rr"),
    "ragged output": Product((130, 133, 72), SMALL | {"tile": (128, 96, 64)}, function=gated),
    "ragged outputs of two products": Product((70, 133, 72), SMALL | {"tile": (64, 128, 64)}, function=paired),
    "batches": Product((2, 3, 20, 24, 72), {}),
    "no depth": Product((16, 16, 0), {}),
    "vectors": Product((1, 1, 72), {}),
    "stream_k": Product((70, 136, 328), SMALL | {"stream_k": "standard", "workgroups": 4}),
    "stream_k in two tiles": Product((200, 136, 136), SMALL | {"stream_k": "two_tile", "workgroups": 5}),
    "split_k": Product((70, 32, 328), {"tile": (64, 32, 64), "split_k": 4}, function=gated),
    "split_k in clusters": Product((70, 32, 328), {"tile": (64, 32, 64), "split_k": 3, "cluster": (2, 1)}),
    "gated": Product((70, 144, 72), SMALL, function=gated),
    "two products": Product((70, 72, 136), {}, function=paired),
    "decoded first": Product((70, 72, 160), SMALL, (rr.fp4, rr.fp8), blocks=(True, True)),
    "fp6 decoded first": Product((20, 24, 96), {}, (rr.fp6, rr.bf16), blocks=(True, False)),
    "decoded in registers": Product(
        (70, 16, 1024), IN_REGISTERS | {"tile": (64, 16, 512)}, FP4_BF16, blocks=(True, False)
    ),
    "ragged scales": Product((70, 9, 288), IN_REGISTERS | {"tile": (128, 16, 128)}, FP4_BF16, blocks=(True, False)),
    **{
        f"shuffled scales, {rows} rows": Product(
            (70, 9, 288),
            {"instruction": (16, 8, 16), "tile": (rows, 16, 256)},
            FP4_BF16,
            blocks=(True, False),
            scale_layout=rr.pre_swizzle_scale_gfx950(),
        )
        for rows in (16, 32)
    },
    "decoded fp8 as B": Product(
        (9, 70, 160), {"instruction": (8, 16, 16), "tile": (16, 64, 64)}, (rr.bf16, rr.fp8), blocks=(False, True)
    ),
    "in the lanes": Product((35, 37, 41), {"tile": (32, 32, 8)}, (rr.f32, rr.f32), function=plain),
}
