"""`jit` never runs a kernel for what a function used to capture, and never compiles without end for it either."""

import builtins
import os
import sys

import attrs
import numpy as np
import pytest

import rrfunc as rr
from rrfunc.runtime import constants
from rrfunc.runtime.calling import Caller
from rrfunc.runtime.captures import Captures
from rrfunc.runtime.constants import SETS_COMPILED
from rrfunc.runtime.variants import Variant
from tests.runtime.arrays import integers

DEVICE = "emulator:gfx950"
X = np.ones(2, np.float32)
IMPORTS = "import builtins, enum, functools, math, ml_dtypes, operator, os, sys, types, numpy as np, rrfunc as rr\n"

CHANGES = {
    "method of a str Enum": (
        'S = 2.\nclass A(str, enum.Enum):\n L = "l"\n def __call__(self, x): return x * S\na = A.L\nf = lambda x: a(x)',
        "S = 3.",
    ),
    "attribute of a float subclass": ("class Q(float): ...\nq = Q(1); q.s = 2.\nf = lambda x: x * q.s", "q.s = 3."),
    "attribute of a NumPy subclass": ("class Q(np.float32): s = 2.\nf = lambda x: x * Q.s", "Q.s = 3."),
    "attribute of an exception class": ("class C(Exception): s = 2.\nf = lambda x: x * C.s", "C.s = 3."),
    "tuple subclass": ("class T(tuple): s = 2.\nt = T()\nf = lambda x: x * t.s", "T.s = 3."),
    "list in a tuple": ("t = (([2.],),)\nf = lambda x: x * t[0][0][0]", "t[0][0][0] = 3."),
    "metadata of a dtype": (
        "s = [2.]; d = np.dtype('f', metadata={'s': s})\nf = lambda x: x * d.metadata['s'][0]",
        "s[0] = 3.",
    ),
    "record scalar": ("a = np.full(1, 2, 'f,f'); r = a[0]\nf = lambda x: x * r[0]", "a[0] = 3, 3"),
    "new keyword of a partial": ("f = functools.partial(lambda x, s=2.: x * s)", "f.keywords['s'] = 3."),
    "state of a partial": (
        "f = functools.partial(operator.mul, 2.)",
        "f.__setstate__((operator.mul, (3.,), {}, None))",
    ),
    "attribute of a partial": ("p = functools.partial(abs); p.s = 2.\nf = lambda x: x * p.s", "p.s = 3."),
    "keyword defaults replaced": ("def f(x, *, s=2.): return x * s", "f.__kwdefaults__ = {'s': 3.}"),
    "keyword default changed": ("def f(x, *, s=2.): return x * s", "f.__kwdefaults__['s'] = 3."),
    "code replaced": ("g = lambda: 2.\nf = lambda x: x * g()", "g.__code__ = (lambda: 3.).__code__"),
    "attributes replaced": ("g = lambda: 0; g.s = 2.\nf = lambda x: x * g.s", "g.__dict__ = {'s': 3.}"),
    "attribute read elsewhere": ("g = lambda: 0; g.s = 2.\nh = lambda o: o.s\nf = lambda x: x * h(g)", "g.s = 3."),
    "function as an attribute": ("S = 2.\ng = lambda: 0; g.h = lambda: S\nf = lambda x: x * g.h()", "S = 3."),
    "attribute that appears": (
        "g = lambda: 0\ndef f(x):\n try: return x * g.s\n except AttributeError: return x * 2",
        "g.s = 3.",
    ),
    "docstring": ("g = lambda: 0; g.__doc__ = '2'\nf = lambda x: x * float(g.__doc__)", "g.__doc__ = '3'"),
    "globals of a function": ("S = 2.\ng = lambda: 0\nf = lambda x: x * g.__globals__['S']", "S = 3."),
    "globals of a frame": ("S = 2.\nf = lambda x: x * (_ for _ in ()).gi_frame.f_globals['S']", "S = 3."),
    "format string": ("g = lambda: 0; g.s = 2\nf = lambda x: x * float('{0.s}'.format(g))", "g.s = 3"),
    "attrgetter": ("g = lambda: 0; g.s = 2.\nf = lambda x: x * operator.attrgetter('s')(g)", "g.s = 3."),
    "frompyfunc": ("S = 2.\nu = np.frompyfunc(lambda v: v * S, 1, 1)\nf = lambda x: x * u(1.)", "S = 3."),
    "builtin rebound": ("builtins.s_ = 2.\nf = lambda x: x * s_", "builtins.s_ = 3."),
    "builtin shadowed": ("f = lambda x: x * abs(2.)", "abs = lambda _: 3."),
    "class body": ("S = 2.\ndef f(x):\n class C: s = S\n return x * C.s", "S = 3."),
    "in a comprehension": ("S = 2.\nf = lambda x: [x * S for _ in range(1)][0]", "S = 3."),
    "attribute of rr": ("rr.s_ = 2.\nf = lambda x: x * rr.s_", "rr.s_ = 3."),
    "attribute of np": ("np.s_ = 2.\nf = lambda x: x * np.s_", "np.s_ = 3."),
    "attribute of rr's function": ("rr.relu.s_ = 2.\nf = lambda x: x * rr.relu.s_", "rr.relu.s_ = 3."),
    "module passed on": ("math.s_ = 2.\ng = lambda m: m.s_\nf = lambda x: x * g(math)", "math.s_ = 3."),
    "module with a trusted name": ("m = types.ModuleType('math'); m.s = [2.]\nf = lambda x: x * m.s[0]", "m.s[0] = 3."),
    "module that computes": (
        "S = 2.\nm = types.ModuleType('m'); m.__getattr__ = lambda _: S * 1\nf = lambda x: x * m.s",
        "S = 3.",
    ),
    "function that poses as ours": (
        "__name__ = 'rrfunc.mine'; S = 2.\nf = functools.wraps(rr.relu)(lambda x: x * S)",
        "S = 3.",
    ),
    "environment": ("os.environ['s_'] = '2'\nf = lambda x: x * float(os.getenv('s_'))", "os.environ['s_'] = '3'"),
    "sign of zero": ("S = 0.\nf = lambda x: x * (2.5 - math.copysign(.5, S))", "S = -0."),
}


