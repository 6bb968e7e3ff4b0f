"""Functions that are more than products and an epilogue, on exactly summable data."""

from typing import Any, NamedTuple

import numpy as np

import rrfunc as rr


def values(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


class Function(NamedTuple):
    """It takes `launches` on a target that copies no operand."""

    function: Any
    arguments: tuple
    launches: int
    schedule: rr.Schedule | None = None

    @property
    def expected(self):
        with np.errstate(all="ignore"):
            return self.function(*(each.astype(np.float64) for each in self.arguments))


def swiglu(x, gate, up):
    return rr.relu(x @ gate) * (x @ up)


def residuals(x, w):
    for _ in range(3):
        x = x + rr.clip(x @ w, -1, 1).astype(x.dtype)
    return x


X, W, V = values(20, 72), values(72, 24), values(24, 17)
LONG = values(9, 5000, dtype=np.float32)
SWIGLU = values(40, 256), values(256, 48), -values(256, 48)[::-1].copy()

FUNCTIONS = {
    "computed operand": Function(lambda x, w: (x + 1) @ w, (X, W), 1),
    "operands that are not 0 past K": Function(lambda x, w: (2 - x) @ (w + 1), (X, W), 1),
    "an operand that is infinite at 0": Function(lambda x, w: (4 / x) @ w, (np.abs(X) // 2 + 1, W), 1),
    "computed operands of no depth": Function(lambda x, w: (x + 1) @ (w + 1), (values(20, 0), values(0, 24)), 1),
    "operand of two tensors": Function(lambda x, y, w: (x + y) @ w, (X, values(72), W), 2),
    "chain": Function(lambda a, b, c: a @ b @ c, (X, W, V), 2),
    "chain on the right": Function(lambda a, b, c: a @ (b @ c).astype(a.dtype), (X, W, V), 2),
    "residuals": Function(residuals, (values(20, 24), values(24, 24)), 5),
    "broadcast product": Function(lambda x, w: x * (x @ w), (X, values(72, 1)), 2),
    "moved product": Function(lambda a, b: (a @ b).transpose(2, 0, 1), (values(3, 5, 16), values(3, 16, 7)), 2),
    "row sums": Function(lambda x: x.sum(-1), (values(37, 300),), 1),
    "column sums": Function(lambda x: np.sum(x + 1, axis=0), (values(137, 40),), 1),
    "sum of all": Function(lambda x: x.sum(), (values(37, 30, dtype=np.int8),), 2),
    "sum of nothing": Function(lambda x: (x + 1).sum(-1), (values(4, 0),), 1),
    "maxima below 0": Function(lambda x: (x - 5).max(1), (values(3, 70, 5),), 1),
    "centred rows": Function(lambda x: x - x.min(-1, keepdims=True), (LONG,), 2),
    "sums of a product": Function(lambda a, b: (a @ b).sum(-1), (X, W), 2),
    "split sums": Function(lambda x: x.sum(-1), (LONG,), 2, rr.Schedule(split_k=3)),
    "streamed maxima": Function(lambda x: (x - 5).max(-1), (LONG,), 1, rr.Schedule(stream_k="standard", workgroups=4)),
    "swiglu": Function(swiglu, SWIGLU, 1),
    "split swiglu": Function(swiglu, SWIGLU, 2, rr.Schedule(split_k=3)),
    "streamed swiglu": Function(swiglu, SWIGLU, 1, rr.Schedule(tile=(64, 64, 64), stream_k="standard", workgroups=3)),
    "persistent swiglu": Function(
        swiglu, (values(200, 256), *SWIGLU[1:]), 1, rr.Schedule(tile=(64, 64, 64), workgroups=3)
    ),
}
