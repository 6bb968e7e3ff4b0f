"""Register names and numbers. A set of registers is an int with one bit for each."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

VCC, TTMP, M0, NULL, EXEC, SCC = 106, 108, 124, 125, 126, 128
SCALAR_ROWS = 129
FIRST_AGPR = 256
"""The row of a0 in the vector file."""

VECTOR_BIT = 136
EXEC_BITS = 3 << EXEC
# Memories stand in register sets too, so that a value can be followed through them.
GLOBAL_BIT, LDS_BIT, SCRATCH_BIT = 1 << 130, 1 << 131, 1 << 132
MEMORY_BITS = GLOBAL_BIT | LDS_BIT | SCRATCH_BIT


class Register(NamedTuple):
    is_vector: bool
    row: int
    length: int = 1
    half: int | None = None
    """Which 16 bits a name such as v1.h means."""

    @property
    def bits(self) -> int:
        if not self.is_vector and self.row == NULL:
            return 0
        return ((1 << self.length) - 1) << (self.row + VECTOR_BIT * self.is_vector)


_NAMED = {
    "vcc": (VCC, 2),
    "vcc_lo": (VCC, 1),
    "vcc_hi": (VCC + 1, 1),
    "exec": (EXEC, 2),
    "exec_lo": (EXEC, 1),
    "exec_hi": (EXEC + 1, 1),
    "flat_scratch": (102, 2),
    "flat_scratch_lo": (102, 1),
    "flat_scratch_hi": (103, 1),
    "m0": (M0, 1),
    "null": (NULL, 1),
    "scc": (SCC, 1),
    "src_scc": (SCC, 1),
}
_FILES = {"s": (False, 0, VCC), "ttmp": (False, TTMP, 16), "v": (True, 0, 256), "a": (True, FIRST_AGPR, 256)}
_NUMBERED = re.compile(r"(s|v|a|ttmp)(?:(\d+)|\[(\d+)(?::(\d+))?\])(?:\.([lh]))?")


@lru_cache(maxsize=4096)
def register_named(name: str) -> Register | None:
    if name in _NAMED:
        return Register(False, *_NAMED[name])
    if not (found := _NUMBERED.fullmatch(name)):
        return None
    is_vector, base, size = _FILES[found[1]]
    first = int(found[2] or found[3])
    last = int(found[4] or first)
    half = "lh".index(found[5]) if found[5] else None
    return Register(is_vector, base + first, last - first + 1, half) if first <= last < size else None


def members(bits: int) -> Iterator[Register]:
    """The single registers of a set."""
    bits &= ~MEMORY_BITS
    while bits:
        index = bits.bit_length() - 1
        bits ^= 1 << index
        yield Register(True, index - VECTOR_BIT) if index >= VECTOR_BIT else Register(False, index)


def name_of(register: Register) -> str:
    if register.is_vector:
        return f"v{register.row}" if register.row < FIRST_AGPR else f"a{register.row - FIRST_AGPR}"
    return next((name for name, at in _NAMED.items() if at == (register.row, 1)), f"s{register.row}")
