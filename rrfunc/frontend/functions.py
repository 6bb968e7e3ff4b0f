"""Functions of traced values. Given arrays instead, each computes the same thing on the host."""

from typing import Any

from rrfunc.errors import CommandError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.elements import apply
from rrfunc.frontend.promotion import Operand, constant
from rrfunc.frontend.random import SEEDS, first_value
from rrfunc.frontend.traced import Traced, recording_of
from rrfunc.ir.expressions import DataFlowTag, Expr
from rrfunc.numerics.dtypes import as_dtype, i64

__all__ = [
    "abs",
    "block_scale",
    "clip",
    "exp",
    "exp2",
    "fma",
    "gelu",
    "isnan",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "maximum",
    "minimum",
    "random_bits",
    "random_number",
    "random_state",
    "relu",
    "sigmoid",
    "silu",
    "sqrt",
    "stochastic_round",
    "tanh",
    "where",
]


class _Host:
    """The arrays behind the leaves of one expression."""

    def __init__(self) -> None:
        self._arrays: dict[Expr, Any] = {}

    def operand(self, value: Any) -> Operand:
        import numpy as np

        if type(value) in (bool, int, float):
            return constant(value)
        array = value.dequantize() if hasattr(value, "dequantize") else np.asarray(value)
        leaf = DataFlowTag(len(self._arrays), as_dtype(array.dtype))
        self._arrays[leaf] = array
        return Operand(leaf)

    def evaluate(self, expr: Expr, weak: bool = False) -> Any:
        from rrfunc.ir.evaluate import evaluate

        result = evaluate(expr, self._arrays.__getitem__)
        return result.item() if weak else result[()]


def apply_element_function(function: str, *operands: Any, dtype: object = None) -> Any:
    for each in operands:
        if isinstance(each, Traced):
            return each.execute(function, operands, dtype)
    host = _Host()
    result = apply(function, tuple(map(host.operand, operands)), dtype and as_dtype(dtype))
    return host.evaluate(result.expr, result.weak)


def abs(x: Any) -> Any:
    return apply_element_function("absolute", x)


def sqrt(x: Any) -> Any:
    return apply_element_function("sqrt", x)


def exp(x: Any) -> Any:
    return apply_element_function("exp", x)


def exp2(x: Any) -> Any:
    return apply_element_function("exp2", x)


def log(x: Any) -> Any:
    return apply_element_function("log", x)


def tanh(x: Any) -> Any:
    return apply_element_function("tanh", x)


def sigmoid(x: Any) -> Any:
    return apply_element_function("sigmoid", x)


def relu(x: Any) -> Any:
    return apply_element_function("relu", x)


def silu(x: Any) -> Any:
    """x * sigmoid(x)."""
    return apply_element_function("silu", x)


def gelu(x: Any, approximate: bool | str = False) -> Any:
    """x times the normal distribution function of x; or, if `approximate` is True or "tanh", the tanh form."""
    if approximate not in (False, True, "none", "tanh"):
        raise CommandError(f"approximate must be False, True, 'none' or 'tanh', not {approximate!r}")
    return apply_element_function("gelu_tanh" if approximate in (True, "tanh") else "gelu", x)


def isnan(x: Any) -> Any:
    return apply_element_function("isnan", x)


def logical_not(x: Any) -> Any:
    return apply_element_function("logical_not", x)


def logical_and(x: Any, y: Any) -> Any:
    return apply_element_function("logical_and", x, y)


def logical_or(x: Any, y: Any) -> Any:
    return apply_element_function("logical_or", x, y)


def minimum(x: Any, y: Any) -> Any:
    """NaN if either is."""
    return apply_element_function("minimum", x, y)


def maximum(x: Any, y: Any) -> Any:
    """NaN if either is."""
    return apply_element_function("maximum", x, y)


def clip(x: Any, low: Any, high: Any) -> Any:
    """A bound of None is no bound."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def where(condition: Any, x: Any, y: Any) -> Any:
    return apply_element_function("where", condition, x, y)


def fma(x: Any, y: Any, addend: Any) -> Any:
    """x * y + addend, rounded once."""
    return apply_element_function("fma", x, y, addend)


def block_scale(data: Traced, scale: Any, axis: int | None = None, block: int = 32) -> Traced:
    """The traced argument `data`, scaled by one scalar or by an argument with an entry for each block along `axis`."""
    if not isinstance(data, Traced):
        raise CommandError("block_scale is for the arguments of a traced function; on the host, use BlockScaled")
    return data.recording.add(ops.BlockScale(data.tag, data.recording.adopt(scale).tag, axis, block))


def _generate(mode: Any, seed: Any, like: Any) -> Any:
    if recording := recording_of((seed, like)):
        like_tag = None if like is None else recording.adopt(like).tag
        return recording.add(ops.RandomNumberGenerator(recording.adopt(seed).tag, mode, like_tag))
    import numpy as np

    host = _Host()
    start = host.operand(np.uint64(seed % SEEDS) if type(seed) is int else seed)
    if not start.dtype.is_integer or np.ndim(seed):
        raise CommandError(f"a seed must be one integer, not {seed!r}")
    shape = np.shape(like)
    index = host.operand(np.arange(np.prod(shape), dtype=i64.numpy).reshape(shape))
    return host.evaluate(first_value(mode, start.expr, index.expr))


def random_bits(seed: Any, like: Any) -> Any:
    """A uniform u32 for each element of `like`, which depends only on the seed and the element's row-major index."""
    return _generate("counter", seed, like)


def random_state(seed: Any, per_thread: Any = None) -> Any:
    """The first state of rocRoller's generator: the seed, plus each element's index in `per_thread` if given."""
    return _generate("default" if per_thread is None else "per_thread", seed, per_thread)


def random_number(state: Any) -> Any:
    """The next u32 of rocRoller's generator, which is also its next state. It is weak: prefer `random_bits`."""
    return apply_element_function("random_number", state)


def stochastic_round(x: Any, dtype: object, seed: Any = None, *, bits: Any = None) -> Any:
    """Round to an 8-bit float so that the mean is `x`, by `random_bits(seed, x)` or else by the given u32 `bits`."""
    if (seed is None) == (bits is None):
        raise CommandError("stochastic_round needs either a seed or random bits")
    return apply_element_function("stochastic_round", x, random_bits(seed, x) if bits is None else bits, dtype=dtype)
