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
