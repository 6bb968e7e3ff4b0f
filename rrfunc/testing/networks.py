"""Strategies for functions of reductions and of several products, which may take several launches.

Every sum in them is exact for exactly summable arguments: a value that could grow too large is clipped first.
"""

from math import prod
from typing import NamedTuple, TypeVar

from hypothesis import strategies as st

from rrfunc.arrays.binding.samples import EXACT_LIMIT, SCALE_EXPONENT
from rrfunc.arrays.views import Shape
from rrfunc.frontend import ScaledTensor
from rrfunc.numerics import dtypes as t
from rrfunc.numerics.dtypes import DataType
from rrfunc.testing.chains import ELEMENT_TYPES, Value, rarely
from rrfunc.testing.functions import Computation, Writer, elementwise, products
from rrfunc.testing.operands import Style, operand_specs, product_type, tensors

_Choice = TypeVar("_Choice")
_MULTIPLIED = (t.f16, t.f32, t.bf16, t.f16, t.f16, t.i8, t.fp8, t.fp4, t.f64, t.bf8, t.fp6)
# e8m0 holds no sum but a power of two, and not even that of nothing.
_REDUCED = (*ELEMENT_TYPES, *(each for each in t.DTYPES if each is not t.e8m0))
_SIZES = (5, 16, 1, 33, 64, 2, 48, 70, 3, 8, 96, 17, 32, 130, 24, 0)


class _Array(NamedTuple):
    value: Value
    shape: Shape

    def __str__(self) -> str:
        return self.value.name

    @property
    def dtype(self) -> DataType:
        return self.value.dtype


