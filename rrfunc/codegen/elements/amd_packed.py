"""Operations on the words that pack small floats, each of them a few instructions for a whole word."""

from attrs import frozen

from rrfunc.codegen.builder import Builder, Value, element_type, integer
from rrfunc.codegen.elements.primitives import Narrow, Packed, emit, padded
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, literal
from rrfunc.numerics.dtypes import DataType, bf16, f16, f32, fp8
from rrfunc.targets import Amd

_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
OFFSET = 1024
_ZERO_BYTE = 0x0C


@frozen(eq=False, slots=False, repr=False)
class OfCodes(Expr):
    """`codes` is an 8-bit value, or a `Packed` tile of a narrower type."""

    codes: Expr
    dtype: DataType


@frozen(eq=False, slots=False, repr=False)
class OfScaledCodes(OfCodes):
    """The f32 `scale` is the same in all elements."""

    scale: Expr


class Spread(OfCodes):
    """The f16 with each code's sign, exponent and mantissa fields. Its value is too small by the gap in bias."""


class Offset(OfCodes):
    """The f16 of OFFSET plus an 8-bit integer's distance from the least one. Its low byte is that distance."""


class Widen(OfCodes):
    """The f32 of one of the target's own 8-bit floats."""


class Encode(OfCodes):
    """The other way: here `codes` is the f32, which is in range or overflows clearly."""


class Round(OfCodes):
    """To a 16-bit float. Here too `codes` is the f32."""


class ScaledWiden(OfScaledCodes):
    """gfx950's conversions, which read the scale's exponent field as an e8m0."""


class LookUp(OfScaledCodes):
    """fp4 from a table of its eight magnitudes: as bf16, which holds them at any scale, or as f16 at a scale of 1."""


e.result_type.register(OfCodes)(lambda expr: expr.dtype)


def _words(builder: Builder, expr: OfCodes, codes: Value, multiple: int = 1) -> tuple[Value, int]:
    """The words, repeated up to a `multiple`, and how many elements they hold."""
    if isinstance(expr.codes, Packed):
        return padded(builder, codes, multiple), codes.bits // expr.codes.dtype.bits
    return builder.bitcast(padded(builder, codes, 4), "i32"), codes.width


def _pairs(builder: Builder, values: Value) -> list[list[Value]]:
    starts = range(0, values.width, 2)
    return [[builder.extract(values, index % values.width) for index in (first, first + 1)] for first in starts]


def _elements(builder: Builder, parts: list[Value], element: str, width: int) -> Value:
    """The first `width` elements in the bits of `parts`."""
    words = [builder.bitcast(part, "i32") for part in parts]
    joined = builder.vector([builder.extract(each, index) for each in words for index in range(each.width)])
    return builder.shuffle(builder.bitcast(joined, element), list(range(width)))


def _bytes(builder: Builder, low: Value, high: Value, choice: Value | tuple[int, ...]) -> Value:
    """Four of the eight bytes of two words."""
    selector = choice if isinstance(choice, Value) else integer(int.from_bytes(bytes(choice), "little"))
    return builder.call("llvm.amdgcn.perm", "i32", 1, high, low, selector)


@emit.register(Spread, Amd)
def _spread(expr: Spread, _: Amd, builder: Builder, codes: Value) -> Value:
    words, width = _words(builder, expr, codes)
    source = expr.codes.dtype
    gap, last_bit = 5 - (source.bits - 1 - source.mantissa_bits), 1 << (10 - source.mantissa_bits)
    pairs = []
    for first in range(0, width, 2):
        pair = _top_aligned(builder, words, first, source.bits)
        if gap:
            pair = _shift_halves(builder, "ashr", pair, gap, gap)
            pair = builder.binary("and", pair, _both_halves(0x8000 | (0x8000 >> gap) - last_bit))
        if source is fp8:  # Only NaN's all ones carry into the exponent's top bit, which makes them f16's NaN.
            carried = builder.binary("add", pair, _both_halves(last_bit))
            pair = builder.binary("or", pair, builder.binary("and", carried, _both_halves(0x4000)))
        pairs.append(pair)
    return _elements(builder, pairs, "half", width)


def _top_aligned(builder: Builder, words: Value, first: int, bits: int) -> Value:
    """Two codes, each at the top of half a word. Below an 8-bit one are zeros, and below others anything."""
    word, choice, shifts = first * bits // 32, list[int](), []
    for index in (first, first + 1):
        start = index * bits - word * 32
        bottom, top = start // 8, (start + bits - 1) // 8
        choice += [bottom if bottom < top else _ZERO_BYTE, top]
        shifts.append(-(start + bits) % 8)
    low = builder.extract(words, word)
    pair = _bytes(builder, low, builder.extract(words, word + 1) if choice[-1] > 3 else low, tuple(choice))
    return _shift_halves(builder, "shl", pair, *shifts) if any(shifts) else pair


def _shift_halves(builder: Builder, opcode: str, word: Value, low: int, high: int) -> Value:
    counts = Value(f"<i16 {low}, i16 {high}>", "i16", 2)
    return builder.bitcast(builder.binary(opcode, builder.bitcast(word, "i16"), counts), "i32")


def _both_halves(half: int) -> Value:
    return integer(half << 16 | half)


