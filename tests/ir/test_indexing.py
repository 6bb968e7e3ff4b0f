"""Forward and reverse index arithmetic, checked at every point."""

from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyrsistent import pmap

from rrfunc.errors import GraphError
from rrfunc.ir import FORWARD, REVERSE, Hypergraph, index_of, literal, simplify
from rrfunc.ir import dimensions as d
from rrfunc.ir import edges as e
from rrfunc.ir.evaluate import evaluate
from rrfunc.numerics.dtypes import f32

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=4).map(tuple)


def hypergraph(nodes, *edges):
    return Hypergraph(pmap(nodes), pmap(dict(enumerate(edges, 100))), 100 + len(edges))


def axes(kind, sizes, first):
    return {tag: kind(literal(size)) for tag, size in enumerate(sizes, first)}


def everywhere(coordinates, tag, direction, free):
    """The index of `tag` at every point of the free axes, which must not depend on simplifying it."""
    shape = [coordinates.nodes[each].size.value for each in free]
    grid = dict(zip(free, np.indices(shape), strict=True))
    expr = index_of(coordinates, tag, direction)
    plain, simple = (
        np.broadcast_to(evaluate(each, lambda leaf: grid[leaf.tag]), shape) for each in (expr, simplify(expr))
    )
    assert np.array_equal(plain, simple)
    return plain


def directed(direction, kind, wanted, known, *fields):
    """An edge that gives `wanted` from `known`. Flatten and Tile mirror each other, as Join and Split do."""
    if direction is FORWARD:
        return kind(tuple(known), tuple(wanted), *fields)
    mirror = {e.Flatten: e.Tile, e.Tile: e.Flatten, e.Join: e.Split}.get(kind, kind)
    return mirror(tuple(wanted), tuple(known), *fields)


@pytest.mark.parametrize("direction", [FORWARD, REVERSE])
@given(shape=shapes, data=st.data())
def test_flattening_and_tiling_again_is_numpys_reshape(direction, shape, data):
    other = data.draw(st.permutations(shape))
    free, digits = axes(d.Variable, shape, 1), axes(d.Adhoc, other, 11)
    graph = hypergraph(
        {**free, **digits, 10: d.Adhoc(literal(prod(shape)))},
        directed(direction, e.Flatten, [10], free),
        directed(direction, e.Tile, digits, [10]),
    )
    assert np.array_equal(everywhere(graph, 10, direction, free), np.arange(prod(shape)).reshape(shape))
    for tag, expected in zip(digits, np.indices(other), strict=True):
        assert np.array_equal(everywhere(graph, tag, direction, free), expected.reshape(shape))


@pytest.mark.parametrize("direction", [FORWARD, REVERSE])
@given(shape=shapes, data=st.data())
def test_a_tensors_index_is_the_sum_of_index_times_stride(direction, shape, data):
    strides = [data.draw(st.integers(-9, 40)) for _ in shape]
    free = axes(d.Variable, shape, 1)
    subs = {11 + dim: d.SubDimension(dim, literal(size), literal(strides[dim])) for dim, size in enumerate(shape)}
    graph = hypergraph(
        {**free, **subs, 10: d.User("x", f32, 32)},
        directed(direction, e.PassThrough, subs, free),
        directed(direction, e.Join, [10], subs),
    )
    assert np.array_equal(everywhere(graph, 10, direction, free), np.tensordot(strides, np.indices(shape), 1))


@pytest.mark.parametrize("direction", [FORWARD, REVERSE])
@given(masks=st.lists(st.integers(0, 7), max_size=4).map(tuple))
def test_a_swizzle_permutes_each_row_and_undoes_itself(direction, masks):
    free, once, twice = axes(d.Variable, (16, 8), 1), axes(d.Adhoc, (16, 8), 3), axes(d.Adhoc, (16, 8), 5)
    graph = hypergraph(
        {**free, **once, **twice},
        directed(direction, e.Swizzle, once, free, masks),
        directed(direction, e.Swizzle, twice, once, masks),
    )
    rows, columns = np.indices((16, 8))
    flips = [
        np.bitwise_xor.reduce([0, *(mask for bit, mask in enumerate(masks) if row >> bit & 1)]) for row in range(16)
    ]
    assert np.array_equal(everywhere(graph, 4, direction, free), columns ^ np.array(flips)[:, None])
    assert np.array_equal([everywhere(graph, tag, direction, free) for tag in twice], [rows, columns])


@pytest.mark.parametrize("edges", [(), (e.PassThrough((1,), (3,)), e.PassThrough((2,), (3,)))])
def test_an_index_needs_exactly_one_edge(edges):
    graph = hypergraph({**axes(d.Variable, (2, 2), 1), 3: d.Adhoc(literal(2))}, *edges)
    with pytest.raises(GraphError, match=f"{len(edges)} edges give the index of coordinate 3"):
        index_of(graph, 3, FORWARD)
