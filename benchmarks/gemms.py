"""Our side of the GEMM benchmarks: commands with the assumptions that Triton's kernels get, and data for them."""

from dataclasses import dataclass
from math import gcd

import rrfunc as rr
from rrfunc.numerics.layouts import pre_swizzle_scale_gfx950

TYPES = {"f16": rr.f16, "bf16": rr.bf16, "fp8": rr.fp8, "mxfp8": rr.fp8, "mxfp4": rr.fp4}


def product(a, b):
    return (a @ b).astype("float16")


def with_epilogue(a, b, bias):
    return rr.silu(a @ b + bias).astype("float16")


@dataclass(frozen=True)
class Gemm:
    """Sizes are launch arguments. M and N are multiples of 16 and K of the K tile, unless `ragged`.

    For a `shape`, the kernel assumes only the powers of two, up to those, that divide its sizes.
    """

    target: str
    kind: str
    tile: tuple[int, int, int] | None = None
    shuffled: bool = False
    transposes: str = "TN"
    ragged: bool = False
    fused: bool = False
    shape: tuple[int, int, int] | None = None

    @property
    def is_scaled(self):
        return self.kind.startswith("mx")

    @property
    def layout(self):
        return pre_swizzle_scale_gfx950() if self.shuffled else None

    @property
    def multiples(self):
        if self.ragged:
            return 1, 1, 32 if self.is_scaled else 1
        most = 16, 16, self.tile[2] if self.tile else 128
        return tuple(map(gcd, most, self.shape or most))

    def _is_along_k(self, side):
        return self.transposes[side] == "TN"[side]

    def _spec(self, side):
        order = 1 if side == 0 else -1
        strides = ((None, 1) if self._is_along_k(side) else (1, None))[::order]
        multiples = (self.multiples[side], self.multiples[2])[::order]
        data = rr.Tensor(TYPES[self.kind], 2, strides=strides, align=16, multiples=multiples)
        if not self.is_scaled:
            return data
        scales = rr.Tensor(rr.e8m0, 2, strides=None if self.shuffled else strides, align=16, layout=self.layout)
        return rr.ScaledTensor(data, scales, axis=1 - side)

    def command(self):
        if self.fused:
            return rr.trace(with_epilogue, self._spec(0), self._spec(1), rr.Tensor(rr.f32, 1, align=16))
        return rr.trace(product, self._spec(0), self._spec(1))

    def compile(self, **fields):
        return rr.compile(self.command(), self.target, rr.Schedule(tile=self.tile, **fields))

    def arguments(self, m, n, k, random=None):
        """Exactly summable data, or with no generator, untouched memory for a profile."""
        import numpy as np  # Not at the top, where it would count towards a cold start.

        operands = [self._operand(rows, k, side, random) for side, rows in enumerate((m, n))]
        return [*operands, np.ones(n, np.float32)] if self.fused else operands

    def _operand(self, rows, k, side, random):
        import numpy as np

        from rrfunc.arrays.stored import Stored

        def stored(dtype, depth, draw, layout=None):
            shape, axis = (rows, depth)[:: -1 if side else 1], 1 - side if layout or self._is_along_k(side) else side
            if random is not None:
                return Stored.of(draw(shape).astype(dtype.numpy), axis, layout)
            lines, width = layout.stored_shape(rows, depth) if layout else (shape[1 - axis], shape[axis])
            size = -(-width * dtype.bits // 8)
            storage = np.empty((lines, size + -size % 16), np.uint8)[:, :size]
            storage = storage.view(dtype.numpy) if dtype.bits >= 8 else storage
            return Stored(storage if layout or axis else storage.T, dtype, shape, axis, layout)

        data = stored(TYPES[self.kind], k, lambda shape: random.integers(-2, 3, shape))
        if not self.is_scaled:
            return data
        scales = stored(rr.e8m0, -(-k // 32), lambda shape: 2.0 ** random.integers(-2, 1, shape), self.layout)
        return rr.BlockScaled(data, scales, 1 - side)

    def check(self, kernel):
        """Run the machine code on the emulator, over several tiles and K iterations, and compare with NumPy."""
        import numpy as np

        tile = kernel.schedule.tile
        sizes = tile[0] + 64, tile[1] + 32, 6 * max(tile[2], 64)
        sizes = [size - multiple for size, multiple in zip(sizes, self.multiples, strict=True)]
        arguments = self.arguments(*sizes, np.random.default_rng(0))
        values = [each.dequantize() if self.is_scaled else each.unpack() for each in arguments[:2]]
        expected = (with_epilogue if self.fused else product)(*(each.astype("f4") for each in values), *arguments[2:])
        result = kernel(*arguments, device=f"emulator:{self.target}")
        np.testing.assert_allclose(result, expected, rtol=2e-3 * self.fused, atol=1e-6 * self.fused)


def twin_of(name):
    """Ours for one of Triton's, which has a name such as mxfp4_256x256x256_shuffled_gfx950."""
    kind, tile, *shuffled, target = name.split("_")
    return Gemm(target, kind, tuple(map(int, tile.split("x"))), bool(shuffled))
