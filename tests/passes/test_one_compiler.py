"""The passes are shared, look only at structure, and say truly what they did."""

import numpy as np
import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc import ir
from rrfunc.analysis.loops import is_main_loop
from rrfunc.codegen.module import generate
from rrfunc.ir import hopper
from rrfunc.ir.effects import effects_of
from rrfunc.passes.lane import partial_sums
from tests.passes.functions import values
from tests.passes.kernels import assert_exact, plain_command, scaled_command, statements

PIPELINE = rr.default_pipeline()
TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90a"]
TILED = rr.Schedule(tile=(64, 64, 64), stages=2)


def halve(graph):
    def rule(each):
        if not is_main_loop(each):
            return [each]
        total = each.body[-1].links["DEST"]
        halved = ir.Assign(
            ir.DataFlowTag(total, rr.f32) * ir.literal(0.5, rr.f32), 0, graph.coordinates.nodes[total].slots
        )
        return [each._replace(body=(*each.body, ir.statement(halved, DEST=total)))]

    return graph.with_program(ir.transform(graph.program, rule))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("after", "depth"), [("lower_tiles", 128), ("lower_lanes", 168)])
def test_a_loop_that_rescales_its_accumulator_is_right_and_still_pipelined(target, after, depth):
    command, pipeline = plain_command(multiples=(8, 8)), PIPELINE.insert_after(after, halve)
    a, b, expected = values(64, depth), values(72, depth).T, 0
    for k in range(0, depth, 64):
        expected = (expected + a[:, k : k + 64].astype("f4") @ b[k : k + 64].astype("f4")) / 2
    lowered = pipeline(rr.translate(command, target, TILED))
    staged = [node for node in lowered.coordinates.nodes.values() if isinstance(node, ir.LDS) and not node.private]

    np.testing.assert_array_equal(rr.interpret(lowered, a, b), expected)
    assert {each.buffers for each in staged} == {2}
    if target in ("gfx942", "gfx950", "gfx1201"):
        np.testing.assert_array_equal(rr.compile(command, target, TILED, pipeline)(a, b, device="emulator"), expected)


@pytest.mark.parametrize("fields", [{"stream_k": "standard"}, {"split_k": 2}])
def test_such_a_loop_cannot_be_split(fields):
    with pytest.raises(rr.ScheduleError, match="only merges new terms"):
        rr.compile(plain_command(), "gfx950", evolve(TILED, **fields), PIPELINE.insert_after("lower_tiles", halve))


def named(graph):
    """A loop's name is the only text that a pass could look for."""
    loops = {tag: evolve(graph.control.nodes[tag], name=f"loop {tag}") for tag in graph.control.tags_of(ir.ForLoopOp)}
    return evolve(graph, control=evolve(graph.control, nodes=graph.control.nodes.update(loops)))


@pytest.mark.parametrize(("target", "command"), [("gfx950", scaled_command(128)), ("sm_90a", plain_command())])
def test_renaming_after_every_pass_changes_no_code(target, command):
    graph = rr.translate(command, target, rr.Schedule(tile=(64, 64, 128), stream_k="standard"))
    renaming = rr.Pipeline(step for each in PIPELINE for step in (each, named))
    lowered = renaming(graph)

    assert generate(lowered).llvm_ir == generate(PIPELINE(graph)).llvm_ir
    for node in lowered.coordinates.nodes.values():
        assert isinstance(node, ir.User) or not any(
            isinstance(getattr(node, name), str) for name in node.__match_args__
        )


def needing_everything(target):
    a, b = rr.Tensor(rr.f16, 2), rr.Tensor(rr.f16 if target == "sm_90a" else rr.fp8, 2)
    return rr.trace(lambda a, b: (a @ b).sum(-1), a, b), target, TILED


NEEDED = [
    *(
        ("gfx942", each.name)
        for each in PIPELINE
        if each.leaves and each.name not in ("copy_operands", "add_lds", "add_prefetch")
    ),
    *(("sm_90a", name) for name in ("copy_operands", "add_lds", "add_prefetch")),
]


@pytest.mark.parametrize(("target", "name"), NEEDED)
def test_the_identity_cannot_stand_in_for_a_needed_pass(target, name):
    with pytest.raises(rr.GraphError, match=f"{name} must leave {PIPELINE[name].leaves.text}"):
        rr.compile(*needing_everything(target), PIPELINE.replace(name, lambda graph: graph))


OPTIONAL = {
    "map_workgroups": {"workgroup_mapping": (0, 0)},
    "swizzle_scale": {"swizzle_scale": False},
    "add_lds": {"load_a": "BufferToVGPR", "load_b": "BufferToVGPR", "stages": 1},
    "add_stream_k": {"stream_k": None, "workgroups": None},
    "remap_xcc": {"xcc_remap": 1},
    "swizzle_lds": {"bank_swizzle": False},
    "add_direct_to_lds": {"load_a": "BufferToLDSViaVGPR"},
    "add_prefetch": {"prefetch": False, "stages": 1},
    "interleave": {"interleave": False},
    "unroll_loops": {"unroll": 1},
}


