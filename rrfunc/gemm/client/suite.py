"""The GEMMs of `rrfunc selftest`: small ones that cover the compiler's choices, then large ones to time."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from rrfunc.gemm.client.options import STREAM_K_NAMES, Settings
from rrfunc.ir.schedule import LOAD_PATHS, STORE_PATHS


class Case(NamedTuple):
    name: str
    settings: Settings
    is_benchmark: bool = False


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
    for sizes, name in product(((4096, 4096, 4096), (16, 8192, 8192)), ("half", "bf16", "fp8", "mxfp8", "mxfp4")):
        settings = _typed(name) | _sized(*sizes) | {"type_C": "half", "type_D": "half", "beta": 0.0}
        yield Case(f"{name}, {' x '.join(map(str, sizes))}", settings, is_benchmark=True)
