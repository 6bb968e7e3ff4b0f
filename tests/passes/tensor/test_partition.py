"""Computed operands, chains and reductions, for none of which any pass was written."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc import ir
from rrfunc.testing import assert_same_bits
from tests.hopper.cases import translated
from tests.passes.functions import FUNCTIONS, SWIGLU, swiglu, values
from tests.passes.kernels import statements


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_machine_code_gives_numpys_result(name):
    case = FUNCTIONS[name]
    target = ("gfx950", "gfx1201", "gfx942")[list(FUNCTIONS).index(name) % 3]
    function = rr.jit(case.function, f"emulator:{target}", case.schedule)

    np.testing.assert_array_equal(function(*case.arguments), case.expected, strict=False)
    assert function.kernel(*case.arguments).report.launches == case.launches


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_level_means_the_same_on_hopper(name):
    case = FUNCTIONS[name]
    for step in rr.default_pipeline().steps(translated(case.function, case.arguments, case.schedule or rr.Schedule())):
        if step.name in ("copy_operands", "add_bulk_stores", "divide_by_multiplying"):
            assert rr.verify(step.graph) == ()
            np.testing.assert_array_equal(rr.interpret(step.graph, *case.arguments), case.expected)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int32, np.float16, np.float64])
@pytest.mark.parametrize("function", [np.sum, np.max, np.min])
def test_a_reduction_has_numpys_type_and_shape(function, dtype):
    x = (values(3, 4, 50) * 60).astype(np.int64).astype(dtype)
    command = rr.trace(lambda x: function(x, axis=(0, -1), keepdims=True), rr.Tensor(dtype, 3))
    expected = function(x.astype(np.float32) if dtype is np.float16 else x, axis=(0, -1), keepdims=True)

    found = rr.interpret(rr.translate(command, "gfx950"), x)
    np.testing.assert_array_equal(found, expected.astype(function(x).dtype), strict=True)


def test_the_maximum_of_nothing_is_refused():
    with pytest.raises(rr.ArgumentError, match="must not be empty"):
        rr.jit(lambda x: x.max(-1), "emulator:gfx950")(values(4, 0))


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize(("fuses", "loops", "loads"), [(None, 1, 1), (False, 2, 2)])
def test_swiglus_products_share_one_loop_and_one_load_of_x(target, fuses, loops, loads):
    matrix = rr.Tensor(rr.f16, 2, align=16, multiples=(8, 8))
    graph = rr.translate(rr.trace(swiglu, matrix, matrix, matrix), target, rr.Schedule(fuse_loops=fuses))
    tiled = rr.default_pipeline().before("lower_lanes")(graph)
    loaded = [tiled.coordinates.nodes[each.links["USER"]].parameter for each in statements(tiled, ir.LoadTile)]

    assert (len(statements(tiled, ir.ForLoopOp)), len(statements(tiled, ir.MultiplyTiles))) == (loops, 2)
    assert loaded.count(graph.parameters[0].name) == loads
    np.testing.assert_array_equal(rr.interpret(tiled, *SWIGLU), FUNCTIONS["swiglu"].expected)


def test_a_given_tile_that_fits_only_separate_loops_gets_them():
    matrix, schedule = rr.Tensor(rr.f16, 2, align=16), rr.Schedule(tile=(128, 128, 64), stages=2)
    graph = rr.translate(rr.trace(swiglu, matrix, matrix, matrix), "gfx942", schedule)

    assert rr.default_pipeline().until("complete_schedule")(graph).schedule.fuse_loops is False


def test_launches_grow_in_step_with_the_depth():
    def normalised(x):
        for _ in range(12):
            x = x - x.max(-1, keepdims=True)
        return x

    graph = rr.default_pipeline()["partition"](rr.translate(rr.trace(normalised, rr.Tensor(rr.f32, 2)), "gfx950"))
    assert len(graph.launches) == 13


@pytest.mark.parametrize("sizes", [(0, 0), (8, 0), (0, 8)])
def test_an_empty_operand_is_copied_once(sizes):
    graph = rr.translate(rr.trace(lambda x: x @ x.mT, rr.Tensor(rr.fp4, 2, sizes=sizes)), "sm_90a")

    assert len(rr.default_pipeline()(graph).launches) <= 3


@pytest.mark.parametrize(
    ("shape", "axis", "launches"),
    [((1 << 18,), None, 2), ((16384, 24), 0, 2), ((1 << 18, 2), None, 3), ((64, 512), 1, 1)],
)
def test_only_a_long_reduction_with_few_results_is_split(shape, axis, launches):
    x, summed = values(*shape).astype(np.float32), rr.jit(lambda x: x.sum(axis), "emulator:gfx942")

    assert summed.kernel(x).report.launches == launches
    np.testing.assert_array_equal(summed(x), x.sum(axis))


@pytest.mark.parametrize("depth", [0, 5, 40])
@pytest.mark.parametrize(
    "scale", [np.float32(2), np.float32(np.inf), *np.array([2, np.nan]).astype(rr.e8m0.numpy)], ids=repr
)
def test_what_lies_past_the_end_of_k_is_not_scaled_into_the_sum(scale, depth):
    specs = rr.Tensor(rr.f16, 2), rr.Tensor(rr.f16, 2), rr.Scalar(scale.dtype)
    kernel = rr.compile(
        rr.trace(lambda a, b, s: rr.block_scale(a, s) @ (b * 3), *specs), "gfx942", rr.Schedule(tile=(16, 16, 32))
    )
    a, b = np.ones((4, depth), np.float16), np.ones((depth, 4), np.float16)

    assert_same_bits(
        kernel(a, b, scale, device="emulator:gfx942"), np.full((4, 4), depth and 3 * depth * float(scale), "f4")
    )


def test_products_whose_common_operand_is_copied_get_no_split_that_they_cannot_take():
    matrix, schedule = rr.Tensor(rr.f16, 2), rr.Schedule(problem=(16, 256, 65536))

    assert rr.compile(rr.trace(swiglu, matrix, matrix, matrix), "sm_90a", schedule).schedule.split_k == 1
