"""Mistakes that the author of each pass could make. The laws must catch every one, for the right reason."""

import pytest
from attrs import evolve
from pyrsistent import pmap

import rrfunc as rr
from rrfunc import ir
from rrfunc.ir.simplify import conjunction, conjuncts
from rrfunc.testing import BrokenLaw, cases, check_pass, find_guilty_pass, products

HALVES = products([(rr.f16, rr.f16, False, False)], exact_sums=True)
SCALED = products([(rr.fp4, rr.fp4, True, True)], exact_sums=True)
STAGED = {"load_a": "BufferToLDSViaVGPR", "load_b": "BufferToLDSViaVGPR", "waves": (2, 2), "stream_k": None}
PIPELINED = {**STAGED, "stages": 2, "unroll": 2, "prefetch": True}
DIRECT = {**PIPELINED, "load_a": "BufferToLDS", "load_b": "BufferToLDS", "pad_a": None, "pad_b": None}
BUGS = {}


def planted(name, message, functions=HALVES, **schedule):
    """The function damages what the pass `name` returns."""

    def plant(damage):
        BUGS[damage.__name__] = name, damage, message, cases(functions, ["gfx950"], **schedule)
        return damage

    return plant


def statements(graph, kind, rule):
    return graph.with_program(
        ir.transform(graph.program, lambda each: rule(each) if isinstance(each.operation, kind) else [each])
    )


def fields(graph, kind, **rules):
    def changed(each):
        return [each.with_fields(**{name: rule(getattr(each.operation, name)) for name, rule in rules.items()})]

    return statements(graph, kind, changed)


def last_edge(graph, kind, change):
    edges = graph.coordinates.edges
    tags = [tag for tag, edge in edges.items() if isinstance(edge, kind) and change(edge) != edge]
    changed = edges.set(max(tags), change(edges[max(tags)])) if tags else edges
    return evolve(graph, coordinates=evolve(graph.coordinates, edges=changed))


@planted("lower_tiles", "changes the result|undefined")
def swapped_tile_axes(graph):
    return last_edge(graph, ir.Tile, lambda edge: evolve(edge, destinations=edge.destinations[::-1]))


@planted("lower_tiles", "changes the result")
def last_iteration_of_k_left_out(graph):
    return fields(graph, ir.ForLoopOp, stop=lambda stop: ir.Maximum(stop - 1, ir.ONE))


@planted("lower_tiles", "reads_follow_writes")
def accumulator_never_zeroed(graph):
    return statements(graph, ir.Assign, lambda each: [each] * bool(each.operation.expression.operands))


@planted("lower_lanes", "changes the result", SCALED, instruction=(16, 16, 128))
def first_scale_used_for_every_block(graph):
    return fields(graph, ir.MatrixMultiply, lhs_scale=lambda _: 0)


@planted("add_stream_k", "no Fence", stream_k="standard", workgroups=3)
def partial_sums_not_fenced(graph):
    return statements(graph, ir.Fence, lambda _: [])


@planted("remap_xcc", "nothing stored", xcc_remap=2, stream_k=None)
def two_workgroups_given_one_tile(graph):
    group = ir.Editor(graph).coordinate(graph.coordinates.tags_of(ir.Workgroup)[0])
    return rr.ir.rewrite_expressions(graph, lambda expr: expr // 2 * 2 if expr is group else expr)


@planted("lower_lanes", "changes the result", SCALED, swizzle_scale=True)
def lanes_not_exchanged(graph):
    return fields(graph, ir.Exchange, swaps=lambda swaps: swaps[1:])


@planted("transpose_lds_reads", "changes the result", **STAGED)
def transposing_read_not_marked(graph):
    return fields(graph, ir.LoadLDSTile, transposed=lambda _: False)


@planted("swizzle_lds", "changes the result", **STAGED, bank_swizzle=True)
def swizzled_on_one_side_only(graph):
    return last_edge(graph, ir.Swizzle, lambda edge: evolve(edge, masks=()))


@planted("mask_edges", "reaches byte|changes the result")
def edge_mask_lost(graph):
    return fields(graph, ir.LoadGlobal, mask=lambda mask: conjunction(conjuncts(mask)[:-1]))


@planted("add_prefetch", "changes the result|nothing wrote", **PIPELINED)
def wrong_prefetch_buffer(graph):
    return fields(graph, ir.LoadLDSTile, buffer=lambda buffer: (buffer + 1) % 2)


@planted("interleave", "changes the result|before anything", **PIPELINED, interleave=True)
def reads_sunk_below_the_multiplies(graph):
    def sunk(loop):
        return [
            loop._replace(body=tuple(sorted(loop.body, key=lambda each: isinstance(each.operation, ir.LoadLDSTile))))
        ]

    return statements(graph, ir.ForLoopOp, sunk)


@planted("unroll_loops", "no_dangling_leaf", **PIPELINED)
def stale_tag_after_unrolling(graph):
    # The new counter is among the newest tags, and the old one is gone.
    stale = min(set(range(1, graph.coordinates.next_tag)) - {*graph.coordinates.nodes, *graph.coordinates.edges})
    renamed = ir.Reindexer(pmap({graph.coordinates.tags_of(ir.ForLoop)[-1]: stale}))
    return statements(graph, ir.LoadGlobal, lambda each: [renamed.statement(each)])


@planted("unroll_loops", "changes the result|reaches byte", **STAGED, stages=1, unroll=2, prefetch=False)
def odd_iteration_skipped(graph):
    return fields(graph, ir.Break, condition=lambda _: ir.TRUE)


@planted("allocate_lds", "changes the result", **STAGED)
def live_buffers_overlap(graph):
    editor = ir.Editor(graph)
    editor.nodes.update({tag: evolve(editor.nodes[tag], offset=0) for tag in graph.coordinates.tags_of(ir.LDS)})
    return editor.finish()


@planted("add_barriers", "no Barrier", **STAGED, stages=1, prefetch=False, unroll=1)
def barrier_dropped(graph):
    first = graph.control.tags_of(ir.Barrier)[:1]
    return statements(graph, ir.Barrier, lambda each: [each] * (each.tag not in first))


@planted("add_barriers", "no Wait covers it", **DIRECT)
def one_direct_load_too_few_waited_for(graph):
    return fields(graph, ir.Wait, copies=lambda copies: None if copies is None else copies + 1)


@planted("hoist_addresses", "changes the result|nothing wrote|outside its", **STAGED)
def constant_offset_forgotten(graph):
    return fields(graph, ir.LoadLDSTile, address=lambda address: evolve(address, constant=address.constant & ~32))


def with_bug(name, damage):
    """Not by `replace`, whose own check of a stand-in would catch some of these before the laws could."""
    pipeline = rr.default_pipeline()
    damaged = evolve(pipeline[name], function=pipeline[name] >> damage, idempotent=False)
    return pipeline.before(name) >> damaged >> pipeline.after(name)


@pytest.mark.parametrize("bug", BUGS)
def test_the_laws_catch_it_and_the_search_names_the_pass(bug):
    name, damage, message, examples = BUGS[bug]
    pipeline = with_bug(name, damage)
    with pytest.raises(BrokenLaw, match=message) as caught:
        check_pass(pipeline[name], cases=examples, shrink_tries=0)
    case = caught.value.case
    verdicts = (find_guilty_pass(pipeline, case.graph, *inputs) for inputs in (case.inputs, case.rough_inputs))
    assert next(filter(None, verdicts)).name == name
