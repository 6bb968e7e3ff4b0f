"""Schedules are honoured, completed, or refused with the reason."""

import re

import numpy as np
import pytest
from attrs import asdict

import rrfunc as rr
from rrfunc.ir.schedule import LOAD_PATHS, STORE_PATHS
from tests.passes.kernels import assert_exact, halved, loop_opcodes, lowered, plain_command, product, scaled_command


@pytest.mark.parametrize("problem", [(1, 4096, 4096), (16384, 16384, 16384), (256, 256, 65536), (0, 0, 0), (7, 9, 1)])
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_a_chosen_schedule_is_a_fixed_point(target, problem):
    chosen = lowered(plain_command(), target, "complete_schedule", problem=problem).schedule

    assert lowered(plain_command(), target, "complete_schedule", **asdict(chosen)).schedule == chosen


def test_the_choice_follows_the_shape():
    def chosen(*problem):
        return lowered(plain_command(), "gfx950", "complete_schedule", problem=problem).schedule

    assert chosen(1, 8192, 8192).tile[0] == 16
    assert chosen(16384, 16384, 16384).tile[:2] == (256, 256)
    assert chosen(256, 256, 65536).stream_k


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tile": (256, 256, 256), "stages": 3}, r"needs 208896 bytes of LDS, and gfx950 has 163840"),
        ({"tile": (512, 512, 128), "waves": (2, 2)}, r"at least \d+ registers in each lane, and gfx950 has 512"),
        ({"tile": (100, 64, 128)}, "must be a multiple of"),
        ({"tile": (64, 64, 128), "waves": (3, 1)}, "cannot share a tile"),
        ({"stages": 2, "unroll": 3}, "multiple of stages"),
    ],
)
def test_a_refusal_names_a_schedule_that_fits(fields, message):
    with pytest.raises(rr.ScheduleError, match=message) as refusal:
        rr.compile(scaled_command(256), "gfx950", rr.Schedule(**fields))
    advice = eval(re.search(r"Schedule\(.*\)(?= fits)", str(refusal.value))[0], {"Schedule": rr.Schedule})

    assert lowered(scaled_command(256), "gfx950", "allocate_lds", **asdict(advice)).schedule.tile == advice.tile


@pytest.mark.parametrize("fields", [{"tile": (64, 64)}, {"stages": 0}, {"stages": 1.5}, {"stream_k": "yes"}], ids=str)
def test_a_bad_field_is_named(fields):
    with pytest.raises(rr.ScheduleError, match=f"^{next(iter(fields))} must be"):
        rr.Schedule(**fields)


@pytest.mark.parametrize("path", LOAD_PATHS)
def test_each_load_path_is_the_one_in_the_code(path):
    kernel = rr.compile(plain_command(), "gfx950", rr.Schedule(tile=(64, 64, 64), load_a=path, load_b=path))
    opcodes = " ".join(loop_opcodes(kernel))

    assert_exact(kernel, 96, 64, 160, rr.f16, scaled=False)
    assert ("global_load" in opcodes) == path.startswith("Global")
    assert ("ds_read" in opcodes, "ds_write" in opcodes) == ("ToLDS" in path, "ViaVGPR" in path)


@pytest.mark.parametrize("path", STORE_PATHS)
def test_each_store_path_is_the_one_in_the_code(path):
    kernel = rr.compile(plain_command(function=halved), "gfx950", rr.Schedule(tile=(64, 64, 64), store=path))

    assert_exact(kernel, 96, 64, 160, rr.f16, scaled=False)
    assert ("global_store_dwordx4" if path.endswith("Global") else "buffer_store_dwordx4") in kernel.assembly
    assert ("ds_write" in kernel.assembly) == ("ViaLDS" in path)


