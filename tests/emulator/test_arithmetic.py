"""Whatever instructions LLVM picks for an operation, they give NumPy's result."""

import numpy as np
import pytest

from rrfunc import emulator
from rrfunc.numerics.dtypes import bf16
from tests.emulator.listings import TARGETS, compiled

COUNT = 512
INTEGERS = {f"i{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
FLOATS = {"half": np.dtype("f2"), "bfloat": bf16.numpy, "float": np.dtype("f4"), "double": np.dtype("f8")}
TYPES = INTEGERS | FLOATS
# Elements a thread, and whether each wave has one of its own, so that LLVM picks scalar instructions.
SHAPES = {"lanes": (1, False), "packed": (4, False), "scalar": (1, True)}


def samples(name):
    """Three rows of values: random bits, ordinary values, and every pair of edge cases."""
    dtype, random = TYPES[name], np.random.default_rng(0)
    values = np.frombuffer(random.bytes(3 * COUNT * dtype.itemsize), dtype).reshape(3, COUNT).copy()
    values[:, 300:] = (random.normal(size=(3, COUNT - 300)) * 30).astype(dtype)
    if name in INTEGERS:
        edges = [0, 1, -1, 2, 7, np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        values[np.isnan(values.astype("f8"))] = np.nan
        tiny, huge = (
            np.array([1, {"half": 0x7BFF, "bfloat": 0x7F7F, "float": 0x7F7FFFFF}.get(name, 0x7FEF << 48)])
            .astype(f"u{dtype.itemsize}")
            .view(dtype)
        )
        edges = [0.0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan, tiny, huge]
    values[:2, : len(edges) ** 2] = np.reshape(np.meshgrid(*[np.array(edges, dtype)] * 2), (2, -1))
    return values


def run(arch, shape, source, inputs, operations):
    """Each operation is (result type, IR text over $a, $b and $c that ends by defining $r)."""
    width, is_uniform = SHAPES[shape]

    def vector(name):
        return f"<{width} x {name}>" if width > 1 else name

    lines = ["%first = mul i32 %group, 64", f"%i = add i32 {'%group, 0' if is_uniform else '%first, %thread'}"]
    for row, name in enumerate("abc"):
        lines += [f"%at{name} = add i32 %i, {row * COUNT // width}"]
        lines += [f"%p{name} = getelementptr {vector(source)}, ptr addrspace(1) %in, i32 %at{name}"]
        lines += [f"%{name} = load {vector(source)}, ptr addrspace(1) %p{name}"]
    for n, (result, text) in enumerate(operations):
        for word, meaning in {"T": vector(source), "R": vector(result), "B": vector("i1")}.items():
            text = text.replace(f"${word}", meaning)
        text = text.replace("$r", f"%r{n}").replace("$x", f"%x{n}").replace("$", "%")
        lines += [text, f"%q{n} = getelementptr {vector(result)}, ptr addrspace(1) %out{n}, i32 %i"]
        lines += [f"store {vector(result)} %r{n}, ptr addrspace(1) %q{n}"]
    parameters = ", ".join(
        f"ptr addrspace(1) noalias %{name}" for name in ["in", *(f"out{n}" for n in range(len(operations)))]
    )
    assembly = compiled("\n".join(lines), arch, parameters)
    outputs = [np.zeros(COUNT, TYPES[result]) for result, _ in operations]
    grid, size = (COUNT, 1) if is_uniform else (COUNT // width // 64, 64)
    emulator.launch(assembly, grid, [inputs, *outputs], workgroup_size=size)
    return outputs


def check(arch, shape, source, inputs, cases):
    """Each case is (result type, text, expected values, where they are defined)."""
    outputs = run(arch, shape, source, inputs, [case[:2] for case in cases])
    for (result, text, expected, defined), actual in zip(cases, outputs, strict=True):
        expected = np.asarray(expected).astype(TYPES[result])
        same = actual.view(f"u{actual.itemsize}") == expected.view(f"u{actual.itemsize}")
        wrong = ~(same | (actual != actual) & (expected != expected)) & defined
        assert not wrong.any(), (
            f"{text} -> {result}: {inputs[:, wrong].T[0]} gave {actual[wrong][0]}, not {expected[wrong][0]}"
        )


def call(name, *sources):
    return f"$r = call $T @llvm.{name}({', '.join(f'$T ${source}' for source in sources)})"


def choice(comparison):
    return f"$x = {comparison} $T $a, $b\n$r = select $B $x, $T $a, $T $c"


def every_kernel(types):
    return pytest.mark.parametrize(
        ("arch", "shape", "name"),
        [
            (arch, shape, name)
            for arch in TARGETS
            for shape in SHAPES
            for name in types
            if arch != "gfx942" or shape == "packed"
        ],
    )


@every_kernel(INTEGERS)
@np.errstate(all="ignore")
def test_integer_operations(arch, shape, name):
    inputs = samples(name)
    a, b, c = inputs
    ua, ub, _ = inputs.view(f"u{a.itemsize}")
    bits, remainder = 8 * a.itemsize, np.fmod(a, b)
    divides = (b != 0) & ((a != np.iinfo(a.dtype).min) | (b != -1))
    binary = {"add": a + b, "sub": a - b, "mul": a * b, "and": a & b, "or": a | b, "xor": a ^ b}
    divisions = {"udiv": ua // ub, "urem": ua % ub, "sdiv": (a - remainder) // b, "srem": remainder}
    count, mask = b & bits - 1, f"splat (i{bits} {bits - 1})" if shape == "packed" else bits - 1
    shifts = {"shl": a << count, "ashr": a >> count, "lshr": ua >> count.astype(ua.dtype)}
    extremes = {
        "smin": np.minimum(a, b),
        "smax": np.maximum(a, b),
        "umin": np.minimum(ua, ub),
        "umax": np.maximum(ua, ub),
    }
    extremes |= {"uadd.sat": np.where(ua + ub < ua, ~(ua & 0), ua + ub), "usub.sat": np.where(ua < ub, 0, ua - ub)}
    tests = {"slt": a < b, "ule": ua <= ub, "eq": a == b}
    cases = [(name, f"$r = {op} $T $a, $b", value, True) for op, value in binary.items()]
    cases += [(name, f"$r = {op} $T $a, $b", value, divides) for op, value in divisions.items()]
    cases += [(name, f"$x = and $T $b, {mask}\n$r = {op} $T $a, $x", value, True) for op, value in shifts.items()]
    cases += [(name, call(op, "a", "b"), value, True) for op, value in extremes.items()]
    cases += [(name, choice(f"icmp {op}"), np.where(value, a, c), True) for op, value in tests.items()]
    cases += [(name, "$x = mul $T $c, $b\n$r = add $T $x, $a", c * b + a, True)]
    cases += [(name, "$r = call $T @llvm.abs($T $a, i1 0)", np.abs(a), True)]
    cases += [(name, "$r = call $T @llvm.ctlz($T $a, i1 0)", [bits - int(x).bit_length() for x in ua], True)]
    cases += [(name, call("ctpop", "a"), np.bitwise_count(ua), True)]
    cases += [(name, call("bitreverse", "a"), np.array([int(f"{x:0{bits}b}"[::-1], 2) for x in ua], ua.dtype), True)]
    for other, dtype in INTEGERS.items():
        if dtype.itemsize > a.itemsize:
            cases += [(other, "$r = sext $T $a to $R", a, True), (other, "$r = zext $T $a to $R", ua, True)]
    for real in ("half", "float", "double"):
        cases += [(real, "$r = sitofp $T $a to $R", a, True), (real, "$r = uitofp $T $a to $R", ua, True)]

    check(arch, shape, name, inputs, cases)


@every_kernel(FLOATS)
@np.errstate(all="ignore")
def test_float_operations(arch, shape, name):
    inputs = samples(name)
    a, b, c = inputs if name != "bfloat" else inputs.astype("f4")
    binary = {"fadd": a + b, "fsub": a - b, "fmul": a * b, "fdiv": a / b}
    unary = {"fabs": np.abs, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "sqrt": np.sqrt}
    extremes = {"minnum": np.fmin, "maxnum": np.fmax, "minimum": np.minimum, "maximum": np.maximum}
    tests = {"olt": a < b, "une": a != b, "uge": ~(a < b), "uno": np.isnan(a) | np.isnan(b)}
    cases = [(name, f"$r = {op} $T $a, $b", value, True) for op, value in binary.items()]
    cases += [(name, call(op, "a"), function(a), True) for op, function in unary.items()]
    cases += [(name, call(op, "a", "b"), function(a, b), (a != 0) | (b != 0)) for op, function in extremes.items()]
    cases += [(name, call("copysign", "a", "b"), np.copysign(a, b), True)]
    cases += [(name, choice(f"fcmp {op}"), np.where(value, a, c), True) for op, value in tests.items()]
    for integer, dtype in INTEGERS.items():
        # A value out of range gives poison, which in a vector may spoil its neighbours, so none is converted.
        for opcode, kind, source, value in (("fptosi", "i", "$a", a), ("fptoui", "u", "$x", np.abs(a))):
            limit = min(2.0 ** (8 * dtype.itemsize - (kind == "i")), 2.0**15 if name == "half" else np.inf)
            constant = f"splat ({name} {limit:f})" if shape == "packed" else f"{limit:f}"
            text = f"""$x = call $T @llvm.fabs($T $a)
                $x.fits = fcmp olt $T $x, {constant}
                $x.safe = select $B $x.fits, $T {source}, $T zeroinitializer
                $r = {opcode} $T $x.safe to $R"""
            cases += [(integer, text, np.where(np.abs(a) < limit, value, 0).astype(f"{kind}{dtype.itemsize}"), True)]
    for other, dtype in FLOATS.items():
        # ml_dtypes rounds a double twice on its way to bfloat.
        if dtype.itemsize != inputs.itemsize and (name, other) != ("double", "bfloat"):
            cases += [
                (other, f"$r = {'fpext' if dtype.itemsize > inputs.itemsize else 'fptrunc'} $T $a to $R", a, True)
            ]

    check(arch, shape, name, inputs, cases)


@pytest.mark.parametrize("arch", ["gfx950", "gfx1201"])
@pytest.mark.parametrize("name", ["half", "float"])
@np.errstate(all="ignore")
def test_transcendental_functions(arch, name):
    inputs = samples(name)
    functions = {"exp": np.exp, "exp2": np.exp2, "log": np.log, "log2": np.log2}

    outputs = run(arch, "lanes", name, inputs, [(name, call(op, "a")) for op in functions])

    for function, actual in zip(functions.values(), outputs, strict=True):
        info, expected = np.finfo(actual.dtype), function(inputs[0].astype("f8")).astype(actual.dtype)
        np.testing.assert_allclose(actual, expected, rtol=2 * info.eps, atol=info.smallest_subnormal)
