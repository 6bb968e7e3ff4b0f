"""The simplifier and the ranges against plain evaluation on Python's integers."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrfunc.ir import expressions as e
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.ranges import value_range
from rrfunc.ir.simplify import Substitution, simplify
from rrfunc.ir.traversal import leaves, rewrite
from rrfunc.testing import indices
from rrfunc.testing.formulas import INDEX_LEAVES

LANE, WAVE, ITERATION, SIZE, STRIDE, SHIFT = INDEX_LEAVES
many = settings(max_examples=4 * settings().max_examples)


def values_of(leaf):
    if isinstance(leaf, e.Coordinate):
        return range(leaf.high + 1)
    return range(leaf.low, leaf.high + 1, leaf.multiple)


def points(random):
    """Corners, small values and any others."""
    for _ in range(24):
        choices = {leaf: values_of(leaf) for leaf in INDEX_LEAVES}
        yield {
            leaf: random.choice([each[0], each[-1], random.choice(each[:9]), random.choice(each), random.choice(each)])
            for leaf, each in choices.items()
        }


def plain(expr, point):
    closed = rewrite(expr, lambda each: e.literal(point[each]) if each in point else each)
    return HostIndices([closed])({})[0]


@many
@given(indices(), st.randoms(use_true_random=True))
def test_simplifying_keeps_the_value_which_is_within_both_ranges(expr, random):
    simple = simplify(expr)
    for point in points(random):
        value = plain(expr, point)
        assert plain(simple, point) == value, point
        for low, high in (value_range(expr), value_range(simple)):
            assert low <= value <= high or abs(value) >> 63, point


@given(indices(max_leaves=5), indices(max_leaves=5), st.randoms(use_true_random=True))
def test_simplifying_keeps_the_truth_of_comparisons(lhs, rhs, random):
    kinds = (e.LessThan, e.LessThanEqual, e.GreaterThan, e.GreaterThanEqual, e.Equal, e.NotEqual)
    conditions = [kind(lhs, rhs) for kind in kinds]
    conditions += [join(*random.sample(conditions, 2)) for join in (operator.and_, operator.or_, operator.xor)]
    for point in list(points(random))[:8]:
        for condition in conditions:
            assert plain(simplify(condition), point) == plain(condition, point), (condition, point)


@given(indices(), indices(max_leaves=3), st.randoms(use_true_random=True))
def test_a_substitution_is_a_rewrite_and_then_a_simplification(expr, value, random):
    substituted = Substitution({ITERATION: value})(expr)
    rewritten = rewrite(expr, lambda each: value if each is ITERATION else each)
    for point in list(points(random))[:8]:
        assert plain(substituted, point) == plain(rewritten, point), point


@given(st.lists(st.sampled_from((2, 3, 4, 8, 16)), min_size=1, max_size=4))
def test_cutting_an_index_into_digits_and_joining_them_leaves_no_trace(bases):
    rest, total, weight = ITERATION, e.ZERO, 1
    for base in bases:
        total, rest, weight = total + rest % base * weight, rest // base, weight * base
    assert simplify(total + rest * weight) is ITERATION


@pytest.mark.parametrize(
    ("expr", "simple"),
    [
        ((WAVE * 64 + LANE) // 64, WAVE),
        ((WAVE * 64 + LANE) % 64, LANE),
        (STRIDE * ITERATION % 8, e.ZERO),
        (LANE + SIZE - LANE, SIZE),
        (e.Minimum(LANE, e.literal(63)), LANE),
        (LANE < 64, e.TRUE),
        (LANE + 64 < WAVE, e.FALSE),
    ],
)
def test_ranges_and_multiples_are_used(expr, simple):
    assert simplify(expr) is simple


def test_a_vector_is_wholly_inside_a_size_that_its_width_divides():
    assert WAVE not in leaves(simplify(ITERATION * 4 + WAVE < STRIDE))
