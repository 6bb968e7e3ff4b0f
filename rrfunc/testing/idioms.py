"""A strategy for functions as people write them for NumPy, which a trace must follow exactly or refuse."""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen
from hypothesis import strategies as st

from rrfunc.numerics import dtypes as t

_TYPES = (t.f32, t.u8, t.f16, t.f64, t.bool_, *t.INTEGERS)
_SIGNS = ("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>")
_COMPARISONS = ("<", "==", ">=", "!=")
_UFUNCS = ("np.minimum", "np.maximum", "np.add", "np.multiply", "np.subtract", "np.less")
_NUMBERS = (1, 2, 0, -1, 3, 127, 255, 256, -129, 1 << 31, 1 << 32, 1 << 63, 1 << 64, -(1 << 70), 0.5, -2.0, True, False)
_TESTS = (
    *("{a}.dtype == np.float32", "{a}.dtype in (np.float16, np.uint8)", "{a}.dtype.kind == 'f'", "{a}.ndim == 2"),
    *("{a}.dtype == {b}.dtype", "{a}.dtype.itemsize < 4", "np.issubdtype({a}.dtype, np.integer)"),
    *("str({a}.dtype) == 'float32'", "isinstance({a}, np.ndarray)", "isinstance(n, int)", "np.isscalar(m)"),
    *("{a}.shape[0] == 3", "{a}.shape[-1] > 2", "{a}.shape == {b}.shape", "{a}.shape[-1]", "{a}.shape[0] is None"),
)
_ALIASES = ("{a}", "{a}.T", "{a}[...]", "{a}.astype({a}.dtype)", "{a}.astype({a}.dtype, copy=False)", "{a}.copy()")


@frozen
class Idiom:
    """The function `f(x, y, n, m)` in `source`, and the types and values of its two arrays and two Python numbers."""

    source: str
    dtypes: tuple[t.DataType, ...]
    shapes: tuple[tuple[int, ...], ...]
    numbers: tuple[str, ...]

    @property
    def function(self) -> Callable[..., Any]:
        namespace: dict[str, Any] = {"np": np}
        exec(self.source, namespace)
        return namespace["f"]  # type: ignore[no-any-return]

    def arguments(self) -> list[Any]:
        """New ones on each call, since NumPy may change them."""
        values = np.array([[1, 100, 3], [0, 7, -1], [2, -100, 127]])
        arrays = [np.resize(np.roll(values, i), self.shapes[i]).astype(self.dtypes[i].numpy) for i in (0, 1)]
        return [*arrays, *map(eval, self.numbers)]


@st.composite
def idioms(draw: st.DrawFn) -> Idiom:
    """Operators in place, aliases, branches on types and sizes, and arithmetic on Python numbers of any size."""

    def one_of(*choices: Any) -> Any:
        return draw(st.sampled_from(choices))

    def number() -> str:
        constant = f"({one_of(*_NUMBERS)!r})"
        # A shift or a power of Python's integers could take all of memory.
        computed = f"(n {one_of(*_SIGNS[:-2], *_COMPARISONS)} {one_of('m', 'n', constant)})"
        return str(one_of(constant, "n", "m", computed, computed, "(-n)", "(n ** 2)", "(n << 3)", "np.add(n, m)"))

    def operand() -> str:
        return str(one_of(*arrays)) if draw(st.booleans()) else number()

    def value() -> str:
        pair = [one_of(*arrays), operand()][:: one_of(1, -1)]
        if draw(st.booleans()):
            return f" {one_of(*_SIGNS[:3], *_SIGNS, *_COMPARISONS)} ".join(pair)
        return f"{one_of(*_UFUNCS)}({', '.join(pair)})"

    arrays = ["x", "y"]
    lines = []
    for count in range(draw(st.integers(1, 4))):
        names = {"a": one_of(*arrays[::-1]), "b": one_of(*arrays)}
        form = one_of("value", "in place", "in place", "alias", "branch") if count else one_of("value", "branch")
        if form == "in place":
            lines.append(f"{one_of(*arrays[:1:-1] * 4, *arrays)} {one_of(*_SIGNS[:3], *_SIGNS)}= {operand()}")
            continue
        text = one_of(*_ALIASES).format(**names) if form == "alias" else value()
        if form == "branch":
            text += f" if {one_of(*_TESTS).format(**names)} else {value()}"
        arrays.append(f"t{count}")
        lines.append(f"t{count} = {text}")
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(arrays[2:])}"])
    shapes = one_of((3, 3), (3,)), one_of((3, 3), (3, 3), (3,), (3, 1))
    numbers = repr(one_of(*_NUMBERS)), repr(one_of(*_NUMBERS))
    return Idiom(f"def f(x, y, n, m):\n{body}", (one_of(*_TYPES), one_of(*_TYPES)), shapes, numbers)
