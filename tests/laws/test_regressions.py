"""Examples on which the property tests once found a fault."""

import pytest

import rrfunc as rr
from rrfunc.testing import Case, Computation
from tests.laws.test_three_judges import judge

COLUMNS = {"strides": (1, None)}
STAGED = {"load_a": "BufferToLDSViaVGPR", "load_b": "BufferToLDSViaVGPR"}


def product(a, b, problem, target, **schedule):
    m, n, k = problem
    computation = Computation("def f(a, b):\n    return a @ b\n", (a, b), ((m, k), (k, n)), problem, 2)
    return Case(computation, target, rr.Schedule(**schedule), 0)


CASES = {
    "idle lanes overshoot a tile that is turned in LDS": product(
        rr.Tensor(rr.f16, 2, align=16, **COLUMNS),
        rr.Tensor(rr.f16, 2, align=16),
        (80, 16, 89),
        "gfx1250",
        tile=(48, 32, 16),
        waves=(1, 2),
        instruction=(16, 16, 4),
        **STAGED,
    ),
    "a tile of f64 has fewer elements than there are lanes": product(
        rr.Tensor(rr.f64, 2), rr.Tensor(rr.f64, 2), (32, 32, 9), "gfx942", tile=(32, 32, 4), waves=(2, 2), **STAGED
    ),
    "the end of K falls between two waves": product(
        rr.Tensor(rr.f16, 2, multiples=(32, 32), **COLUMNS),
        rr.Tensor(rr.f16, 2, sizes=(160, 26)),
        (32, 26, 160),
        "gfx950",
        tile=(32, 96, 64),
        waves=(2, 2),
        stages=3,
        prefetch=True,
        **STAGED,
    ),
    "a swizzle tile spans more iterations than a literal K has": product(
        rr.ScaledTensor(rr.Tensor(rr.fp4, 2, align=16), rr.Tensor(rr.e8m0, 2, align=16), 1),
        rr.ScaledTensor(
            rr.Tensor(rr.fp4, 2, sizes=(214, 64), align=16, **COLUMNS), rr.Tensor(rr.e8m0, 2, align=16, **COLUMNS), 0
        ),
        (64, 64, 214),
        "gfx950",
        tile=(64, 64, 128),
        waves=(1, 1),
        stages=1,
        prefetch_scale=True,
        load_scale_b="BufferToVGPR",
        swizzle_scale=True,
        swizzle_tile_b=(64, 16),
    ),
    "LLVM could widen seven loads from an aligned pointer to eight": Case(
        Computation(
            "def f(x, y):\n    return x * y\n",
            (rr.Tensor(rr.f16, 2, sizes=(3, 23), align=16), rr.Tensor(rr.f16, 1, align=16, large=True)),
            ((3, 23), (23,)),
        ),
        "gfx950",
        rr.Schedule(),
        0,
    ),
    "vectors are cut in an unrolled loop": product(
        rr.Tensor(rr.f16, 2, align=16),
        rr.Tensor(rr.f16, 2, align=16),
        (20, 20, 77),
        "gfx942",
        tile=(32, 32, 16),
        unroll=2,
        stages=2,
        prefetch=False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_three_judges_agree(name):
    assert judge(CASES[name])
