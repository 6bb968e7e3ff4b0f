"""The text form, the diff, Graphviz, the save format and the page."""

import json
import re
from xml.etree import ElementTree

import pytest
from attrs import evolve, frozen
from hypothesis import given, settings
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc import ir
from rrfunc.explain import explain
from rrfunc.ir.forms import saving
from rrfunc.ir.forms.codec import decode, encode
from rrfunc.ir.forms.dot import can_draw
from rrfunc.ir.forms.infix import Notation
from rrfunc.ir.forms.saving import from_json, to_json
from rrfunc.testing import expressions, graphs, indices
from rrfunc.testing.formulas import INDEX_LEAVES
from tests.ir.test_simplify import plain, points
from tests.laws.budget import examples

AWKWARD = 'a"b\\ </script><script>alert(1)</script> &amp; {{data}} é'
needs_graphviz = pytest.mark.skipif(not can_draw(), reason="Graphviz's dot is not installed")


@pytest.fixture(scope="module")
def small():
    return rr.translate(rr.trace(lambda x, y: (x + y) * 2, rr.Tensor(rr.f32, 1), rr.Scalar(rr.f32)), "gfx950")


@pytest.fixture(scope="module")
def gemm():
    command = rr.trace(lambda a, b: a @ b, *[rr.Tensor(rr.f16, 2, align=16, multiples=(8, 8))] * 2)
    return rr.translate(command, "gfx950", rr.Schedule(tile=(64, 64, 32), waves=(2, 1), stages=2))


def with_message(graph, message):
    return graph.with_program([*graph.program, ir.statement(ir.AssertOp(ir.TRUE, message))])


def test_the_text_form_reads_as_a_program(small):
    program = re.sub(r"\d+(?!\.|\d)", "", str(small).partition("program\n")[2].partition("coordinates")[0])
    assert [line.strip() for line in program.splitlines()] == [
        "linear = LoadLinear Tensor_@",
        "v = LoadVGPR Scalar_@",
        "linear = linear + v",
        "linear = linear * 2.:f",
        "Tensor_@ = StoreLinear linear",
    ]


@given(indices(max_leaves=6), st.randoms(use_true_random=True))
def test_infix_has_pythons_precedence(expr, random):
    notation, point = Notation({}), next(points(random))
    text, _, named = notation(expr).replace("$", "shared").partition(" where ")
    names = {notation(leaf): point[leaf] for leaf in INDEX_LEAVES}
    names |= {"Minimum": min, "Maximum": max, "Conditional": lambda holds, lhs, rhs: lhs if holds else rhs}
    try:
        exec(re.sub(r", (?=shared\d+ = )", "\n", named[:-1]), names)
        assert eval(text[bool(named) :], names) == plain(expr, point)
    except ZeroDivisionError:
        assert "//" in text + named or "%" in text + named


def test_shared_subexpressions_are_written_once():
    expr = ir.DataFlowTag(1, rr.f32)
    for _ in range(200):
        expr = expr + expr
    assert len(Notation({})(expr)) < 5000


def test_a_diff_ignores_bookkeeping_and_lists_what_changed(small):
    assert not rr.diff(
        small, evolve(small, facts=frozenset({"x"})).with_program(each._replace(tag=None) for each in small.program)
    )
    changed = ir.rewrite_expressions(small, lambda expr: ir.Subtract(*expr.operands) if type(expr) is ir.Add else expr)
    found = rr.diff(small, changed)
    assert found
    assert (found.operations, found.coordinates) == (((), (), (small.program[2].tag,)), ((), (), ()))
    assert [re.sub(r"\d+", "", line) for line in found.lines(context=0)[1:]] == [
        "-  linear = linear + v",
        "+  linear = linear - v",
    ]
    assert len(rr.diff(small, with_message(small, "")).operations.added) == 1


@settings(max_examples=examples(20))
@given(st.sampled_from(rr.default_pipeline().names).flatmap(lambda name: graphs(after=name)))
def test_a_saved_graph_comes_back_equal_at_any_stage(graph):
    text = to_json(graph)
    assert from_json(text) == graph
    assert to_json(from_json(text)) == text


@given(expressions())
def test_an_expression_comes_back_as_the_same_object(expr):
    assert decode(json.loads(json.dumps(encode(expr))), ir.Expr) is expr


