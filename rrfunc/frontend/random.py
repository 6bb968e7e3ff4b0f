"""The expressions behind `RandomNumberGenerator`."""

from rrfunc.frontend.promotion import Operand
from rrfunc.ir.expressions import Convert, Expr, literal
from rrfunc.numerics.dtypes import u32, u64

SEEDS = 1 << 64
"""A Python integer counts modulo this."""
_PHILOX_MULTIPLIER = 0xD256D193
_PHILOX_KEY_STEP = 0x9E3779B9
_PHILOX_ROUNDS = 10


def first_value(mode: str, seed: Expr, index: Expr | None) -> Expr:
    if mode == "default" or index is None:
        return Operand(seed).to(u32)
    if mode == "per_thread":
        return Operand(seed).to(u32) + Convert(index, u32)
    key, seed_high = _halves(Operand(seed).to(u64))
    index_low, index_high = _halves(Convert(index, u64))
    return _philox(index_low, index_high ^ seed_high, key)


def _halves(wide: Expr) -> tuple[Expr, Expr]:
    return Convert(wide, u32), Convert(wide >> 32, u32)


def _philox(first: Expr, second: Expr, key: Expr) -> Expr:
    """The first word of Philox-2x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    for number in range(_PHILOX_ROUNDS):
        low, high = _halves(Convert(first, u64) * _PHILOX_MULTIPLIER)
        first, second = high ^ (key + literal(number * _PHILOX_KEY_STEP, u32)) ^ second, low
    return first