@pytest.fixture
def scope(monkeypatch):
    """Whatever a case leaves under the name `s_` is taken back."""
    for holder in (builtins, rr, np, rr.relu, sys.modules["math"]):
        monkeypatch.setattr(holder, "s_", None, raising=False)
    monkeypatch.setitem(os.environ, "s_", "")
    scope = {"__name__": "user"}
    exec(IMPORTS, scope)
    return scope


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen(scope, name):
    source, change = CHANGES[name]
    exec(source, scope)
    jitted = rr.jit(scope["f"], DEVICE)
    assert (jitted(X) == 2).all()
    exec(change, scope)
    assert (jitted(X) == 3).all()


def test_a_name_that_appears_after_the_first_trace_is_watched_too(scope):
    exec("g = lambda: 0\nf = lambda x: x if x.ndim == 1 else x * g.s", scope)
    jitted = rr.jit(scope["f"], DEVICE)
    jitted(X)
    for scope["g"].s in (2, 3):
        assert (jitted(X[None]) == scope["g"].s).all()


def test_random_state_is_drawn_from_once_a_call():
    jitted = rr.jit(lambda x: x * np.random.randint(100), DEVICE)
    np.random.seed(0)
    found = [jitted(X)[0] for _ in range(3)]
    np.random.seed(0)
    assert found == [np.random.randint(100) for _ in range(3)]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x, w: rr.gelu(x @ w.T, approximate='tanh').astype(rr.bf16)",
        "f = lambda x: np.where(x > 0, np.sqrt(x), -np.inf).astype(x.dtype) * np.float32(math.log(2))",
        "S = (1, ('a', 2.5), np.dtype('f'), ml_dtypes.bfloat16(1))\nf = lambda x: x.astype(ml_dtypes.bfloat16) * S[0]",
        "f = lambda *xs: functools.reduce(operator.add, [abs(x) for x in xs]) / len(xs)",
        "def f(x):\n if x.ndim > 2: raise ValueError(f'rank {x.ndim}')\n return x",
        "def g(x, n): return g(x * x, n - 1) if n else x\nf = functools.partial(g, n=2)",
        "own = types.ModuleType('own'); own.scale = 2\nf = lambda a, b: rr.matmul(a, b) * own.scale",
    ],
)
def test_plain_functions_need_no_second_trace(scope, source):
    exec(source, scope)
    captures = Captures(scope["f"])
    assert captures.is_watchable and captures.unchanged()


