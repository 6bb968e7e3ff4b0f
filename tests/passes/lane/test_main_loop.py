"""The shape of the tuned loops. Their speed is in the benchmarks; these are counts."""

import pytest

import rrfunc as rr
from benchmarks.gemms import Gemm
from rrfunc.ir import Assign, DataFlowTag, LoadLDSTile, MatrixMultiply, ThreadTile
from rrfunc.passes.lane.add_convert import add_convert
from tests.passes.kernels import assert_exact, halved, loop_opcodes, lowered, plain_command, scaled_command, statements


@pytest.mark.parametrize(
    ("gemm", "most"),
    [
        (Gemm("gfx950", "mxfp4", (256, 256, 256), shuffled=True), 0.62),
        (Gemm("gfx950", "mxfp4", (256, 256, 256)), 0.90),
        (Gemm("gfx950", "mxfp8", (256, 256, 128)), 1.60),
        (Gemm("gfx950", "fp8", (256, 256, 128)), 1.20),
        (Gemm("gfx950", "f16", (256, 256, 64)), 0.60),
        (Gemm("gfx950", "bf16", (256, 256, 64)), 0.60),
        (Gemm("gfx942", "f16", (256, 256, 64)), 0.45),
    ],
    ids=lambda value: f"{value.target}-{value.kind}" if isinstance(value, Gemm) else None,
)
def test_the_tuned_loops_are_tight_and_right(gemm, most):
    kernel = gemm.compile()
    profile = kernel.profile(*gemm.arguments(1024, 1024, 4096))

    gemm.check(kernel)
    assert kernel.report.main_loop.overhead <= most
    assert (kernel.report.spills, kernel.report.main_loop.accumulator_copy) == (0, 0)
    assert not any(conflict.is_read for conflict in profile.bank_conflicts)
    assert "buffer_store_dwordx4" in kernel.assembly
    assert "buffer_store_dwordx2" not in kernel.assembly


@pytest.mark.parametrize(("kind", "opcode"), [("f16", "b64_tr_b16"), ("fp8", "b64_tr_b8"), ("mxfp4", "b64_tr_b4")])
def test_operands_that_do_not_run_along_k_are_read_transposed(kind, opcode):
    gemm = Gemm("gfx950", kind, (64, 64, 128), transposes="NT")
    kernel = gemm.compile()

    gemm.check(kernel)
    assert f"ds_read_{opcode}" in loop_opcodes(kernel)


def test_stream_k_keeps_a_full_tile_of_accumulators_in_registers():
    schedule = rr.Schedule(tile=(256, 256, 128), stream_k="two_tile", workgroups=3)
    kernel = rr.compile(scaled_command(128, function=halved), "gfx950", schedule)

    assert kernel.report.spills == 0
    assert_exact(kernel, 272, 256, 512)


def test_the_bank_swizzle_is_what_removes_the_conflicts():
    gemm = Gemm("gfx942", "f16", (128, 128, 64))
    found = [
        gemm.compile(bank_swizzle=on).profile(*gemm.arguments(128, 128, 256)).bank_conflicts for on in (True, False)
    ]

    assert not found[0]
    assert any(conflict.is_read for conflict in found[1])


def test_barriers_wait_only_for_the_tile_that_is_read_next():
    kernel = Gemm("gfx950", "f16", (64, 64, 64)).compile(stages=3)
    loop = kernel.assembly[kernel.assembly.index("v_mfma") : kernel.assembly.rindex("v_mfma")]

    assert "vmcnt(" in loop
    assert "vmcnt(0)" not in loop


NARROW = {"tile": (64, 64, 16), "waves": (1, 1), "load_a": "BufferToLDS", "load_b": "BufferToLDS"}


def copies(graph):
    """The tile that each is copied from."""
    assigns = statements(graph, Assign)
    return {
        it.links["DEST"]: it.operation.expression.tag
        for it in assigns
        if isinstance(it.operation.expression, DataFlowTag)
    }


def test_narrow_operands_are_packed_once_for_each_fragment():
    before = lowered(plain_command(transposes="NT"), "gfx942", "add_direct_to_lds", **NARROW)
    after = add_convert(before)
    new = set(after.coordinates.tags_of(ThreadTile)) - set(before.coordinates.tags_of(ThreadTile))
    loaded = {each.links["TILE"] for each in statements(after, LoadLDSTile)}

    assert len(statements(after, MatrixMultiply)) == 16
    assert len(statements(after, Assign)) - len(statements(before, Assign)) == 8
    assert {each.links[role] for each in statements(after, MatrixMultiply) for role in ("LHS", "RHS")} == new
    assert {copies(after)[tile] for tile in new} == loaded
    assert add_convert(after) == after


def test_packing_is_the_only_copy_of_a_fragment_that_is_read_ahead():
    graph = lowered(plain_command(transposes="NT"), "gfx942", **NARROW)
    loaded = {each.links["TILE"] for each in statements(graph, LoadLDSTile)}
    multiplied = {each.links[role] for each in statements(graph, MatrixMultiply) for role in ("LHS", "RHS")}

    assert len(multiplied) == 2
    assert copies(graph).keys() == multiplied
    assert set(copies(graph).values()) <= loaded - multiplied


@pytest.mark.parametrize(("dtype", "transposes"), [(rr.f32, "NT"), (rr.f16, "TN")])
def test_floats_and_packed_loads_gain_no_conversion(dtype, transposes):
    before = lowered(plain_command(dtype, transposes), "gfx942", "add_direct_to_lds", **NARROW)

    assert add_convert(before).program == before.program


def test_packed_fragments_take_fewer_registers_and_instructions_to_carry():
    command = plain_command(transposes="NT")
    schedule = rr.Schedule(tile=(128, 128, 64), load_a="BufferToLDS", load_b="BufferToLDS")
    pipelines = rr.default_pipeline(), rr.default_pipeline().without("add_convert")
    packed, loose = (rr.compile(command, "gfx942", schedule, each).report for each in pipelines)

    assert packed.resources.vgprs < loose.resources.vgprs
    assert packed.main_loop.overhead < loose.main_loop.overhead
