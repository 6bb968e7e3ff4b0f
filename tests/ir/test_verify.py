"""Each invariant fires on a graph that breaks it, and names the tag."""

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc import ir
from rrfunc.ir.signature import Step
from rrfunc.ir.verify import INVARIANTS
from tests.laws.budget import examples


def translated():
    command = rr.trace(lambda a, b, c: a @ b + c, rr.Tensor(rr.f16, 2), rr.Tensor(rr.f16, 2), rr.Tensor(rr.f32, 1))
    return rr.translate(command, "gfx950", rr.Schedule(tile=(32, 32, 32), waves=(1, 1), bank_swizzle=True))


TRANSLATED = translated()
TILED = rr.default_pipeline().before("lower_lanes")(TRANSLATED)
LOWERED = rr.default_pipeline().until("swizzle_lds")(TRANSLATED)


def edited(graph, part, **changes):
    """Sets `nodes` and `edges`. None removes one."""
    old = getattr(graph, part)
    new = {name: getattr(old, name).update(values) for name, values in changes.items()}
    for name, values in changes.items():
        for tag in (tag for tag, value in values.items() if value is None):
            new[name] = new[name].remove(tag)
    return evolve(graph, **{part: evolve(old, **new, next_tag=old.next_tag + 1)})


def first(graph, kind, place=0):
    return [each for each in ir.walk(graph.program) if isinstance(each.operation, kind)][place]


def with_layout(change):
    """Of the tile that holds the bias."""
    tag = first(TILED, ir.LoadTile, -1).links["TILE"]
    tile = TILED.coordinates.nodes[tag]
    return edited(TILED, "coordinates", nodes={tag: evolve(tile, layout=change(tile.layout))}), tag


def with_control_edge(graph, edge):
    return edited(graph, "control", edges={graph.control.next_tag: edge})


def with_operation(graph, kind, **fields):
    each = first(graph, kind)
    return edited(graph, "control", nodes={each.tag: evolve(each.operation, **fields)}), each.tag


def with_link(graph, kind, role, end):
    each = first(graph, kind)
    links = each.links.discard(role) if end is None else each.links.set(role, end)
    return evolve(graph, mapper=graph.mapper.set(each.tag, links)), each.tag


def with_edge(graph, kind, change):
    tag = min(tag for tag, edge in graph.coordinates.edges.items() if isinstance(edge, kind))
    return edited(graph, "coordinates", edges={tag: change(graph.coordinates.edges[tag])}), tag


def without(graph, kind):
    return graph.with_program(ir.transform(graph.program, lambda each: [each] * (each != first(graph, kind))))


def unordered(graph):
    store = first(graph, ir.StoreTiled).tag
    into = {tag: ir.Body((graph.root,), (store,)) for tag, e in graph.control.edges.items() if store in e.destinations}
    return edited(graph, "control", edges=into), store


def with_parameter(graph, **changes):
    return evolve(graph, parameters=(evolve(graph.parameters[0], **changes), *graph.parameters[1:]))


def with_small_digit(graph):
    edges = sorted(graph.coordinates.edges.items())
    tag, edge = next(
        (tag, edge) for tag, edge in edges if graph.coordinates.nodes[edge.destinations[0]] == ir.Lane(ir.literal(64))
    )
    return edited(graph, "coordinates", nodes={edge.sources[-1]: ir.Adhoc(ir.ONE)}), tag


