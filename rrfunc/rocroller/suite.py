"""The GEMMs of `rrfunc selftest`: small ones for each option, the kernels of models' layers, and large ones to time."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from attrs import evolve

from rrfunc.ir.schedule import LOAD_PATHS, STORE_PATHS
from rrfunc.rocroller.job import Generated
from rrfunc.rocroller.options import STREAM_K_NAMES, Settings
from rrfunc.rocroller.problem import problem_of

MODEL_LAYERS = {
    "Llama 3 8B, QKV": (1, 6144, 4096),
    "Llama 3 8B, down": (4, 4096, 14336),
    "Llama 3 8B, gate and up": (16, 28672, 4096),
    "Llama 3 8B, output": (128, 4096, 4096),
    "Llama 3 8B, vocabulary": (32, 128256, 4096),
    "Llama 3 8B, down (prefill)": (2048, 4096, 14336),
    "Llama 3 70B, QKV": (64, 10240, 8192),
    "Llama 3 70B, down": (256, 8192, 28672),
    "Llama 3 70B, gate and up": (4096, 57344, 8192),
    "Llama 3 70B, output": (16384, 8192, 8192),
    "Llama 3.1 405B, down": (8, 16384, 53248),
    "Llama 3.1 405B, QKV": (8192, 18432, 16384),
    "Llama 2 7B, up": (512, 11008, 4096),
    "Llama 2 7B, down": (1000, 4096, 11008),
    "Qwen2.5 7B, up": (48, 18944, 3584),
    "Qwen2.5 72B, up": (3000, 29568, 8192),
    "DeepSeek-V3, expert up": (96, 4096, 7168),
    "DeepSeek-V3, expert down": (384, 7168, 2048),
    "DeepSeek-V3, query up": (1024, 24576, 1536),
    "Mixtral 8x7B, router": (4096, 8, 4096),
    "GPT-2, QKV": (1024, 2304, 768),
    "GPT-2, vocabulary": (8192, 50257, 768),
    "BERT large, down": (16384, 1024, 4096),
    "Gemma 2 9B, up": (2, 14336, 3584),
}
"""Tokens, output features and input features."""
_WIDEST_MULTIPLE = 32
"""That a kernel of the suite assumes of a size: 16 bytes of fp4."""


class Case(NamedTuple):
    name: str
    settings: Settings
    is_benchmark: bool = False
    is_layer: bool = False
    """The settings choose the kernel, which then runs a smaller problem."""


def _sized(m: int, n: int, k: int) -> Settings:
    return {"M": m, "N": n, "K": k}


def _typed(a: str, b: str | None = None) -> Settings:
    """A name that starts with `mx` has a scale for each block."""
    settings: Settings = {"trans_A": "T"}
    for side, name in zip("AB", (a, b or a), strict=True):
        settings |= {f"type_{side}": name.removeprefix("mx"), f"scale_{side}": "Separate" if "mx" in name else "None"}
    return settings


def cases() -> Iterator[Case]:
    aligned, half = _sized(272, 144, 640), _typed("half")
    for name in ("half", "bf16", "float", "double", "int8", "fp8", "bf8", "mxfp8", "mxfp6", "mxfp4"):
        yield Case(name, _typed(name) | aligned)
        yield Case(f"{name}, odd sizes", _typed(name) | _sized(131, 67, 203))
    for a, b in (("bf16", "mxfp4"), ("mxfp8", "mxfp4"), ("fp8", "bf8")):
        yield Case(f"{a} x {b}", _typed(a, b) | aligned)
    for name, (a, b) in product(("half", "fp8", "mxfp4"), (("N", "N"), ("N", "T"), ("T", "T"))):
        yield Case(f"{name}, {a}{b}", _typed(name) | _sized(256, 128, 640) | {"trans_A": a, "trans_B": b})
    for order in ("PreSwizzleScale", "PreSwizzleScaleGFX950"):
        yield Case(order, _typed("mxfp4") | _sized(272, 144, 768) | {"scaleSkipPermlane": order})
    yield Case("swizzleScale", _typed("mxfp4") | _sized(272, 144, 768) | {"swizzleScale": True})
    for path in LOAD_PATHS:
        yield Case(path, half | aligned | {"load_A": path, "load_B": path})
    for path in STORE_PATHS:
        yield Case(path, half | aligned | {"store": path, "type_D": "half"})
    for mode in STREAM_K_NAMES[1:]:
        yield Case(f"Stream-K {mode}", half | aligned | {"streamK": mode, "numWGs": 7, "mac_m": 64, "mac_n": 64})
    for stages in (3, 4):
        yield Case(f"{stages} stages", half | aligned | {"prefetchInFlight": stages})
    yield Case("256 x 256 tile", half | _sized(528, 272, 640) | {"mac_m": 256, "mac_n": 256})
    yield Case("one row", half | _sized(1, 200, 512))
    yield Case("K = 0", half | _sized(40, 40, 0))
    for (layer, (tokens, outputs, inputs)), name in product(
        MODEL_LAYERS.items(), ("bf16", "fp8", "int8", "mxfp8", "mxfp4")
    ):
        # D is column-major, so with the features along M it lies in memory as a model's result does.
        result = {} if name == "int8" else {"type_C": "bf16", "type_D": "bf16"}
        yield Case(f"{layer}, {name}", _typed(name) | _sized(outputs, tokens, inputs) | result, is_layer=True)
    for sizes, name in product(((4096, 4096, 4096), (16, 8192, 8192)), ("half", "bf16", "fp8", "mxfp8", "mxfp4")):
        settings = _typed(name) | _sized(*sizes) | {"type_C": "half", "type_D": "half", "beta": 0.0}
        yield Case(f"{name}, {' x '.join(map(str, sizes))}", settings, is_benchmark=True)


def on_smaller_problem(generated: Generated, is_emulated: bool) -> Generated:
    """The same kernel with fewer whole tiles, so with the same edges and alignment, for NumPy to check in a second.

    It still fills a GPU twice over. On the emulator it gives each of Stream-K's workgroups a few iterations.
    """
    job, schedule = generated.job, generated.kernel.schedule
    assert schedule.tile
    (m, n, k), (tile_m, tile_n, tile_k) = job.problem.sizes, schedule.tile
    iterations = 8 if is_emulated else 16
    shared_iterations = 3 * (schedule.workgroups or 0) if schedule.stream_k else 0
    tiles = max(4, shared_iterations // iterations) if is_emulated else 2 * job.problem.target.compute_units
    n = _shortened(n, tile_n, math.isqrt(tiles))
    sizes = _sized(_shortened(m, tile_m, -(-tiles // -(-n // tile_n))), n, _shortened(k, tile_k, iterations))
    options = evolve(job.options, **sizes)
    return evolve(generated, job=evolve(job, options=options, problem=problem_of(options)))


def _shortened(size: int, side: int, tiles: int) -> int:
    period = math.lcm(side, _WIDEST_MULTIPLE)
    return min(size, -(-tiles * side // period) * period + size % period)
