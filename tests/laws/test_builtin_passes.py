"""Every pass of the default pipeline obeys the laws, and every declared pass is in that pipeline."""

import importlib
import pkgutil
from functools import lru_cache

import pytest

import rrfunc as rr
import rrfunc.passes
from rrfunc.passes.declaration import Pass
from tests.hopper.cases import HOPPER_PASSES
from tests.laws.budget import examples, seed


@pytest.fixture(scope="module")
def remembering():
    """The default pipeline, but the passes ahead of each one run once on each example and not once for each test."""
    pipeline = rr.default_pipeline()
    for each in pipeline:
        pipeline = pipeline.replace(each, lru_cache(256)(each.function))
    return pipeline


@pytest.mark.parametrize("each", rr.default_pipeline().without(*HOPPER_PASSES), ids=lambda each: each.name)
def test_the_pass_obeys_the_laws(each, remembering):
    tally = rr.testing.check_pass(each, pipeline=remembering, examples=examples(4), seed=seed())
    assert tally.changed > 0
    assert tally.refused < tally.changed + tally.unchanged


def test_no_pass_is_left_out_of_the_default_pipeline():
    modules = pkgutil.walk_packages(rrfunc.passes.__path__, "rrfunc.passes.")
    values = [value for module in modules for value in vars(importlib.import_module(module.name)).values()]
    assert {value.name for value in values if isinstance(value, Pass)} == set(rr.default_pipeline().names)
