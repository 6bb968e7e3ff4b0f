"""Where each kind of memory instruction finds its addresses."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.isa.operands import Operands, Reader, Unknown
from rrfunc.emulator.memory import Access, access_by
from rrfunc.emulator.waves import Waves

Locator: TypeAlias = Callable[[Waves], Access]

SCRATCH_DESCRIPTOR = (0, 0, 0xFFFFFFFF, 1 << 23)
"""What gfx90a kernels get in place of scratch instructions: a buffer that adds the lane's id."""

_WORD = 0xFFFFFFFF


def _term(operands: Operands, text: str, kind: str = "u32") -> Reader:
    read = operands.source("0" if text == "off" else text, kind)
    return lambda waves: read(waves).astype(np.int64)


def _per_lane(waves: Waves, addresses: Array, size: int) -> Access:
    return access_by(waves.active, np.broadcast_to(addresses, waves.shape)[..., None], size)


def lds_locator(operands: Operands, address: str, size: int, pair_stride: int) -> Locator:
    operands.register(address, 1, is_vector=True)
    base = _term(operands, address)
    if pair_stride:
        offsets = np.array([operands.number("offset0"), operands.number("offset1")]) * size * pair_stride
    else:
        offsets = np.array([operands.number("offset")])
    return lambda waves: access_by(waves.active, base(waves)[..., None] + offsets & _WORD, size)


def global_locator(operands: Operands, vector: str, scalar: str, size: int, offset: int) -> Locator:
    lanes, base = _term(operands, vector, "u64" if scalar == "off" else "u32"), _term(operands, scalar, "u64")
    return lambda waves: _per_lane(waves, lanes(waves) + (base(waves) + offset), size)


def scratch_locator(operands: Operands, vector: str, scalar: str, size: int, offset: int) -> Locator:
    lanes, base = _term(operands, vector), _term(operands, scalar)
    return lambda waves: _per_lane(waves, lanes(waves) + base(waves) + offset & _WORD, size)


def scalar_locator(operands: Operands, size: int) -> Locator:
    base, offset = _term(operands, operands.items[1], "u64"), operands.number("offset")
    extra = _term(operands, operands.items[2], "u32" if operands.items[2][0].isalpha() else "i32")
    aligned = -min(size, 4)
    return lambda waves: Access((base(waves) + extra(waves) + offset & aligned)[..., None], None, size)


class BufferLocator:
    """A piece is in range if soffset + (voffset + offset) mod 2**32 + its size is at most num_records."""

    def __init__(self, operands: Operands, texts: list[str], size: int, offset: int) -> None:
        vector, descriptor, scalar = texts
        if operands.flag("offen") == (vector == "off"):
            raise Unknown("a buffer's vector offset goes with the offen modifier")
        self.lanes, self.soffset = _term(operands, vector), _term(operands, scalar)
        self.descriptor = operands.words(descriptor, 4, is_vector=False)
        self.size, self.offset, self.gpu = size, offset, operands.gpu

    def is_scratch(self, waves: Waves) -> bool:
        return self.gpu.name == "gfx90a" and self.descriptor(waves)[3, 0, 0] == SCRATCH_DESCRIPTOR[3]

    @staticmethod
    def room(records: Array, offsets: Array, soffset: Array) -> Array:
        """The bytes in range from each lane's offset on."""
        return np.asarray(records - soffset - offsets)

    def __call__(self, waves: Waves) -> Access:
        offsets, soffset = self.lanes(waves) + self.offset & _WORD, self.soffset(waves)
        if self.is_scratch(waves):
            return _per_lane(waves, offsets + soffset // self.gpu.lanes & _WORD, self.size)
        low, high, records, flags = self.descriptor(waves).astype(np.int64)
        if waves.twin:
            self._check_descriptor(waves, high, flags)
        offsets = np.broadcast_to(offsets, waves.shape)
        addresses = (offsets + (((high & 0xFFFF) << 32 | low) + soffset))[..., None]
        room = self.room(records, offsets, soffset)
        if room.min() >= self.size:
            return access_by(waves.active, addresses, self.size)
        if waves.active is not None:
            room = room * waves.active
        if not ((room >= 4) & (room < self.size)).any():
            return Access(addresses, (room >= self.size)[..., None], self.size)
        starts = np.arange(0, self.size, 4)
        return Access(addresses + starts, room[..., None] >= starts + 4, 4)

    def _check_descriptor(self, waves: Waves, high: Array, flags: Array) -> None:
        is_raw = flags >> 28 == 3 if self.gpu.is_rdna else (flags >> 15 & 15 != 0) & (flags >> 23 & 1 == 0)
        wrong = ~is_raw | (high >> 16 & 0x3FFF != 0) & self.gpu.is_rdna | (high >> 31 != 0)
        if wrong.any():
            words = ", ".join(f"{word:#x}" for word in self.descriptor(waves)[:, wrong.argmax(), 0])
            raise waves.fault(f"the descriptor ({words}) is not that of a plain byte buffer", wrong)
