"""Expressions are interned, and no part of a graph can be changed."""

import copy
import pickle

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rrfunc.errors import GraphError
from rrfunc.frontend import Tensor, trace, translate
from rrfunc.ir import Add, DataFlowTag, Subtract, literal, postorder, rewrite, rewrite_expressions
from rrfunc.ir.evaluate import evaluate
from rrfunc.numerics.dtypes import f16, f32, i32, u32
from rrfunc.testing import expressions, indices

X = DataFlowTag(1, f32)
any_expression = st.sampled_from((f32, f16, i32, u32)).flatmap(expressions) | indices()


@pytest.fixture
def graph():
    return translate(trace(lambda x, y: x * y + x, Tensor(f32, 1), Tensor(f32, 1)), "gfx950")


@given(any_expression)
def test_equal_expressions_are_one_object(expr):
    assert rewrite(expr, lambda each: type(each)(*each.values())) is expr
    assert pickle.loads(pickle.dumps(expr)) is expr
    assert copy.deepcopy(expr) is expr


@given(expressions(f32))
def test_generated_expressions_are_well_typed(expr):
    assert evaluate(expr, lambda leaf: np.arange(3)).dtype == np.float32


def test_keywords_and_defaults_give_the_same_object():
    assert DataFlowTag(tag=1, dtype=f32) is DataFlowTag(1, f32, 0, 1) is X
    assert attrs.evolve(X + X, rhs=X) is X + X


def test_literals_differ_by_their_bits_and_type():
    assert literal(0.0, f32) is not literal(-0.0, f32)
    assert literal(np.nan, f32) is literal(np.nan, f32)
    assert literal(1, i32) is not literal(1, u32)


def test_traversal_is_iterative_and_visits_shared_nodes_once():
    expr = X
    for _ in range(3000):
        expr = expr + expr
    assert sum(1 for _ in postorder(expr)) == 3001
    assert isinstance(rewrite(expr, lambda each: Subtract(*each.operands) if isinstance(each, Add) else each), Subtract)


def test_no_part_of_a_graph_can_be_assigned_to(graph):
    nodes = [*graph.coordinates.nodes.values(), *graph.control.nodes.values(), *graph.coordinates.edges.values()]
    for record in (graph, graph.coordinates, graph.schedule, X + X, *graph.parameters, *nodes):
        for field in attrs.fields(type(record)):
            with pytest.raises(attrs.exceptions.FrozenInstanceError):
                setattr(record, field.name, None)
    for mapping in (graph.control.nodes, graph.coordinates.edges, graph.mapper, *graph.mapper.values()):
        with pytest.raises(TypeError):
            mapping[1] = None


def test_graphs_are_hashable_and_pickle_to_equal_graphs(graph):
    assert len({graph, pickle.loads(pickle.dumps(graph))}) == 1


def test_a_rule_that_returns_nothing_is_named(graph):
    with pytest.raises(GraphError, match="return what it leaves unchanged"):
        rewrite_expressions(graph, lambda expr: None)
