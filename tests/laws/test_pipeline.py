"""Pipelines are values."""

from functools import partial

import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc.codegen.module import generate


def appending(letter):
    def append(graph):
        return evolve(graph, name=graph.name + letter)

    append.__name__ = letter
    return append


a, b, c, x = map(appending, "abcx")
ABC = rr.Pipeline([a, b, c])


@pytest.fixture(scope="module")
def graph():
    command = rr.trace(lambda a, b: a @ b, rr.Tensor(rr.f16, 2), rr.Tensor(rr.f16, 2))
    return evolve(rr.translate(command, "gfx950", rr.Schedule(tile=(32, 32, 32))), name="")


@pytest.mark.parametrize(
    ("pipeline", "order"),
    [
        (ABC.insert_before("b", x), "axbc"),
        (ABC.insert_after(b, x, x), "abxxc"),
        (ABC.without("a", c), "b"),
        (ABC.replace("b", x), "axc"),
        (ABC.until("b"), "ab"),
        (ABC.before("b"), "a"),
        (ABC.after("b"), "c"),
        (x >> ABC >> x, "xabcx"),
        (ABC >> ABC[1:], "abcbc"),
        ((ABC >> ABC).without("b"), "acac"),
        (rr.declare_pass()(a) >> b, "ab"),
        (b >> rr.declare_pass()(a), "ba"),
        (rr.Pipeline(), ""),
    ],
)
def test_composition(graph, pipeline, order):
    assert pipeline(graph).name == "".join(pipeline.names) == order
    assert list(ABC) == [a, b, c]


def test_pipelines_compare_hash_and_cannot_change():
    assert len({rr.default_pipeline(), rr.Pipeline(list(rr.default_pipeline()))}) == 1
    assert rr.Pipeline([a]) >> (b >> ABC[2:]) == ABC
    assert ("b" in ABC, x in ABC, ABC["c"], repr(ABC)) == (True, False, c, "Pipeline(a >> b >> c)")
    assert rr.Pipeline([partial(a)]).names == ("a",)
    with pytest.raises(AttributeError):
        ABC.passes = ()


def test_a_traced_run_keeps_every_graph(graph):
    steps = ABC.trace(graph)
    assert [(step.name, step.graph.name) for step in steps] == [("a", "a"), ("b", "ab"), ("c", "abc")]
    assert all(step.seconds >= 0 for step in steps)


def test_a_plain_function_stands_in_for_the_pass_that_it_replaces(graph):
    pipeline = rr.default_pipeline().replace("add_lds", x)
    lowered = pipeline(graph)
    assert (lowered.name, "add_lds" in lowered.facts, x in pipeline) == ("x", True, True)
    assert not lowered.coordinates.tags_of(rr.ir.LDS)


def test_an_impossible_order_names_the_pass(graph):
    pipeline = rr.default_pipeline()
    with pytest.raises(rr.GraphError, match="needs complete_schedule to have run"):
        pipeline.without("complete_schedule")(graph)
    with pytest.raises(rr.GraphError, match="add_lds cannot run after lower_lanes"):
        pipeline.insert_after("mask_edges", pipeline["add_lds"])(graph)


@pytest.mark.parametrize("name", ["lower_tiles", "mask_edges", "add_barriers"])
def test_a_pipeline_that_stops_short_of_code_generation_names_a_pass_that_is_missing(graph, name):
    pipeline = rr.default_pipeline()
    missing = "|".join(pipeline[pipeline.index(name) :].names)
    with pytest.raises(rr.GraphError, match=missing):
        generate(pipeline.before(name)(graph))


def test_what_is_not_a_pass_is_refused(graph):
    with pytest.raises(rr.ArgumentError, match="'a' is not a pass"):
        ABC.insert_before(b, "a")
    with pytest.raises(rr.ArgumentError, match="a list of passes"):
        rr.Pipeline(a)
    with pytest.raises(rr.GraphError, match="no pass 'x'; it has a, b, c"):
        ABC.without(x)
    with pytest.raises(rr.GraphError, match="the pass <lambda> returned NoneType"):
        (ABC >> (lambda _: None))(graph)
