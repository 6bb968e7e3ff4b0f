"""Kernels of several launches, joined by hand from graphs of one."""

import gzip
import pickle
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve
from pyrsistent import pmap

import rrfunc as rr
from rrfunc.codegen.module import generate
from rrfunc.ir.dimensions import User
from rrfunc.ir.expressions import Argument
from rrfunc.ir.traversal import map_expressions, rewriter
from tests.runtime.arrays import integers

SAMPLES = Path(__file__).with_name("samples")
"""A product for sm_90a that copies A first and has split_k=2, as version 1 saved it. Never write them again."""
MATRIX = rr.Tensor(rr.f16, rank=2, align=16, multiples=(1, 8), strides=(None, 1))
ON_AMD = rr.Schedule(tile=(32, 32, 32)), rr.Schedule(tile=(16, 16, 32), stream_k="standard", workgroups=3)
ON_HOPPER = (
    rr.Schedule(tile=(64, 64, 64), stages=2, workgroups=2, cluster=(1, 2)),
    rr.Schedule(tile=(64, 64, 64), stages=3, workgroups=3, stream_k="standard"),
)


class Step(NamedTuple):
    """`names` has a letter for each argument, and then one for the result. All are `MATRIX`es."""

    function: Any
    names: str
    schedule: Any = None


def joined(target, steps, main, inputs, outputs):
    """The tensors that are neither `inputs` nor `outputs` are scratch."""
    graphs, parameters = [_translated(each, target) for each in steps], {}
    for each in (parameter for graph in graphs for parameter in graph.parameters):
        role = "input" if each.name in inputs else "output" if each.name in outputs else "scratch"
        position = max(inputs.find(each.name), outputs.find(each.name), 0)
        parameters.setdefault(each.name, evolve(each, label=each.name, role=role, position=position, elementwise=False))
    bare = tuple(evolve(each, parameters=(), assumptions=()) for each in graphs)
    return evolve(
        bare[main],
        parameters=tuple(parameters.values()),
        assumptions=tuple(each for graph in graphs for each in graph.assumptions),
        earlier=bare[:main],
        later=bare[main + 1 :],
    )


def _translated(step, target):
    command = rr.trace(step.function, *[MATRIX] * (len(step.names) - 1)).with_outputs([MATRIX])
    graph = rr.translate(command, target, step.schedule)
    names = {each.name: name for each, name in zip(graph.parameters, step.names, strict=True)}

    def rule(expr):
        if not isinstance(expr, Argument):
            return expr
        tensor, *rest = expr.name.rsplit("_", 2)
        return Argument("_".join([names[tensor], *rest]), expr.low, expr.high, expr.multiple)

    def renamed(node):
        return evolve(node, parameter=names[node.parameter]) if isinstance(node, User) else map_expressions(node, apply)

    apply, nodes = rewriter(rule), graph.coordinates.nodes
    return evolve(
        graph,
        name="steps",
        coordinates=evolve(graph.coordinates, nodes=pmap({tag: renamed(node) for tag, node in nodes.items()})),
        parameters=tuple(evolve(renamed(each), name=names[each.name]) for each in graph.parameters),
        assumptions=renamed(graph.assumptions),
    )


def product(a, b):
    return (a @ b.T).astype(rr.f16)


@cache
def translated(target):
    """A product, a clamp into scratch, a Stream-K product of that, and a sum. The clamp is the main launch."""
    first, second = ON_HOPPER if target == "sm_90a" else ON_AMD
    steps = [
        Step(product, "abp", first),
        Step(lambda p: rr.minimum(rr.maximum(p, -2), 2), "pq"),
        Step(product, "qcx", second),
        Step(lambda x: x + x + 1, "xy"),
    ]
    return joined(target, steps, 1, "abc", "pxy")


@cache
def lowered(target):
    return rr.default_pipeline()(translated(target))


def kernel_of(graph):
    module = generate(graph)
    return rr.Kernel(module.manifest, module.llvm_ir)


@cache
def compiled(target):
    return kernel_of(lowered(target))


def old_pickle():
    return pickle.loads(gzip.decompress((SAMPLES / "kernel_v1.pickle.gz").read_bytes()))


def arguments(m=35, n=72, k=40, width=24, seed=0):
    shapes = (m, k), (n, k), (width, n)
    return [integers(shape, np.float16, seed + place).clip(-2, 2) for place, shape in enumerate(shapes)]


def expected(a, b, c):
    a, b, c = (each.astype(np.float32) for each in (a, b, c))
    x = (a @ b.T).clip(-2, 2) @ c.T
    return [each.astype(np.float16) for each in (a @ b.T, x, x + x + 1)]


def assert_right(run, *arrays):
    arrays = arrays or arguments()
    for found, wanted in zip(run(*arrays), expected(*arrays), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def with_an_idle_launch(target, main):
    """With no depth, the first launch has no workgroups, and the second must still give zeros."""
    steps = [Step(lambda a: a + a, "as"), Step(product, "sbx", (ON_HOPPER if target == "sm_90a" else ON_AMD)[0])]
    return rr.default_pipeline()(joined(target, steps, main, "ab", "x"))