def test_a_file_round_trips_with_awkward_text_and_an_operation_of_the_users(gemm, tmp_path):
    @frozen
    class Sleep(ir.Operation):
        cycles: int

    lowered = rr.default_pipeline()(gemm)
    graph = evolve(lowered.with_program([*lowered.program, ir.statement(Sleep(3))]), name=AWKWARD)
    rr.save_graph(graph, tmp_path / "graph.json")
    assert rr.load_graph(tmp_path / "graph.json") == graph
    assert "Sleep cycles=3" in str(graph)


def test_a_file_from_before_a_field_was_added_still_loads(small):
    assert '"xcc_remap":null,' in to_json(small)
    assert from_json(to_json(small).replace('"xcc_remap":null,', "")) == small


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "saved in version 3"),
        ("rrfunc graph", "other", "not a saved graph"),
        ('{"format"', '["format"', "not JSON"),
        ('"@":"Assign"', '"@":"os.system"', "os.system, which is unknown"),
        ('"xcc_remap"', '"from_the_future"', "no field 'from_the_future'"),
        ('"workgroup_size":0', '"workgroup_size":"0"', "workgroup_size cannot be"),
        ('"gfx950"', '"gfx1"', "unknown target"),
        ('{"expr":0}', '{"expr":999}', "cannot be read"),
        ('{"@":"Kernel"}', "7", "7 in place of a"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(small, old, new, message):
    assert old in to_json(small)
    with pytest.raises(rr.FormatError, match=message):
        from_json(to_json(small).replace(old, new))


@given(st.data())
def test_any_one_wrong_token_gives_a_graph_or_a_format_error(small, data):
    tokens = re.findall(r'"[^"]*"|-?\d+|\w+|.', to_json(small))
    values = [place for place, token in enumerate(tokens) if token not in "{}[],:"]
    victim, other = (data.draw(st.sampled_from(values)) for _ in range(2))
    tokens[victim] = tokens[other]
    try:
        graph = from_json("".join(tokens))
    except rr.FormatError:
        return
    assert isinstance(rr.verify(graph), tuple)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(rr.FormatError, match="No such file"):
        rr.load_graph(tmp_path / "absent")
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(saving.BYTE_LIMIT + 1)
    with pytest.raises(rr.LimitError, match="at most 64 MiB"):
        rr.load_graph(tmp_path / "huge")


def drawn_text(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@needs_graphviz
def test_graphviz_draws_both_graphs_and_text_stays_text(small):
    texts = drawn_text(rr.to_dot(with_message(small, AWKWARD))._repr_svg_())
    assert {"coordinates", "control", "Split", "Flatten", " Body"} <= {text.replace("\xa0", " ") for text in texts}
    assert any(text.endswith(repr(AWKWARD)) for text in texts)


@needs_graphviz
def test_long_runs_of_operations_share_a_box(gemm):
    lowered = rr.default_pipeline()(gemm)
    texts = drawn_text(rr.to_dot(lowered, "control").svg())
    shown = sum(bool(re.match(r"\d+: ", text)) for text in texts)
    hidden = sum(int(found[1]) for text in texts if (found := re.match(r"\.\.\. and (\d+) more", text)))
    assert 0 < hidden == len(lowered.control.nodes) - shown


def test_without_graphviz_there_is_still_the_source(small, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert rr.to_dot(small)._repr_svg_() is None
    with pytest.raises(rr.Error, match="install Graphviz"):
        rr.to_dot(small).svg()
    assert any("digraph" in view["text"] for view in data_of(explain(small))["views"])


def data_of(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page, re.DOTALL)[1])


def test_the_page_steps_down_to_the_assembly_and_needs_nothing_else(gemm):
    page = explain(evolve(gemm, name=AWKWARD))
    data = data_of(page)
    steps = {
        step["name"]: {name: data["views"][view] for name, view in step["views"].items()} for step in data["steps"]
    }
    assert list(steps) == ["input", *rr.default_pipeline().names, "LLVM IR", "assembly"]
    assert data["title"] == f"{AWKWARD} for gfx950"
    assert re.search(r"^\+ +Barrier$", steps["add_barriers"]["diff"]["text"], re.MULTILINE)
    assert "v_mfma" in steps["assembly"]["text"]["text"]
    assert page.count("<script") == 2
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_the_page_ends_with_why_a_pipeline_failed(small):
    def drop_the_store(graph):
        return graph.with_program(graph.program[:-1])

    *_, broken, last = data_of(explain(small, drop_the_store))["steps"]
    assert "outputs_are_stored" in broken["faults"][0]
    assert (last["name"], last["faults"][0].startswith("GraphError")) == ("LLVM IR", True)
