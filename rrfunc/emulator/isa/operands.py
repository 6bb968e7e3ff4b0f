"""Turns the operands of one instruction into readers and writers, noting the registers that they touch."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rrfunc.emulator.bits import Array, lanes_to_mask, mask_to_lanes, unsigned
from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.listing import split_operands
from rrfunc.emulator.memory import Access
from rrfunc.emulator.ordering import Manner
from rrfunc.emulator.registers import EXEC_BITS, Register, register_named
from rrfunc.emulator.waves import Waves

Reader: TypeAlias = Callable[[Waves], Array]
Writer: TypeAlias = Callable[[Waves, Array], None]
Action: TypeAlias = Callable[[Waves], None]

KINDS: dict[str, np.dtype[Any]] = {
    f"{letter}{bits}": np.dtype(f"{letter}{bits // 8}")
    for letter in "uif"
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
}
_DECORATED = re.compile(r"(?:(-)(?=[|a-z])|(neg)\()?(\||abs\()?(sext\()?([^|()]+)[|)]*")


class Unknown(Exception):
    """Something in an instruction that the emulator does not know."""


class Traffic(NamedTuple):
    """Where a memory instruction goes, apart from what it moves."""

    locate: Callable[[Waves], Access]
    uses: int
    is_store: bool


class MatrixCost(NamedTuple):
    cycles: int
    fastest_cycles: float
    """What the target's fastest instruction for these types would take for as many products."""
    blocks_valu: int
    """The cycles from its start during which no other vector instruction may issue."""
    products: int


