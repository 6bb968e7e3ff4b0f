"""Graphs of several launches: what they mean, and how they are checked, shown and saved."""

import gzip
import json
import re
from functools import partial

import numpy as np
import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc.codegen.module import generate
from rrfunc.errors import GraphError, InterpreterError
from rrfunc.explain import explain
from rrfunc.ir.forms.dot import can_draw
from rrfunc.ir.forms.saving import from_json, to_json
from rrfunc.testing.renumbering import renumber
from tests.launches.sequences import SAMPLES, arguments, assert_right, lowered, old_pickle, translated
from tests.runtime.arrays import integers

TARGET = "gfx942"


@pytest.mark.parametrize("target", [TARGET, "sm_90a"])
def test_each_launch_is_interpreted_at_its_own_stage(target):
    whole, lanes = translated(target), lowered(target)
    mixed = evolve(lanes, earlier=whole.earlier, later=(lanes.later[0], whole.later[1]))
    for graph in (whole, lanes, mixed):
        assert rr.verify(graph) == ()
        assert_right(partial(rr.interpret, graph))


def test_the_interpreter_notices_launches_out_of_order():
    graph = lowered(TARGET)
    with pytest.raises(InterpreterError, match="a place in 'x' that nothing stored"):
        rr.interpret(evolve(graph, later=graph.later[::-1]), *arguments())


def test_faults_name_their_launch():
    graph = translated(TARGET)
    (missing,) = rr.verify(evolve(graph, earlier=()))
    assert (missing.invariant, missing.message) == ("outputs_are_stored", "nothing stores the output 'p'")
    last = graph.later[1]
    broken = evolve(graph, later=(graph.later[0], last.with_program(last.program[1:])))
    assert {(each.invariant, each.launch) for each in rr.verify(broken)} == {("reads_follow_writes", 3)}
    assert str(rr.verify(broken)[0]).startswith("reads_follow_writes: launch 3, control tag")
    inputs = tuple(evolve(each, role="input") if each.name == "x" else each for each in graph.parameters)
    assert [(each.launch, each.message) for each in rr.verify(evolve(graph, parameters=inputs))] == [
        (2, "it writes to the input 'x'")
    ]
    with pytest.raises(InterpreterError, match=r"^launch 3: .*y_size_0"):
        rr.interpret(evolve(graph, parameters=graph.parameters[:-1], assumptions=()), *arguments())


def test_launches_that_do_not_fit_together_are_refused():
    graph = lowered(TARGET)
    foreign = evolve(graph, earlier=lowered("gfx1201").earlier)
    for broken in (foreign, evolve(graph, earlier=(graph,))):
        assert [(each.invariant, each.launch) for each in rr.verify(broken)] == [("launches_fit", 0)]
    for broken, message in [
        (foreign, "is for gfx1201"),
        (evolve(graph, later=translated(TARGET).later), "complete_schedule has not run"),
        (evolve(graph, parameters=graph.parameters + graph.parameters[-1:]), "two parameters have one name"),
    ]:
        with pytest.raises(GraphError, match=message):
            generate(broken)


def test_every_launch_is_shown():
    graph = translated(TARGET)
    text = str(graph)
    assert re.findall(r"^launch.*", text, re.M) == ["launch 0", "launch 1 (main)", "launch 2", "launch 3"]
    assert (text.count("scratch q:"), text.count("\nprogram\n")) == (1, 4)
    for part in (None, "control"):
        nodes = re.findall(r"^  (\w*c\d+) \[label", rr.to_dot(graph, part), re.M)
        assert len(set(nodes)) == len(nodes) == sum(len(each.control.nodes) for each in graph.launches)
    assert not can_draw() or "launch 1 (main)" in rr.to_dot(graph).svg()
    assert "4 launches, " in explain(graph, rr.Pipeline([]))


def test_a_diff_sees_into_every_launch_but_not_its_bookkeeping():
    graph = translated(TARGET)
    assert not rr.diff(graph, graph.map_launches(lambda each: evolve(each, facts=frozenset({"seen"}))))
    changed = rr.diff(graph, evolve(graph, earlier=(evolve(graph.earlier[0], schedule=rr.Schedule(stages=1)),)))
    assert changed and "+  Schedule(stages=1)" in changed.lines()


def test_every_launch_is_renumbered():
    graph = lowered(TARGET)
    renumbered = renumber(graph)
    assert all(a.control != b.control for a, b in zip(graph.launches, renumbered.launches, strict=True))
    assert_right(partial(rr.interpret, renumbered))


def test_a_saved_graph_keeps_its_launches():
    assert from_json(to_json(lowered(TARGET))) == lowered(TARGET)
    data = json.loads(to_json(translated(TARGET)))
    first = data["value"]["earlier"][0]
    for damaged in (3, [3], [first | {"facts": {"set": [3]}}]):
        with pytest.raises(rr.FormatError, match="has 3 in place of"):
            from_json(json.dumps(data | {"value": data["value"] | {"earlier": damaged}}))


@pytest.mark.parametrize("name", ["split", "lowered"])
def test_launch_statements_of_version_1_become_graphs(name):
    graph = from_json(gzip.decompress((SAMPLES / f"{name}_v1.json.gz").read_bytes()))
    assert (len(graph.earlier), len(graph.later), rr.verify(graph)) == (1, 1, ())
    a, b = integers((70, 200), rr.bf16.numpy, 1), integers((24, 200), rr.bf16.numpy, 2)
    assert np.array_equal(rr.interpret(graph, a, b), a.astype(np.float32) @ b.astype(np.float32).T)
    if name == "lowered":
        made, old = generate(graph).manifest.launches, old_pickle().manifest.launches
        assert [(each.workgroup_size, each.lds_bytes) for each in made] == [
            (each.workgroup_size, each.lds_bytes) for each in old
        ]