class _Network:
    """The function so far. Each method adds a line or an argument, and returns its value."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw, self._style = draw, Style(not draw(rarely(3)), draw(st.booleans()))
        self._writer = Writer(draw, (), self._style)
        self._lines: list[str] = []
        self._is_finite = True

    def one_of(self, *choices: _Choice) -> _Choice:
        return self._draw(st.sampled_from(choices))

    def sometimes(self, one_in: int) -> bool:
        return self._draw(rarely(one_in))

    def argument(self, dtype: DataType, shape: Shape, fast: int | None = None, *, scaled: bool = False) -> _Array:
        """A `scaled` one has its blocks along `fast`, which is one of the last two axes."""
        name = f"x{len(self._writer.arguments)}"
        if fast is None:
            fast = self.one_of(-1, *range(-1, -len(shape) - 1, -1))
        if scaled:
            self._writer.arguments[name] = self._draw(operand_specs(dtype, shape, fast, True, self._style)), shape
            return _Array(Value(name, t.f32, EXACT_LIMIT * 2**SCALE_EXPONENT, 2**-SCALE_EXPONENT), shape)
        self._writer.arguments[name] = self._draw(tensors(dtype, shape, fast, self._style)), shape
        return _Array(Value(name, dtype), shape)

    def _define(self, text: str, value: Value, shape: Shape) -> _Array:
        name = f"t{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return _Array(value._replace(name=name), shape)

    def converted(self, x: _Array, dtype: DataType) -> _Array:
        if x.dtype is dtype:
            return x
        # A type with no infinity would saturate or show the sign of a NaN.
        if dtype.is_float and dtype.bits < 16 and not self._is_finite:
            dtype = t.f16
        if not x.value._replace(dtype=dtype).is_exact or (dtype.bits < 16 and x.value.limit > EXACT_LIMIT):
            x = self._small(x)
        return self._define(f"{x}.astype({dtype.numpy_name!r})", x.value._replace(dtype=dtype), x.shape)

    def _small(self, x: _Array) -> _Array:
        """Whole numbers, no larger than an argument's."""
        if x.dtype.is_float and x.dtype.bits < 16:
            x = self._define(f"{x}.astype('float32')", x.value._replace(dtype=t.f32), x.shape)
        whole = f"{x} * {round(1 / x.value.unit)}" if x.value.unit < 1 else str(x)
        low = 0 if x.dtype.is_unsigned else -EXACT_LIMIT
        return self._define(f"rr.clip({whole}, {low}, {EXACT_LIMIT})", Value("", x.dtype), x.shape)

    def computed(self, x: _Array) -> _Array:
        """Element-wise work, most of which is not 0 at 0, so that it would show what lies past an edge."""
        dtype, (_, _, limit, unit) = x.dtype, x.value
        if dtype is t.bool_:
            return self._define(f"~{x}", x.value, x.shape)
        if dtype not in ELEMENT_TYPES:  # NumPy's type for arithmetic on these with a Python number is not their own.
            wide = self.computed(self.converted(x, t.f32 if dtype.is_float else t.i32))
            return self.converted(wide, dtype) if dtype.is_float else wide
        form = self.one_of("{x} + 1", "{x} + {y}", "{x} * {y} + 1", "rr.maximum({x}, 1)", "{x} + {y}", "6 / {x}")
        if form == "6 / {x}" and dtype.is_float and (limit, unit) == (EXACT_LIMIT, 1):
            self._is_finite = False
            return self._define(f"6 / {x} + 0", Value("", dtype, 6), x.shape)
        form = "{x} + 1" if form == "6 / {x}" else form
        if not x.value._replace(limit=limit * EXACT_LIMIT + EXACT_LIMIT).is_exact:
            x, limit, unit = self._small(x), EXACT_LIMIT, 1
        y = self.argument(dtype, x.shape[self.one_of(0, 0, -1) :]) if "{y}" in form else x
        limit = limit * EXACT_LIMIT + 1 if "*" in form else limit + (EXACT_LIMIT if "{y}" in form else 1)
        return self._define(form.format(x=x, y=y), Value("", dtype, limit, unit), x.shape)

    def perhaps_computed(self, x: _Array, one_in: int) -> _Array:
        return self.computed(x) if self.sometimes(one_in) else x

    def joined(self, x: _Array, y: _Array) -> _Array:
        """`y` is broadcast to the shape of `x`."""
        if x.dtype is not y.dtype or x.dtype not in ELEMENT_TYPES:
            wide = t.f64 if t.f64 in (x.dtype, y.dtype) else t.f32 if x.dtype.is_float or y.dtype.is_float else t.i64
            x, y = self.converted(x, wide), self.converted(y, wide)
        form = self.one_of("{x} - {y}", "{x} + {y}", "rr.maximum({x}, 0) * {y} + 0")
        while True:
            a, b = x.value, y.value
            reach = (a.limit * b.limit, a.unit * b.unit) if "*" in form else (a.limit + b.limit, min(a.unit, b.unit))
            if (value := Value("", x.dtype, *reach)).is_exact:
                return self._define(form.format(x=x, y=y), value, x.shape)
            x, y = self._small(x), self._small(y)

    def transposed(self, x: _Array) -> _Array:
        if len(x.shape) < 2:
            return x
        return self._define(f"{x}.mT", x.value, (*x.shape[:-2], x.shape[-1], x.shape[-2]))

    def product(self, x: _Array, y: _Array) -> _Array:
        dtype, depth = product_type(x.dtype, y.dtype), max(x.shape[-1], 1)
        value = Value("", dtype, x.value.limit * y.value.limit * depth, x.value.unit * y.value.unit)
        if not value.is_exact:
            return self.product(self._small(x), self._small(y))
        batch = max(x.shape[:-2], y.shape[:-2], key=len)
        return self._define(f"{x} @ {y}", value, (*batch, *x.shape[-2:-1], *y.shape[1:][-1:]))

    def weights(self, dtype: DataType, shape: Shape, k_axis: int) -> _Array:
        k_axis = max(k_axis, -len(shape))
        if dtype.is_float and dtype.bits <= 8 and self.sometimes(3):
            return self.argument(dtype, shape, k_axis, scaled=True)
        return self.argument(dtype, shape, k_axis if dtype.bits < 8 else None)

    def layer(self, x: _Array, dtype: DataType) -> _Array:
        """One or two more products. Later layers narrow their input again, as models do, or else leave it wide."""
        if x.dtype.is_float and dtype.is_float and not self.sometimes(3):
            x = self.converted(x, dtype)
        form = self.one_of("right", "gated", "right", "residual", "left", "transposed", "vector", "gram")
        if form in ("left", "transposed") and isinstance(self._writer.arguments.get(str(x), [x])[0], ScaledTensor):
            x = self.computed(x)  # Its blocks would not run along K.
        x = self.perhaps_computed(self.transposed(x) if form == "transposed" else x, 3)
        if form == "gram":
            return self.product(x, self.transposed(x))
        size = x.shape[-1] if form == "residual" else self.one_of(*_SIZES)
        if form == "left":
            return self.product(self.weights(dtype, (size, x.shape[-2:][0]), -1), x)
        shape = (x.shape[-1],) if form == "vector" else (*x.shape[:-2] * self.sometimes(3), x.shape[-1], size)
        result = self.product(x, self.perhaps_computed(self.weights(dtype, shape, -2), 5))
        if form == "gated":
            return self.joined(result, self.product(x, self.weights(dtype, shape, -2)))
        return self.joined(result, x) if form == "residual" else result

    def reduced(self, x: _Array, *, keepdims: bool) -> _Array:
        rank = len(x.shape)
        chosen = self._draw(st.lists(st.integers(-rank, rank - 1), max_size=3, unique_by=lambda axis: axis % rank))
        axis = self.one_of(-1, None, tuple(chosen), *chosen[:1] * 3)
        axes = set(range(rank)) if axis is None else {a % rank for a in (axis if isinstance(axis, tuple) else [axis])}
        count = prod(x.shape[each] for each in axes)
        function, value = self.one_of("sum", "max", "sum", "min") if count else "sum", x.value
        if function == "sum":
            if not value._replace(dtype=t.f32, limit=value.limit * count).is_exact and x.dtype.is_float:
                x = self._small(x)
            dtype = x.dtype if x.dtype.is_float else t.u64 if x.dtype.is_unsigned else t.i64
            # Rounding to a narrow type keeps a multiple of the unit, but may overflow.
            value = x.value._replace(dtype=dtype, limit=2 * x.value.limit * max(count, 1))
            self._is_finite &= value.is_exact
        options = ", ".join([f"axis={axis}"] * (axis is not None) + ["keepdims=True"] * keepdims)
        text = self.one_of(f"{x}.{function}({options})", f"np.{function}({x}{', ' * bool(options)}{options})")
        shape = tuple(1 if each in axes else size for each, size in enumerate(x.shape) if keepdims or each not in axes)
        return self._define(text, value, shape)

    def normalised(self, x: _Array) -> _Array:
        return self.joined(x, self.reduced(self.perhaps_computed(x, 4), keepdims=True))

    def finish(self, x: _Array, **options: bool) -> Computation:
        if x.dtype is t.bool_:
            x = self.converted(x, t.i32)
        # What keepdims leaves is literally 1 long, and all results must have one shape.
        writer = Writer(self._draw, x.shape, self._style._replace(literal_ones=True))
        writer.arguments = self._writer.arguments
        return writer.finish(self._lines, x.value if self._is_finite else x.value._replace(unit=0), 1, None, **options)


