"""The current SSA values of the register tiles."""

from collections.abc import Sequence
from typing import NamedTuple

from rrfunc.codegen.builder import Builder, Value, element_type, integer
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import Storage, ThreadTile
from rrfunc.ir.indexing import Coordinates


class Piece(NamedTuple):
    """`length` slots from `start`. If `packed`, they are the low bits of `value`; otherwise its elements."""

    start: int
    length: int
    value: Value
    packed: bool


class Registers:
    """A write only notes its value. A read of other slots than one write's takes them apart and joins them."""

    def __init__(self, builder: Builder, coordinates: Coordinates) -> None:
        self._builder = builder
        self._coordinates = coordinates
        self._nodes: dict[int, Storage] = {}
        self.tiles: dict[int, list[Piece | None]] = {}

    def node(self, tile: int) -> Storage:
        if tile not in self._nodes:
            self._nodes[tile] = self._coordinates.node(tile, Storage)
        return self._nodes[tile]

    def slots(self, tile: int) -> list[Piece | None]:
        if tile not in self.tiles:
            node = self.node(tile)
            self.tiles[tile] = [None] * (node.slots if isinstance(node, ThreadTile) else 1)
        return self.tiles[tile]

    def write(self, tile: int, start: int, count: int, value: Value, packed: bool = False) -> None:
        slots = self.slots(tile)
        if start + count > len(slots):
            raise GraphError(f"tile {tile} has {len(slots)} slots, and slot {start + count - 1} is written")
        slots[start : start + count] = [Piece(start, count, value, packed)] * count

    def _pieces(self, tile: int, slots: Sequence[int]) -> list[Piece]:
        held = self.slots(tile)
        try:
            pieces = held[slots.start : slots.stop : slots.step] if type(slots) is range else [held[n] for n in slots]
        except IndexError:
            pieces = []
        if len(pieces) != len(slots) or None in pieces:
            raise GraphError(f"slots {slots[0]} to {slots[-1]} of tile {tile} are read before they are all written")
        return pieces  # type: ignore[return-value]

    def elements(self, tile: int, slots: Sequence[int]) -> Value:
        """A vector with one element for each slot."""
        builder, pieces, dtype = self._builder, self._pieces(tile, slots), self.node(tile).dtype
        first = pieces[0]
        if pieces.count(first) == len(pieces) and (dtype.bits >= 8 or not first.packed):
            return builder.shuffle(builder.bitcast(first.value, element_type(dtype)), [n - first.start for n in slots])
        vectors: dict[Piece, Value] = {}
        found = []
        for piece, slot in zip(pieces, slots, strict=True):
            if piece.packed and dtype.bits < 8:
                found.append(self._code(piece.value, (slot - piece.start) * dtype.bits, dtype.bits))
            else:
                if piece not in vectors:
                    vectors[piece] = builder.bitcast(piece.value, element_type(dtype))
                found.append(builder.extract(vectors[piece], slot - piece.start))
        return builder.vector(found)

    def _code(self, packed: Value, bit: int, bits: int) -> Value:
        builder, (index, shift) = self._builder, divmod(bit, 32)
        word = self._word(packed, index)
        if shift + bits > 32:
            word = builder.call("llvm.fshr", "i32", 1, self._word(packed, index + 1), word, integer(shift))
        else:
            word = builder.binary("lshr", word, integer(shift))
        return builder.cast("trunc", builder.binary("and", word, integer((1 << bits) - 1)), "i8")

    def _word(self, value: Value, index: int) -> Value:
        builder = self._builder
        if value.bits % 32:
            value = builder.cast("zext", builder.bitcast(value, f"i{value.bits}"), f"i{-(-value.bits // 32) * 32}")
        return builder.extract(builder.bitcast(value, "i32"), index)

    def packed(self, tile: int, slots: Sequence[int]) -> Value:
        """The slots' bits, end to end, in a value of whatever type they already have if there is one."""
        builder, pieces, bits = self._builder, self._pieces(tile, slots), self.node(tile).dtype.bits
        first, count = pieces[0], len(slots)
        in_order = (type(slots) is range and slots.step == 1) or list(slots) == list(range(slots[0], slots[0] + count))
        if in_order and first.value.bits == count * bits and first.start == slots[0] and pieces.count(first) == count:
            return first.value
        if in_order and count * bits % 32 == 0 and (words := self._whole_words(pieces, slots[0], bits)):
            self.write(tile, slots[0], count, joined := builder.vector(words), True)  # Several multiplies read it.
            return joined
        elements = self.elements(tile, slots)
        if bits >= 8:
            return elements
        words = [integer(0)] * -(-count * bits // 32)
        for i in range(count):
            code, (index, shift) = builder.cast("zext", builder.extract(elements, i), "i32"), divmod(i * bits, 32)
            words[index] = builder.binary("or", words[index], builder.binary("shl", code, integer(shift)))
            if shift + bits > 32:
                words[index + 1] = builder.binary("lshr", code, integer(32 - shift))
        joined = builder.vector(words)
        return (
            joined
            if joined.bits == count * bits
            else builder.cast("trunc", builder.bitcast(joined, f"i{joined.bits}"), f"i{count * bits}")
        )

    def _whole_words(self, pieces: list[Piece], start: int, bits: int) -> list[Value]:
        """The dwords of neighbouring slots, if each is a dword of one piece already."""
        places = []
        for bit in range(0, len(pieces) * bits, 32):
            piece = pieces[bit // bits]
            offset = (start - piece.start) * bits + bit
            covered = pieces[bit // bits : (bit + 31) // bits + 1]
            if offset % 32 or covered.count(piece) != len(covered) or (bits < 8 and not piece.packed):
                return []
            places.append((piece.value, offset // 32))
        return [self._word(value, index) for value, index in places]

    def carried(self, tile: int, slots: range) -> Value:
        """The slots' bits as the low ones of whole dwords, with no instruction spent on the rest."""
        pieces, size = self._pieces(tile, slots), len(slots) * self.node(tile).dtype.bits
        if size % 32 == 0:
            return self.words(tile, slots)
        if size < 32 and pieces[0].packed and pieces[0].start == slots[0] and pieces.count(pieces[0]) == len(slots):
            return self._word(pieces[0].value, 0)
        value = self.packed(tile, slots)
        return self._builder.vector([self._word(value, i) for i in range(-(-size // 32))])

    def words(self, tile: int, slots: Sequence[int]) -> Value:
        return self._builder.bitcast(self.packed(tile, slots), "i32")

    def byte_in_word(self, tile: int, slot: int) -> tuple[Value, int]:
        """A dword that holds a slot of an 8-bit tile, and which of its bytes that is."""
        (piece,) = self._pieces(tile, (slot,))
        index, byte = divmod(slot - piece.start, 4)
        return self._word(piece.value, index), byte