@pytest.mark.parametrize("transposes", ["TN", "NT"])
@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_aligned_rows_of_any_length_keep_the_loop_wide(target, transposes):
    """The padding is NaN, and the last row has none."""
    kernel = rr.compile(plain_command(transposes=transposes, multiples=None), target, rr.Schedule(tile=(128, 128, 64)))

    def padded(shape, order):
        rows, length = shape if order == "T" else shape[::-1]
        pitch = length + -length % 8
        memory = np.full(rows * pitch + 8, np.nan, "f2")
        memory = memory[-memory.ctypes.data % 16 // 2 :][: (rows - 1) * pitch + length]
        view = np.lib.stride_tricks.as_strided(memory, (rows, length), (2 * pitch, 2))
        view[:] = np.random.default_rng(rows).integers(-3, 4, view.shape)
        return view if order == "T" else view.T

    a, b = padded((69, 131), transposes[0]), padded((131, 35), transposes[1])
    np.testing.assert_array_equal(kernel(a, b, device=f"emulator:{target}"), a.astype("f4") @ b.astype("f4"))
    assert {each for each in loop_opcodes(kernel) if "buffer_load" in each} == {"buffer_load_dwordx4"}


@pytest.mark.parametrize(("target", "dtype"), [("gfx1201", "f4"), ("gfx1201", "f8"), ("gfx942", "i4")])
def test_types_with_no_matrix_instruction_are_multiplied_by_the_lanes(target, dtype):
    a, b = (np.random.default_rng(0).integers(-999, 999, shape).astype(dtype) for shape in ((21, 13), (13, 40)))

    np.testing.assert_array_equal(rr.jit(product, device=f"emulator:{target}")(a, b), a @ b)


def test_two_products_share_one_kernel():
    def gated(x, w, v):
        return rr.relu(x @ w) * (x @ v)

    x, w, v = (np.random.default_rng(i).integers(-2, 3, (72, 72)).astype("f2") for i in range(3))
    expected = gated(*(each.astype("f4") for each in (x, w, v)))

    np.testing.assert_array_equal(rr.jit(gated, device="emulator:gfx950")(x, w, v), expected)


@pytest.mark.parametrize("shapes", [((1, 1), (1, 1)), ((40, 1), (1, 1)), ((16, 1), (1, 40)), ((1, 64), (64, 1))])
def test_axes_of_length_one_get_a_schedule_that_compiles(shapes):
    a, b = (np.broadcast_to(np.float16(3), shape) for shape in shapes)

    for operands in ((a, b), (a.copy(), b.copy())):
        np.testing.assert_array_equal(rr.matmul(*operands, device="emulator:gfx950"), a @ b)


def test_operands_with_no_contiguous_matrix_axis_get_a_schedule_that_compiles():
    a = np.arange(2 * 20 * 64, dtype="f4").reshape(20, 64, 2).transpose(2, 0, 1) % 5
    a = np.ascontiguousarray(a.transpose(1, 2, 0)).transpose(2, 0, 1)

    np.testing.assert_array_equal(rr.matmul(a, a.swapaxes(1, 2), device="emulator:gfx950"), a @ a.swapaxes(1, 2))


@pytest.mark.parametrize("depth", [6, 10, 12, 24])
def test_direct_loads_of_lines_that_are_no_power_of_two(depth):
    fields = {"instruction": (32, 32, 2), "waves": (1, 1), "load_a": "BufferToLDS", "load_b": "BufferToLDS"}
    kernel = rr.compile(plain_command(rr.f32), "gfx950", rr.Schedule(tile=(32, 32, depth), **fields))

    assert_exact(kernel, 32, 32, 64, rr.f32, scaled=False)


def test_the_chosen_paths_suit_every_product():
    aligned, loose = rr.Tensor(rr.f16, 2, align=16), rr.Tensor(rr.f16, 2)
    command = rr.trace(lambda a, b, c: a @ b.T + c @ b.T, aligned, aligned, loose)
    schedule = lowered(command, "gfx950", "add_direct_to_lds").schedule

    assert (schedule.load_a, schedule.load_b) == ("BufferToLDSViaVGPR", "BufferToLDS")


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_an_operand_past_4_gib_keeps_its_buffer_loads(target):
    memory = np.zeros((20000, 1 << 17), "f2")  # Only the pages that are written take room.
    a, b = memory[:, :136], np.arange(136 * 16).reshape(16, 136).astype("f2").T % 3
    rows = np.r_[0, 8191:8194, 16383:16386, 19999]
    a[rows] = np.random.default_rng(0).integers(-3, 4, (len(rows), 136))
    multiply = rr.jit(product, device=f"emulator:{target}", schedule=rr.Schedule(tile=(256, 16, 64)))
    expected = np.zeros((20000, 16), "f4")
    expected[rows] = a[rows].astype("f4") @ b

    np.testing.assert_array_equal(multiply(a, b), expected)
    assert not any("global_load" in each for each in loop_opcodes(multiply.kernel(a, b)))


def test_padding_that_would_misalign_a_transposing_read_is_refused():
    with pytest.raises(rr.ScheduleError, match="pad_a must leave a multiple of 16 bytes"):
        rr.compile(plain_command(rr.fp6, "NT"), "gfx950", rr.Schedule(pad_a=(2048, 8)))


def test_a_loop_too_long_to_write_out_is_refused():
    with pytest.raises(rr.ScheduleError, match="the limit is 16384"):
        rr.compile(plain_command(align=2), "gfx950", rr.Schedule(tile=(16, 16, 2048), stages=1, unroll=32))


@pytest.mark.parametrize("name", ["add_lds", "swizzle_lds", "interleave", "unroll_loops", "hoist_addresses"])
def test_a_kernel_is_right_without_an_optimising_pass(name):
    schedule = rr.Schedule(tile=(64, 32, 64), stages=2)
    kernel = rr.compile(plain_command(), "gfx950", schedule, rr.default_pipeline().without(name))

    assert_exact(kernel, 96, 64, 224, rr.f16, scaled=False)


def test_a_batch_that_runs_backwards_keeps_its_buffer_loads():
    a = np.flip(np.arange(2 * 20 * 24, dtype="f4").reshape(2, 20, 24) % 7, 0)
    variant, _ = rr.jit(product, device="emulator:gfx942").variant(a, a.swapaxes(1, 2))
    graph = lowered(variant.command, "gfx942", tile=(32, 32, 8))

    assert graph.schedule.load_a == "BufferToLDSViaVGPR"
    np.testing.assert_array_equal(rr.interpret(graph, a, a.swapaxes(1, 2)), a @ a.swapaxes(1, 2))


@pytest.mark.parametrize("store", ["VGPRToGlobalMemoryWithBuffer", "VGPRToGlobalMemoryWithGlobal"])
def test_a_tensor_that_a_scalar_turns_off_is_not_read(store):
    def gemm(a, b, c, beta):
        return a @ b + beta * rr.where(beta == 0, 0, c.astype(rr.f32))

    a, c = np.ones((64, 64), "f2"), np.full((64, 64), 2, "f2")
    fused = rr.jit(gemm, device="emulator:gfx942", schedule=rr.Schedule(tile=(64, 64, 64), store=store))
    kernel = fused.kernel(a, a, c, np.float32(0))
    loaded = [kernel.profile(a, a, c, np.float32(beta)).bytes_loaded for beta in (0, 3)]
    graph = lowered(fused.variant(a, a, c, np.float32(0))[0].command, "gfx942", store=store)

    assert loaded[1] - loaded[0] == c.nbytes
    for beta in np.float32([0, 3]):
        np.testing.assert_array_equal(fused(a, a, c, beta), 64 + 2 * beta)
        np.testing.assert_array_equal(rr.interpret(graph, a, a, c, beta), 64 + 2 * beta)