@pytest.mark.parametrize("name", OPTIONAL)
def test_an_optimisation_that_is_left_out_is_not_claimed(name):
    command = scaled_command(128)
    schedule = rr.Schedule(tile=(128, 128, 128), stages=2, swizzle_scale=True, stream_k="standard", workgroups=12)
    whole = PIPELINE.until("complete_schedule")(rr.translate(command, "gfx950", schedule)).schedule
    idle = rr.compile(command, "gfx950", schedule, PIPELINE.replace(name, lambda graph: graph))

    assert_exact(idle, 32, 48, 384)
    for field, value in OPTIONAL[name].items():
        assert getattr(idle.schedule, field) == value != getattr(whole, field)
    if not any(name in each.needs for each in PIPELINE):
        assert rr.compile(command, "gfx950", schedule, PIPELINE.without(name)).schedule == idle.schedule


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("add_bulk_stores", "store", "VGPRToGlobalMemoryWithBuffer"),
        ("keep_workgroups", "workgroups", None),
        ("share_loads", "cluster", (1, 1)),
    ],
)
def test_nor_is_one_of_hoppers(name, field, value):
    schedule = evolve(TILED, cluster=(2, 1))
    kernels = [rr.compile(plain_command(), "sm_90a", schedule, each) for each in (PIPELINE, PIPELINE.without(name))]

    assert getattr(kernels[0].schedule, field) != getattr(kernels[1].schedule, field) == value


@pytest.mark.parametrize("sharing", [{"stream_k": "standard"}, {"split_k": 2}, {"workgroups": 4}])
def test_the_same_passes_stage_pipeline_and_share_work_for_both_vendors(sharing):
    expected = {"lower_tiles", "map_workgroups", "add_lds", "lower_lanes", "add_prefetch"}
    expected.add("keep_workgroups" if "workgroups" in sharing else "add_stream_k")
    for target in ("gfx950", "sm_90a"):
        graph, changing = rr.translate(plain_command(), target, evolve(TILED, **sharing)), set()
        for step in PIPELINE.steps(graph):
            changing |= {step.name} if step.graph.program != graph.program else set()
            graph = step.graph
        assert changing >= expected


def test_an_edit_shares_what_it_leaves_alone():
    before = PIPELINE.before("hoist_addresses")(rr.translate(plain_command(), "gfx950", TILED))
    after = PIPELINE["hoist_addresses"](before)
    loop = next(filter(is_main_loop, ir.walk(after.program)))
    kept = before.control.edges.keys() & after.control.edges.keys()

    assert len(kept) >= len(before.control.edges) - 1
    assert all(after.control.edges[tag] is before.control.edges[tag] for tag in kept)
    multiply = next(each for each in loop.body if isinstance(each.operation, ir.MatrixMultiply))
    assert before.control.nodes[multiply.tag] is multiply.operation
    assert after.coordinates.edges is before.coordinates.edges


def test_every_built_in_operation_states_its_effects():
    def kinds(base):
        for each in base.__subclasses__():
            if each.__module__.startswith("rrfunc.") and "migration" not in each.__module__:
                yield from kinds(each) if each.__subclasses__() else [each]

    unstated = effects_of._dispatcher.dispatch(ir.Operation)
    found = set(kinds(ir.Operation))
    assert {hopper.AwaitStage, ir.ChangeLayout} <= found
    assert [each for each in found if effects_of._dispatcher.dispatch(each) is unstated] == []


def test_without_identify_parallel_dimensions_a_divisor_of_one_tensor_does_not_serve_the_other():
    command = rr.trace(
        lambda x, y: x + y, rr.Tensor(rr.f32, 1, align=16, multiples=(4,)), rr.Tensor(rr.f32, 1, align=16)
    )
    graphs = [
        each(rr.translate(command, "gfx950")) for each in (PIPELINE, PIPELINE.without("identify_parallel_dimensions"))
    ]

    assert [{len(it.operation.slots) for it in statements(each, ir.LoadGlobal)} for each in graphs] == [{4}, {1, 4}]


def test_without_the_reindexer_every_part_of_a_split_loop_takes_the_first_tiles(monkeypatch):
    graph, (a, b) = (
        rr.translate(plain_command(), "gfx950", evolve(TILED, split_k=2)),
        (values(32, 128), values(64, 128).T),
    )
    right = rr.interpret(PIPELINE(graph), a, b)
    monkeypatch.setattr(partial_sums, "Reindexer", lambda values: ir.Reindexer())

    np.testing.assert_array_equal(right, a.astype("f4") @ b)
    np.testing.assert_array_equal(rr.interpret(PIPELINE(graph), a, b), 2 * a[:, :64].astype("f4") @ b[:64])