@st.composite
def reductions(
    draw: st.DrawFn, *, rank: int = 5, elements: int = 60_000, exact_sums: bool = False, approximate: bool = True
) -> Computation:
    """Sums, maxima and minima over any axes of an array of up to that `rank` and so many `elements`.

    The array may be block-scaled or computed, and a result may be broadcast back to it and reduced again.
    """
    network, sizes = _Network(draw), list[int]()
    for _ in range(network.one_of(*(min(each, rank) for each in (2, 1, 2, 3, 3, 4, rank)))):
        room = elements // max(prod(filter(None, sizes)), 1)
        sizes.append(network.one_of(*(size for size in (*_SIZES, 300, 1024, 4100, 20_000) if size <= room)))
    shape = tuple(draw(st.permutations(sizes)))
    if network.sometimes(8):
        x = network.argument(
            network.one_of(t.fp4, t.fp8, t.fp6), shape, network.one_of(*(-1, -2)[: len(shape)]), scaled=True
        )
    else:
        x = network.argument(network.one_of(*_REDUCED), shape)
    x = network.perhaps_computed(x, 2)
    for last in network.one_of([True], [False], [True], [False, True], [True, True], [False, False]):
        if x.shape:
            x = network.reduced(x, keepdims=network.sometimes(3)) if last else network.normalised(x)
    return network.finish(x, exact_sums=exact_sums, approximate=approximate)


@st.composite
def networks(draw: st.DrawFn, *, layers: int = 3, exact_sums: bool = False, approximate: bool = True) -> Computation:
    """Up to so many `layers` of products: chained, gated, residual or transposed, with vectors and batches.

    Their operands may be computed, and their results reduced.
    """
    network = _Network(draw)
    dtype = network.one_of(*_MULTIPLIED)
    rows = network.one_of(*[(size,) for size in _SIZES], (), (2, 20), (3, 1), (2, 64))
    x = network.weights(dtype, (*rows, network.one_of(*_SIZES)), -1)
    for _ in range(network.one_of(1, *range(1, layers + 1))):
        if x.shape:
            x = network.layer(x, dtype)
        if x.shape and network.sometimes(5):
            x = network.reduced(x, keepdims=False) if network.sometimes(2) else network.normalised(x)
    x = network.transposed(x) if network.sometimes(6) else x
    return network.finish(x, exact_sums=exact_sums, approximate=approximate)


def computations(*, exact_sums: bool = False, approximate: bool = True) -> st.SearchStrategy[Computation]:
    """Any kind, with the costly kinds kept small. It shrinks to element-wise work."""
    chains = elementwise(exact_sums=exact_sums, approximate=approximate)
    multiplied = products(exact_sums=exact_sums, approximate=approximate)
    reduced = reductions(rank=3, elements=2000, exact_sums=exact_sums, approximate=approximate)
    layered = networks(layers=2, exact_sums=exact_sums, approximate=approximate)
    return st.sampled_from((chains, multiplied) * 2 + (reduced, layered)).flatmap(lambda kind: kind)
