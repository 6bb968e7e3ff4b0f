"""Global memory, which is the caller's own arrays, and the memories that a batch of waves owns."""

from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from rrfunc.emulator.bits import Array, gather, scatter, unwritten
from rrfunc.emulator.waves import Fault, Waves

if TYPE_CHECKING:
    from rrfunc.emulator.ordering import Ordering
    from rrfunc.emulator.races import Races

_FIRST_ADDRESS = 0x1000_0000_0000
_GAP = 1 << 34
"""Unmapped bytes between arrays: more than any 32-bit offset can cross."""


class Access(NamedTuple):
    """What one instruction touches: `size` bytes at each of its [wave, lane, piece] addresses."""

    addresses: Array
    active: Array | None
    size: int

    def chosen(self, values: Array) -> Array:
        """The values of the active pieces, in a flat array."""
        if values.shape != self.addresses.shape:
            values = np.broadcast_to(values, self.addresses.shape)
        return values.reshape(-1) if self.active is None else values[self.active]

    def rows(self, data: Array) -> Array:
        """[wave, lane, byte] -> the bytes of each active piece."""
        pieces = data.reshape(*self.addresses.shape, self.size)
        return pieces.reshape(-1, self.size) if self.active is None else pieces[self.active]

    def spread(self, rows: Array) -> Array:
        """The inverse of `rows`, with zeros for the inactive pieces."""
        if self.active is not None:
            everything = np.zeros((*self.addresses.shape, self.size), np.uint8)
            everything[self.active] = rows
            rows = everything
        return rows.reshape(*self.addresses.shape[:2], -1)

    def fault(self, waves: Waves, piece: int, message: str) -> Fault:
        """A fault of the active piece with this index. The message may name its {lane} and {address}."""
        position = self.chosen(np.arange(self.addresses.size).reshape(self.addresses.shape))[piece]
        wave, lane, _ = np.unravel_index(position, self.addresses.shape)
        address = int(self.chosen(self.addresses)[piece])
        return Fault(message.format(lane=lane, address=address), int(waves.ids[wave]))


def access_by(active: Array | None, addresses: Array, size: int) -> Access:
    """An access whose pieces are active by [wave, lane]."""
    return Access(addresses, None if active is None else np.broadcast_to(active[..., None], addresses.shape), size)


class Span(NamedTuple):
    name: str
    address: int
    data: Array

    @property
    def end(self) -> int:
        return self.address + len(self.data)


def span_of(name: str, pointer: int, array: Array) -> Span:
    """The bytes from an array's lowest element to its highest, uncopied, with its first one at `pointer`."""
    if array.size == 0:
        return Span(name, pointer, np.empty(0, np.uint8))
    low, high = byte_bounds(array)
    interface = {"shape": (high - low,), "typestr": "|u1", "data": (low, not array.flags.writeable), "version": 3}
    data = np.asarray(SimpleNamespace(__array_interface__=interface, keeps_alive=array))
    return Span(name, pointer - (array.ctypes.data - low), data)