class Operands:
    def __init__(self, text: str, gpu: Gpu, saturates: bool) -> None:
        name, _, self.rest = text.partition(" ")
        self.opcode = re.sub(r"(_e32|_e64)?(_sdwa|_dpp)?$", "", name)
        self.gpu = gpu
        self.saturates = saturates
        """Whether to decode for the mode FP16_OVFL, in which narrow floats stop at their largest value."""
        self.items, self.modifiers = split_operands(self.rest)
        self.uses = EXEC_BITS if name[0] != "s" else 0
        self.defines = 0
        # What the family of the instruction may add.
        self.queue: str | None = None
        self.loads = 0
        """The registers that arrive only with a wait."""
        self.waits: dict[str, int] = {}
        self.traffic: Traffic | None = None
        self.manner: Manner | None = None
        self.matrix: MatrixCost | None = None
        self.compared: tuple[Reader, ...] = ()
        self.runs_on_twin = True

    def expect(self, count: int) -> None:
        if len(self.items) != count:
            raise Unknown(f"it takes {count} operands, not {len(self.items)}")

    def flag(self, name: str) -> bool:
        return self.modifiers.pop(name, None) is not None

    def number(self, name: str, default: int = 0) -> int:
        value = int(self.modifiers.pop(name, str(default)), 0)
        if abs(value) >= 2**24:
            raise Unknown(f"modifier {name}:{value} is out of range")
        return value

    def switches(self, name: str, default: int = 0) -> list[int]:
        """A modifier such as op_sel:[0,1], filled up to four entries."""
        given = [int(item) for item in re.findall(r"\d", self.modifiers.pop(name, ""))]
        return given + [default] * (4 - len(given))

    def register(self, text: str, length: int | None = None, is_vector: bool | None = None) -> Register:
        register = register_named(text)
        if register is None:
            raise Unknown(f"unknown operand {text}")
        if length not in (None, register.length):
            raise Unknown(f"operand {text} should be {length} registers")
        if is_vector not in (None, register.is_vector):
            raise Unknown(f"operand {text} should be a {'vector' if is_vector else 'scalar'} register")
        return register

    def source(self, text: str, kind: str, part: int = 0, negate: bool = False) -> Reader:
        """Reads a value of this kind. `part` counts values of its width from the register's low end."""
        if kind == "mask":
            if text[0].isalpha():
                self.register(text, is_vector=False)
            read_mask = self.source(text, f"u{self.gpu.lanes}")
            return lambda waves: mask_to_lanes(read_mask(waves))
        if kind == "words":
            return self.words(text)
        found = _DECORATED.fullmatch(text)
        if found is None:
            raise Unknown(f"unknown operand {text}")
        dtype = KINDS[kind]
        read = self._bits(found[5], dtype, part)
        sign = 1 << 8 * dtype.itemsize - 1
        keep, flip = sign - 1 if found[3] else 2 * sign - 1, sign * (bool(found[1] or found[2]) ^ negate)
        if found[3] or flip:
            return lambda waves: (read(waves) & keep ^ flip).view(dtype)
        return read if dtype.kind == "u" else lambda waves: read(waves).view(dtype)

    def _bits(self, text: str, dtype: np.dtype[Any], part: int) -> Reader:
        narrow, width = np.dtype(f"u{dtype.itemsize}"), 8 * dtype.itemsize
        if text == "null" or not text[0].isalpha():
            value = np.full((1, 1), constant_bits(text, dtype) >> width * part & (1 << width) - 1, narrow)
            return lambda waves: value
        register = self.register(text, 2 if width == 64 else None)
        # A name such as v1.h repeats what op_sel says of a half, but a byte is counted from that half.
        shift = 16 * (register.half or 0) + width * part * (register.half is None or width == 8)
        register = Register(register.is_vector, register.row + shift // 32, -(-width // 32))
        self.uses |= register.bits
        row, shift = register.row, shift % 32
        if width == 64:
            high = register._replace(row=row + 1)
            return lambda waves: waves.row(high).astype(np.uint64) << 32 | waves.row(register)
        if width < 32:
            return lambda waves: (waves.row(register) >> shift).astype(narrow)
        if register.is_vector:
            return lambda waves: waves.vectors[row]
        return lambda waves: waves.scalars[row]

    def words(self, text: str, length: int | None = None, is_vector: bool = True) -> Reader:
        """Reads all of an operand's registers, as [register, wave, lane]."""
        register = self.register(text, length, is_vector)
        self.uses |= register.bits
        rows = slice(register.row, register.row + register.length)
        return lambda waves: (waves.vectors if register.is_vector else waves.scalars)[rows]

    def words_destination(self, text: str, length: int | None = None, obeys_exec: bool = True) -> Writer:
        register = self.register(text, length)
        self.defines |= register.bits
        rows = slice(register.row, register.row + register.length)

        def write_scalars(waves: Waves, words: Array) -> None:
            waves.scalars[rows] = words

        def write_vectors(waves: Waves, words: Array) -> None:
            if waves.active is None or not obeys_exec:
                waves.vectors[rows] = words
            else:
                np.copyto(waves.vectors[rows], words, where=waves.active)

        return write_vectors if register.is_vector else write_scalars

    def destination(self, text: str, kind: str, part: int = 0, keeps_rest: bool = False) -> Writer:
        """Writes a value of this kind. A narrow one keeps the rest of its register, or zeroes it."""
        if kind == "words":
            return self.words_destination(text)
        if kind == "mask":
            self.register(text, is_vector=False)
            write_mask = self.destination(text, f"u{self.gpu.lanes}")
            return lambda waves, lanes: write_mask(waves, lanes_to_mask(waves.active_lanes() & lanes))
        if text == "null":
            return lambda waves, value: None
        dtype = KINDS[kind]
        register = self.register(text, 2 if dtype.itemsize == 8 else 1)
        write = self.words_destination(text)
        if dtype.itemsize == 4:
            return lambda waves, value: write(waves, value.astype(dtype, copy=False).view(np.uint32))
        if dtype.itemsize == 8:
            return lambda waves, value: write(waves, _halves(value.astype(dtype, copy=False)))
        shift = 8 * dtype.itemsize * part if register.half is None else 16 * register.half
        rest = 0xFFFFFFFF ^ (256**dtype.itemsize - 1) << shift
        if keeps_rest := keeps_rest or register.half is not None:
            self.uses |= register.bits

        def write_part(waves: Waves, value: Array) -> None:
            word = unsigned(value.astype(dtype, copy=False)).astype(np.uint32) << shift
            write(waves, waves.row(register) & rest | word if keeps_rest else word)

        return write_part


def _halves(values: Array) -> Array:
    return np.ascontiguousarray(values).view(np.uint32).reshape(*values.shape, 2).transpose(2, 0, 1)


def constant_bits(text: str, dtype: np.dtype[Any]) -> int:
    """A constant as the operand sees it. One written as a float takes the operand's width."""
    if text == "null":
        return 0
    if "." in text:
        return int(unsigned(np.array([float(text)], f"f{max(dtype.itemsize, 2)}"))[0])
    value = int(text, 0)
    is_high_half = dtype == np.float64 and 64 < value < 2**32
    return value << 32 if is_high_half else value
