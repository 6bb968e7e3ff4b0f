"""What keeps compiles short: bounded length, and no spills unless the function itself forces them."""

from functools import reduce

import numpy as np
import pytest

import rrfunc as rr
from benchmarks.spills import LAYERS, TYPES, operands
from rrfunc.codegen.llvm import QUICK_ALLOCATION, assembly
from rrfunc.runtime.compiling import lower
from rrfunc.testing import assert_same_bits

VECTOR, MATRIX = rr.Tensor(rr.f32, 1, align=16), rr.Tensor(rr.f16, 2, align=16)


def crowded(x, count):
    values = [x * (i + 0.5) for i in range(count)]
    return reduce(lambda p, q: p - q, values, reduce(rr.maximum, values))


@pytest.mark.parametrize("target", ["gfx950", "gfx90a", "gfx1201"])
@pytest.mark.parametrize("dtype", [rr.i32, rr.i64, rr.u16])
def test_a_large_product_of_integers_is_short_and_spills_nothing(dtype, target):
    matrix = rr.Tensor(dtype, 2, align=16, multiples=(16, 16))

    kernel = lower(rr.trace(lambda a, b: a @ b.T, matrix, matrix), target, rr.Schedule(problem=(4096,) * 3))

    assert kernel.llvm_ir.count("\n") < 15_000
    assert kernel.report.resources.vgpr_spills == 0


@pytest.mark.parametrize("vector", [None, 8])
def test_many_live_values_go_a_few_elements_at_a_time(vector):
    x = np.arange(-9, 10, dtype=np.float32)

    kernel = rr.compile(rr.trace(lambda x: crowded(x, 125), VECTOR), "gfx950", rr.Schedule(vector=vector))

    assert kernel.report.resources.vgprs < 160
    assert QUICK_ALLOCATION not in kernel.llvm_ir
    assert_same_bits(kernel(x, device="emulator"), crowded(x, 125))


@pytest.mark.parametrize("target", ["gfx950", "gfx90a", "gfx1201"])
def test_an_epilogue_that_must_spill_is_allocated_quickly_and_is_right(target):
    a = np.random.default_rng(0).integers(-2, 3, (24, 40)).astype(np.float16)

    kernel = rr.compile(rr.trace(lambda a: crowded(a @ a.T, 300), MATRIX), target)

    assert QUICK_ALLOCATION in kernel.llvm_ir
    assert_same_bits(kernel(a, device="emulator"), crowded(a.astype(np.float32) @ a.T, 300))


def test_a_function_that_would_spill_more_than_a_lane_can_hold_is_refused():
    def stirred(x):
        values = [x * (i + 0.5) for i in range(300)]
        for _ in range(45):
            values = [values[i] * values[i - 1] for i in range(300)]
        return reduce(np.add, values)

    with pytest.raises(rr.LimitError, match="could spill"):
        rr.compile(rr.trace(stirred, rr.Tensor(rr.f64, 1)), "gfx942")


def test_the_quick_allocator_is_not_left_on():
    plain = lower(rr.trace(lambda a: a @ a.T, MATRIX), "gfx950", rr.Schedule(tile=(32, 32, 32))).llvm_ir

    before = assembly(plain, "gfx950")
    quick = assembly(plain.replace("nounwind", f"nounwind {QUICK_ALLOCATION}", 1), "gfx950")

    assert quick != before == assembly(plain, "gfx950")


@pytest.mark.parametrize(
    ("function", "spec", "target", "fields", "reason"),
    [
        (lambda x: crowded(x, 400), VECTOR, "gfx950", {"vector": 64}, "operations long"),
        (lambda a: crowded(a @ a.T, 150), MATRIX, "gfx950", {"tile": (256, 256, 64)}, "operations long"),
        (lambda a: crowded(a @ a.T, 200), MATRIX, "sm_90a", {"tile": (128, 256, 64)}, "operations long"),
        (lambda a: a @ a.T, rr.Tensor(rr.f32, 2), "sm_90a", {"tile": (128, 128, 32), "unroll": 24}, "operations long"),
        (lambda a: a @ a.T, rr.Tensor(rr.i32, 2), "gfx950", {"tile": (256, 256, 32)}, "would spill"),
    ],
)
def test_a_schedule_that_would_take_minutes_is_refused_before_lowering(function, spec, target, fields, reason):
    graph = rr.translate(rr.trace(function, spec), target, rr.Schedule(**fields))

    with pytest.raises(rr.ScheduleError, match=reason):
        rr.default_pipeline().until("complete_schedule")(graph)


@pytest.mark.parametrize("epilogue", ["bias and GELU", "bias and residual"])
@pytest.mark.parametrize(("target", "kind"), [("gfx950", "i8"), ("gfx942", "bf16"), ("gfx1201", "i8")])
def test_a_layer_with_an_odd_vocabulary_spills_nothing(target, kind, epilogue):
    m, n, k = 2048, 50257, 768
    others = np.empty(n, np.float32), np.empty((m, n), rr.bf16.numpy)

    kernel = rr.jit(LAYERS[epilogue], f"emulator:{target}").kernel(*operands(TYPES[kind], (m, n), k), *others)

    assert kernel.report.spills == 0