def device_pointers(arrays: Sequence[Array]) -> list[int]:
    """Addresses far apart, except that arrays which overlap on the host overlap alike on the device."""
    pointers = [0] * len(arrays)
    shift, host_end, device_end = 0, -1, _FIRST_ADDRESS
    for (low, high), index in sorted((byte_bounds(array), index) for index, array in enumerate(arrays)):
        if low >= host_end:
            shift = (device_end // _GAP + 2) * _GAP - low // 256 * 256
        host_end = max(host_end, high)
        device_end = max(device_end, host_end + shift)
        pointers[index] = arrays[index].ctypes.data + shift
    return pointers


class GlobalMemory:
    """In a rehearsal nothing is written, and what lies outside every span reads as zero."""

    def __init__(self, spans: Iterable[Span], is_rehearsal: bool = False, races: "Races | None" = None) -> None:
        self.spans, self.races = tuple(spans), races
        self.ordering: Ordering | None = races.ordering if races else None
        self.is_rehearsal = is_rehearsal
        self.atomic_result: int | None = None
        """In a rehearsal, what to pretend that other workgroups have left for every atomic."""
        self.changes = 0

    def load(self, waves: Waves, access: Access, is_noted: bool = False) -> Array:
        addresses = access.chosen(access.addresses)
        rows = np.zeros((len(addresses), access.size), np.uint8)
        for span, inside in self._resolve(waves, access, addresses, "reads"):
            if self.races and not (is_noted or waves.is_twin):
                self.races.note(waves, access, span, inside)
            rows[inside] = gather(span.data, addresses[inside] - span.address, access.size)
        return access.spread(rows)

    def store(self, waves: Waves, access: Access, data: Array, is_noted: bool = False) -> None:
        if self.is_rehearsal:
            return
        self.changes += 1
        addresses, rows = access.chosen(access.addresses), access.rows(data)
        for span, inside in self._resolve(waves, access, addresses, "writes"):
            if self.races and not is_noted:
                self.races.note(waves, access, span, inside, rows)
            scatter(span.data, addresses[inside] - span.address, rows[inside])

    def note_atomic(self, waves: Waves, access: Access) -> None:
        """For the race check an atomic is one access, whatever loads and stores carry it out."""
        if self.races:
            for span, inside in self._resolve(waves, access, access.chosen(access.addresses), "writes"):
                self.races.note(waves, access, span, inside)

    def _resolve(self, waves: Waves, access: Access, addresses: Array, verb: str) -> list[tuple[Span, Array | slice]]:
        if len(addresses) == 0:
            return []
        spans = [span for span in self.spans if verb == "reads" or span.data.flags.writeable]
        low, high = int(addresses.min()), int(addresses.max()) + access.size
        for span in spans:
            if span.address <= low and high <= span.end:
                return [(span, slice(None))]
        parts = [(span, (addresses >= span.address) & (addresses <= span.end - access.size)) for span in spans]
        outside = np.ones(len(addresses), np.bool_)
        for _, inside in parts:
            outside &= ~inside
        if outside.any() and not (self.is_rehearsal or waves.is_twin):
            piece = int(outside.argmax())
            where = self._describe(int(addresses[piece]), access.size)
            raise access.fault(waves, piece, f"lane {{lane}} {verb} {access.size} bytes {where}")
        return [(span, inside) for span, inside in parts if inside.any()]

    def _describe(self, address: int, size: int) -> str:
        span = min(self.spans, key=lambda span: max(span.address - address, address + size - span.end))
        offset = address - span.address
        if 0 <= offset <= len(span.data) - size:
            return f"at byte {offset} of {span.name}, which is read-only"
        if abs(offset) > _GAP // 2 + len(span.data):
            return f"outside every argument, at address {address % 2**64:#x}"
        return f"outside every argument, at byte {offset} of {span.name}, which has {len(span.data)}"


class LocalMemory:
    """`size` bytes for each of a number of owners. With checks on, the twin has a copy of its own."""

    name = "scratch"

    def __init__(self, owners: int, size: int, checks: bool) -> None:
        self.size = size
        self.data = unwritten(owners * size, is_twin=False)
        self.twin_data = unwritten(owners * size * checks, is_twin=True)
        self.changes = 0

    def owners(self, waves: Waves) -> Array:
        lanes = waves.shape[1]
        return np.asarray((waves.ids[:, None] * lanes + np.arange(lanes))[..., None])

    def load(self, waves: Waves, access: Access) -> Array:
        access, offsets = self._place(waves, access, "reads")
        rows = gather(self.twin_data if waves.is_twin else self.data, offsets, access.size)
        if waves.twin:
            self.check_read(waves, access, offsets)
            if rows.tobytes() != gather(self.twin_data, offsets, access.size).tobytes():
                waves.fork()
        return access.spread(rows)

    def store(self, waves: Waves, access: Access, data: Array, queue: str = "lds") -> None:
        access, offsets = self._place(waves, access, "writes")
        rows = access.rows(data)
        self.changes += 1
        if waves.twin:
            self.check_write(waves, access, offsets, rows, queue)
        for copy in self._copies(waves):
            scatter(copy, offsets, rows)

    def check_read(self, waves: Waves, access: Access, offsets: Array) -> None:
        """Memory that one lane owns has no races."""

    def check_write(self, waves: Waves, access: Access, offsets: Array, rows: Array, queue: str) -> None:
        """Memory that one lane owns has no races."""

    def _copies(self, waves: Waves) -> Iterator[Array]:
        if not waves.is_twin:
            yield self.data
        if waves.is_twin or (waves.twin and not waves.forked):
            yield self.twin_data

    def _place(self, waves: Waves, access: Access, verb: str) -> tuple[Access, Array]:
        """Drop the pieces past the end, as the hardware does, and find where the others lie."""
        last = self.size - access.size
        if access.addresses.max() > last:
            inside = access.addresses <= last
            if waves.twin and not (chosen := access.chosen(inside)).all():
                where = f"at {self.name} address {{address}}, outside the allocation of {self.size} bytes"
                raise access.fault(waves, int(chosen.argmin()), f"lane {{lane}} {verb} {access.size} bytes {where}")
            access = access._replace(active=inside if access.active is None else inside & access.active)
        return access, access.chosen(access.addresses + self.owners(waves) * self.size)