@emit.register(Offset, Amd)
def _offset(expr: Offset, _: Amd, builder: Builder, codes: Value) -> Value:
    words, width = _words(builder, expr, codes)
    pairs = []
    for index in range(words.width):
        word = builder.binary("xor", builder.extract(words, index), integer(0x80808080 * expr.codes.dtype.is_signed))
        high = integer(literal(OFFSET, f16).bits)
        pairs += [_bytes(builder, word, high, (0, 5, 1, 5)), _bytes(builder, word, high, (2, 5, 3, 5))]
    return _elements(builder, pairs, "half", width)


@emit.register(Widen, Amd)
def _widen(expr: Widen, _: Amd, builder: Builder, codes: Value) -> Value:
    words, width = _words(builder, expr, codes)
    name = f"llvm.amdgcn.cvt.pk.f32.{expr.codes.dtype.name[:3]}"
    pairs = [
        builder.call(name, "float", 2, builder.extract(words, pair // 2), integer(pair % 2, 1))
        for pair in range(-(-width // 2))
    ]
    return _elements(builder, pairs, "float", width)


@emit.register(Encode, Amd)
def _encode(expr: Encode, _: Amd, builder: Builder, values: Value) -> Value:
    name, words = f"llvm.amdgcn.cvt.pk.{expr.dtype.name[:3]}.f32", list[Value]()
    for index, pair in enumerate(_pairs(builder, values)):
        old = words.pop() if index % 2 else Value("poison", "i32")
        words.append(builder.call(name, "i32", 1, *pair, old, integer(index % 2, 1)))
    return _elements(builder, words, "i8", values.width)


@emit.register(Narrow, Amd)
def _exact_halves(_: Narrow, __: Amd, builder: Builder, values: Value) -> Value:
    parts = [builder.call("llvm.amdgcn.cvt.pkrtz", "half", 2, *pair) for pair in _pairs(builder, values)]
    return _elements(builder, parts, "half", values.width)


@emit.register(Round, Amd)
def _rounded(expr: Round, _: Amd, builder: Builder, values: Value) -> Value:
    """LLVM converts two at once only if it is given just two."""
    element = "half" if expr.dtype is f16 else "bfloat"
    parts = [builder.cast("fptrunc", builder.vector(pair), element) for pair in _pairs(builder, values)]
    return _elements(builder, parts, element_type(expr.dtype), values.width)


@emit.register(ScaledWiden, Amd)
def _scaled_widen(expr: ScaledWiden, _: Amd, builder: Builder, codes: Value, scale: Value) -> Value:
    source, scale = expr.codes.dtype, builder.extract(scale, 0)
    element = "bfloat" if expr.dtype is bf16 else element_type(expr.dtype)
    words, width = _words(builder, expr, codes, 6 if source.bits == 6 else 1)
    if source.bits == 6:
        name = f"llvm.amdgcn.cvt.scalef32.pk32.{expr.dtype}.{source}"
        groups = [builder.shuffle(words, list(range(first, first + 6))) for first in range(0, words.width, 6)]
        parts = [builder.call(name, element, 32, group, scale) for group in groups]
    else:
        name, parts = f"llvm.amdgcn.cvt.scalef32.pk.{expr.dtype}.{source}", []
        for pair in range(-(-width // 2)):
            word, position = divmod(pair, 16 // source.bits)
            selector = integer(position, 1 if source.bits == 8 else 32)
            parts.append(builder.call(name, element, 2, builder.extract(words, word), scale, selector))
    return _elements(builder, parts, element_type(expr.dtype), width)


@emit.register(LookUp, Amd)
def _look_up(expr: LookUp, _: Amd, builder: Builder, codes: Value, scale: Value) -> Value:
    words, width = _words(builder, expr, codes)
    low_table, high_table = _fp4_tables(builder, expr, scale)
    pairs = []
    for index in range(words.width):
        word = builder.extract(words, index)
        odd = builder.binary("lshr", word, integer(4))
        for choice in ((0, 4, 1, 5), (2, 6, 3, 7)):
            four = _bytes(builder, word, odd, choice)
            magnitudes = builder.binary("and", four, integer(0x07070707))
            signs = builder.binary("and", builder.binary("shl", four, integer(4)), integer(0x80808080))
            low = _bytes(builder, *low_table, magnitudes)
            high = builder.binary("or", _bytes(builder, *high_table, magnitudes), signs)
            pairs += [_bytes(builder, low, high, (0, 4, 1, 5)), _bytes(builder, low, high, (2, 6, 3, 7))]
    return _elements(builder, pairs, element_type(expr.dtype), width)


def _fp4_tables(builder: Builder, expr: LookUp, scale: Value) -> list[tuple[Value, Value]]:
    """The low bytes of the eight magnitudes in two words, then their high bytes."""
    if expr.scale is literal(1, f32):
        codes = [literal(each, expr.dtype).bits for each in _FP4_MAGNITUDES]
        tables = [sum((code >> shift & 0xFF) << 8 * index for index, code in enumerate(codes)) for shift in (0, 8)]
        return [(integer(table), integer(table >> 32)) for table in tables]
    magnitudes = Value(f"<{', '.join(f'float {each}' for each in _FP4_MAGNITUDES)}>", "float", 8)
    values = builder.bitcast(builder.binary("fmul", magnitudes, builder.shuffle(scale, [0] * 8)), "i32")
    words = [builder.extract(values, index) for index in range(8)]
    pairs = [_bytes(builder, words[first], words[first + 1], (2, 6, 3, 7)) for first in range(0, 8, 2)]
    return [
        (_bytes(builder, pairs[0], pairs[1], choice), _bytes(builder, pairs[2], pairs[3], choice))
        for choice in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]