@pytest.fixture
def compiled(monkeypatch):
    variants, compile_variant = set(), Variant.compile
    monkeypatch.setattr(
        Variant, "compile", lambda variant, *rest: variants.add(variant) or compile_variant(variant, *rest)
    )
    return variants


@pytest.fixture
def launched(monkeypatch):
    """How many arguments each launch took."""
    counts, full_call = [], Caller.full_call
    monkeypatch.setattr(Caller, "full_call", lambda *call: counts.append(len(call[1])) or full_call(*call))
    return counts


def same_bits(found, expected):
    return found.dtype == expected.dtype and found.tobytes() == expected.tobytes()


FLOATS = [0.1, 0.7, 1.3, 2.0, 1e-6, -0.0, 1 + 2**-8 + 2**-30, 1e39, float("inf")]
WHOLE = [3, 5, 7, 9, 2, -1, 0, 127]


@pytest.mark.parametrize(
    ("source", "dtype", "values"),
    [
        ("x * s + 2.0", rr.bf16, FLOATS),
        ("np.float32(s) / x", rr.f64, FLOATS[:-2]),
        ("rr.where(x > s, s, -s)", rr.f16, FLOATS),
        ("rr.fma(x, s, 1 - s)", rr.f32, FLOATS[:-1]),
        ("x * (n * s)", rr.f16, FLOATS),
        ("x * s", rr.fp8, FLOATS),
        ("x // s + (x << 1) % s", rr.i8, WHOLE),
        ("x + (n - s)", rr.i32, WHOLE),
        ("x < s", rr.u8, [*WHOLE[:5], 255, 256, -1, -(2**40)]),
        ("rr.random_bits(s, x)", rr.f32, [*WHOLE, 2**63 + 1]),
        ("rr.block_scale(x, s) @ x.T * s", rr.f16, FLOATS[:6]),
        ("sum(x * s + i for i in range(140))", rr.f32, FLOATS[:5]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_constant_that_keeps_changing_becomes_an_argument_with_the_same_results(
    scope, launched, source, dtype, values
):
    exec(f"f = lambda x, n: {source}", scope)
    x, jitted = integers((16, 16), np.int8).astype(dtype.numpy), rr.jit(scope["f"], DEVICE)
    for count, scope["s"] in enumerate(values):
        found = jitted(x, 3)
        if count >= SETS_COMPILED:
            assert launched[-1] > 2
            assert same_bits(found, jitted.kernel(x, 3)(x, 3, device=DEVICE)), scope["s"]


def test_kernels_stay_few_however_the_constants_change(compiled):
    settings, rate = {"scale": 0.0}, 0.0
    watched = rr.jit(lambda x: x * rate + 1.0, DEVICE)
    opaque = rr.jit(lambda x: x * settings["scale"] + settings["shift"], DEVICE)
    for step in range(40):
        rate = settings["scale"] = step / 4
        settings["shift"] = float(step // 10)
        assert (watched(X) == rate + 1).all()
        assert (opaque(X) == rate + step // 10).all()
        assert (rr.jit(lambda x, rate=rate: x - rate, DEVICE)(X) == 1 - rate).all()
    assert len(compiled) <= 3 * (SETS_COMPILED + 1) + 1


def test_every_field_that_holds_a_tag_is_renumbered():
    kinds = [each for each in vars(rr.ops).values() if isinstance(each, type) and each.__module__ == rr.ops.__name__]
    whole = {field.name for kind in kinds for field in attrs.fields(kind) if field.type in (int, int | None)}
    assert whole == {*constants._TAG_FIELDS, "axis", "block"}


def test_a_constant_that_shapes_the_code_stays_one():
    exponent = 0
    jitted = rr.jit(lambda x: (x + 1) ** exponent * (exponent + 0.5), DEVICE)
    for exponent in range(2, 8):
        assert (jitted(X) == 2**exponent * (exponent + 0.5)).all()
