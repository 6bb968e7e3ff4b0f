"""The bytes that a kernel receives."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from rrfunc.codegen.manifest import KernelArgument, Launch, Manifest
from rrfunc.ir.host_indices import HostIndices
from rrfunc.numerics import dtypes
from rrfunc.numerics.dtypes import DataType

NATIVE_CODES: dict[DataType, str] = {
    **dict(zip((dtypes.f16, dtypes.f32, dtypes.f64), "efd", strict=True)),
    **dict(zip(dtypes.INTEGERS, "bhiqBHIQ", strict=True)),
}
"""The types that `struct` converts a number to. A scalar of any other is given as bytes."""


class LaunchIndices:
    """The grids, and the arguments that are computed from sizes and strides."""

    def __init__(self, manifest: Manifest) -> None:
        computed = {at: each for at, each in enumerate(manifest.arguments) if not isinstance(each.source, str)}
        self._sizes = {at: _size(each) for at, each in computed.items()}
        self._indices = HostIndices(each.source for each in computed.values() if not isinstance(each.source, str))
        self._grids = [(each, HostIndices(each.grid)) for each in manifest.launches]

    def grids(self, values: Mapping[str, int]) -> list[tuple[Launch, list[int]]]:
        """Each launch in order, with its workgroups along three axes."""
        return [(launch, [*grid(values), 1, 1][:3]) for launch, grid in self._grids]

    def arguments(self, values: Mapping[str, int]) -> dict[int, bytes]:
        """By their place among the manifest's arguments."""
        sized = zip(self._sizes.items(), self._indices(values), strict=True)
        return {at: (value % 256**size).to_bytes(size, "little") for (at, size), value in sized}


class ArgumentBlock:
    """A buffer of arguments, and at `pointers` the address of each, which is how both drivers take them."""

    def __init__(self, manifest: Manifest, computed: Mapping[int, bytes], order: Sequence[str]) -> None:
        """`order` names the parameters whose addresses and values `fill` is given."""
        by_value = {each.name for each in manifest.parameters if each.by_value}
        self._constants = [*computed.values(), b""]
        slots = {key: slot for slot, key in enumerate([*order, *computed])}
        form, end, picked = "<", 0, []
        for at, argument in enumerate(manifest.arguments):
            as_bytes = f"{_size(argument)}s"
            if at in computed:
                code = as_bytes
            else:
                code = NATIVE_CODES.get(argument.dtype, as_bytes) if argument.source in by_value else "Q"
            form += f"{argument.offset - end}x{code}"
            end = argument.offset + _size(argument)
            picked.append(slots[argument.source if isinstance(argument.source, str) else at])
        # Two empty fields more keep the picked values a tuple, however few they are.
        self._pack, self._pick = struct.Struct(form + "0s0s").pack_into, itemgetter(*picked, -1, -1)
        self._buffer = ctypes.create_string_buffer(end + 8)
        start = ctypes.addressof(self._buffer)
        self._table = (ctypes.c_void_p * (len(picked) + 1))(*[start + each.offset for each in manifest.arguments])
        self.pointers = ctypes.addressof(self._table)

    def fill(self, values: list[Any]) -> None:
        self._pack(self._buffer, 0, *self._pick(values + self._constants))


def _size(argument: KernelArgument) -> int:
    return -(-argument.dtype.bits // 8)