T, L = TRANSLATED, LOWERED
ASSIGN, LOAD, STORE = (first(T, kind) for kind in (ir.Assign, ir.LoadTiled, ir.StoreTiled))
SUM = ASSIGN.operation.expression
NEW = T.control.next_tag
DAMAGE = [
    ("one_root", edited(T, "control", nodes={NEW: ir.Kernel()}), NEW),
    ("one_root", with_control_edge(edited(T, "control"), ir.Sequence((), (T.root,))), T.root),
    ("distinct_tags", edited(T, "control", nodes={NEW + 5: ir.Barrier()}), NEW + 5),
    ("nodes_belong", with_control_edge(T, ir.PassThrough((LOAD.tag,), (STORE.tag,))), NEW),
    ("nodes_belong", edited(T, "control", nodes={LOAD.tag: ir.VGPR(rr.f32)}), LOAD.tag),
    ("no_dangling_edge", with_control_edge(T, ir.Sequence((STORE.tag,), (999,))), NEW),
    ("no_dangling_edge", *with_edge(T, ir.Split, lambda edge: evolve(edge, sources=(999,)))),
    ("no_dangling_connection", *with_link(T, ir.Assign, "DEST", 999)),
    ("no_dangling_connection", evolve(T, mapper=T.mapper.set(999, LOAD.links)), 999),
    ("parameters_are_coherent", with_parameter(T, strides=()), T.root),
    ("parameters_are_coherent", with_parameter(T, bits=3), T.root),
    ("parameters_are_coherent", with_parameter(T, formula=(Step("argument"),)), T.root),
    ("parameters_are_coherent", evolve(T, parameters=T.parameters * 2), T.root),
    ("expressions_are_typed", *with_operation(T, ir.Assign, expression=ir.Literal(rr.f32, -1))),
    ("no_cycle", with_control_edge(T, ir.Body((STORE.tag,), (STORE.tag,))), STORE.tag),
    ("no_cycle", with_control_edge(T, ir.Sequence((STORE.tag,), (STORE.tag,))), STORE.tag),
    ("one_place_each", edited(T, "control", nodes={NEW: ir.Barrier()}), NEW),
    ("one_place_each", with_control_edge(T, ir.Body((LOAD.tag,), (STORE.tag,))), STORE.tag),
    ("bodies_fit", T.with_program([*T.program[:-2], ASSIGN._replace(body=(STORE,))]), ASSIGN.tag),
    ("bodies_fit", edited(T, "control", nodes={STORE.tag: ir.Break(ir.TRUE)}), STORE.tag),
    ("connections_fit", *with_link(T, ir.LoadTiled, "USER", None)),
    ("connections_fit", *with_link(T, ir.LoadTiled, "USER", LOAD.links["TILE"])),
    ("one_stage", evolve(L, workgroup_size=0, grid=()), first(L, ir.MatrixMultiply).tag),
    ("edge_arities", *with_edge(T, ir.Split, lambda edge: evolve(edge, sources=edge.sources * 2))),
    ("edge_arities", *with_edge(L, ir.Swizzle, lambda edge: evolve(edge, sources=edge.sources[:1]))),
    ("edge_sizes", *with_small_digit(L)),
    ("edge_sizes", *with_edge(L, ir.Swizzle, lambda edge: evolve(edge, masks=(64,)))),
    ("indices_resolve", *with_operation(L, ir.LoadGlobal, at=())),
    ("indices_resolve", with_edge(L, ir.Split, lambda _: None)[0], None),
    ("no_dangling_leaf", *with_operation(T, ir.Assign, expression=ir.DataFlowTag(999, rr.f32))),
    ("no_dangling_leaf", *with_operation(T, ir.Assign, expression=ir.DataFlowTag(LOAD.links["TILE"], rr.f32))),
    ("no_dangling_leaf", *with_operation(L, ir.ForLoopOp, stop=ir.Argument("n", 0, 9, 1))),
    ("expressions_are_typed", *with_operation(T, ir.Assign, expression=ir.Add(ir.literal(1, rr.f16), SUM))),
    ("expressions_are_typed", *with_operation(T, ir.Assign, expression=SUM & SUM)),
    ("expressions_are_typed", *with_operation(T, ir.Assign, expression=ir.Conditional(SUM, SUM, SUM))),
    ("operations_are_typed", *with_operation(T, ir.Assign, expression=SUM < SUM)),
    ("operations_are_typed", *with_operation(L, ir.LoadGlobal, mask=ir.ONE)),
    ("slots_exist", *with_operation(L, ir.MatrixMultiply, lhs=500)),
    ("reads_follow_writes", without(T, ir.TensorContraction), ASSIGN.tag),
    ("reads_follow_writes", without(L, ir.StoreLDSTile), None),
    ("conflicts_are_ordered", *unordered(T)),
    ("layouts_cover_tiles", *with_layout(lambda it: evolve(it, axes=(it.axes[0][1:], it.axes[1])))),
    ("layouts_cover_tiles", *with_layout(lambda it: evolve(it, axes=(it.axes[0], it.axes[0])))),
    ("tiles_agree", with_layout(lambda it: evolve(it, axes=it.axes[::-1]))[0], first(TILED, ir.Assign, -1).tag),
    ("tiles_agree", with_layout(lambda _: None)[0], first(TILED, ir.LoadTile, -1).tag),
    ("tiles_agree", *with_operation(TILED, ir.StoreTile, axes=first(TILED, ir.StoreTile).operation.axes[:1] * 3)),
    ("outputs_are_stored", without(T, ir.StoreTiled), T.root),
    ("outputs_are_stored", *with_link(T, ir.StoreTiled, "USER", LOAD.links["USER"])),
]


def test_sound_graphs_have_no_violations_and_every_invariant_is_tested():
    assert rr.verify(TRANSLATED) == rr.verify(TILED) == rr.verify(LOWERED) == ()
    assert {name for name, _, _ in DAMAGE} == set(INVARIANTS)


@pytest.mark.parametrize(("name", "graph", "tag"), DAMAGE, ids=[name for name, _, _ in DAMAGE])
def test_the_invariant_fires_and_the_graph_can_still_be_looked_at(name, graph, tag):
    assert any(each.invariant == name and tag in (None, each.tag) for each in rr.verify(graph))
    assert "program" in str(graph)
    assert rr.to_dot(graph).startswith("digraph")


@settings(max_examples=examples(150))
@given(st.sampled_from([TRANSLATED, TILED, LOWERED]), st.sampled_from(["control", "coordinates"]), st.data())
def test_verify_reports_and_never_raises_whatever_is_put_in_the_wrong_place(graph, part, data):
    which = data.draw(st.sampled_from(["nodes", "edges"]))
    found = getattr(getattr(graph, part), which)
    victim, other = (data.draw(st.sampled_from(sorted(found))) for _ in range(2))
    damaged = edited(graph, part, **{which: {victim: None if victim == other else found[other]}})
    violations = rr.verify(damaged)
    assert all(each.invariant in INVARIANTS and str(each.tag) in str(each) for each in violations)
    assert violations or victim != other or (part, which) != ("control", "nodes")
