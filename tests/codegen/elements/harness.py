"""Runs expressions as machine code, with no graph around them, so that a test chooses the width and the packing."""

import numpy as np

from rrfunc import emulator
from rrfunc.codegen.builder import Builder, element_type, vector_type
from rrfunc.codegen.elements import emit_element
from rrfunc.codegen.llvm import assembly
from rrfunc.ir.evaluate import evaluate
from rrfunc.numerics.dtypes import bool_
from rrfunc.targets import as_target

EMULATED = ("gfx90a", "gfx942", "gfx950", "gfx1201")
LANES = 256


def listing(target, exprs, tags, width):
    """A kernel whose lanes each take `width` elements. It is given each tag plain and packed, then each result."""
    builder = Builder()
    group = builder.call("llvm.amdgcn.workgroup.id.x", "i32", 1)
    item = builder.call("llvm.amdgcn.workitem.id.x", "i32", 1)
    lane = builder.binary("add", builder.emit(f"mul {group}, {LANES}", "i32"), item)

    def place(pointer, size):
        return builder.emit(f"getelementptr [{size} x i8], ptr addrspace(1) %p{pointer}, {lane}", "ptr addrspace(1)")

    def leaf(tag, packed=False):
        element, count = ("i32", width * tag.dtype.bits // 32) if packed else (element_type(tag.dtype), width)
        pointer = place(2 * tags.index(tag) + packed, count * int(4 if packed else tag.dtype.numpy.itemsize))
        return builder.emit(f"load {vector_type(element, count)}, {pointer}, align 4", element, count)

    for index, expr in enumerate(exprs):
        value = emit_element(builder, as_target(target), expr, width, leaf)
        builder.do(f"store {value}, {place(2 * len(tags) + index, value.bits // 8)}, align 4")
    pointers = ", ".join(f"ptr addrspace(1) noalias %p{index}" for index in range(2 * len(tags) + len(exprs)))
    attributes = f'"amdgpu-flat-work-group-size"="{LANES},{LANES}" "amdgpu-no-implicitarg-ptr"'
    lines = [f"define amdgpu_kernel void @k({pointers}) {attributes} {{", "entry:", *builder.lines, "ret void", "}"]
    text = "\n".join(lines)
    return assembly(text if width % 4 == 0 else text.replace("align 4", "align 1"), as_target(target))


def _packed(array, bits):
    fields = np.unpackbits(array.view(np.uint8)[:, None], axis=1, count=min(bits, 8), bitorder="little")
    return np.packbits(fields, bitorder="little")


def run(target, exprs, inputs, width=4):
    """Each expression's value, where `inputs` maps tags to arrays of one length."""
    (count,) = {len(array) for array in inputs.values()}
    groups = -(-count // (LANES * width))
    padded = {tag: np.resize(array, groups * LANES * width) for tag, array in inputs.items()}
    arguments = [each for tag, array in padded.items() for each in (array, _packed(array, tag.dtype.bits))]
    results = [np.zeros(groups * LANES * width, expr.dtype.numpy) for expr in exprs]
    emulator.launch(listing(target, exprs, list(inputs), width), (groups, 1, 1), [*arguments, *results])
    return [each[:count] for each in results]


def assert_same(actual, expected, what, *inputs):
    """Bit for bit, except that any NaN stands for any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    raw = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = np.isnan(actual.astype(np.float64)) & np.isnan(expected.astype(np.float64))
    wrong = (actual.view(raw) != expected.view(raw)) & ~both_nan
    shown = [np.broadcast_to(each, wrong.shape)[wrong][:5] for each in (*inputs, actual, expected)]
    assert not wrong.any(), f"{what}: {wrong.sum()} differ; the inputs, the results and the right ones are {shown}"


def check(target, exprs, inputs, width=4):
    for expr, actual in zip(exprs, run(target, exprs, inputs, width), strict=True):
        assert_same(actual, evaluate(expr, inputs.__getitem__), f"{expr!r} on {target}", *inputs.values())


def every_code(dtype):
    return np.arange(2 if dtype is bool_ else 1 << dtype.bits, dtype=f"u{dtype.numpy.itemsize}").view(dtype.numpy)


def samples(dtype, count, seed=0):
    """The corners of the type, then small numbers and random bits in turn."""
    random = np.random.default_rng(seed)
    if dtype.bits <= 8:
        return np.resize(random.permutation(every_code(dtype)), count)
    bits = random.integers(0, 1 << dtype.bits, count, dtype=f"u{dtype.bits // 8}").view(dtype.numpy)
    small = random.normal(0, 20, count) if dtype.is_float else random.integers(-70, 70, count)
    values = np.where(np.arange(count) % 2, bits, small.astype(dtype.numpy))
    return np.concatenate([corners(dtype), values])[:count]


def corners(dtype):
    if dtype.bits <= 8 and not dtype.is_integer:
        return every_code(dtype)
    top, bits = 1 << (dtype.bits - 1), dtype.bits
    codes = [0, 1, 2, 3, 7, bits - 1, bits, top - 1, top, top + 1, 2 * top - 7, 2 * top - 2, 2 * top - 1]
    if dtype.is_float:
        step, infinity = 1 << dtype.mantissa_bits, top - (1 << dtype.mantissa_bits)
        one = dtype.bias * step
        sizes = [0, 1, step - 1, step, one - 1, one, one + step * 3 // 2, infinity - 1, infinity, infinity + step // 2]
        codes = sizes + [top + each for each in sizes]
    return np.array(codes, f"u{bits // 8}").view(dtype.numpy)
