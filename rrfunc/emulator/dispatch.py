"""Checks a launch's grid and arguments, and lays out what the hardware gives each wave at its start."""

import math
import operator
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from rrfunc.emulator.bits import Array, lanes_to_mask, unwritten
from rrfunc.emulator.isa.addressing import SCRATCH_DESCRIPTOR
from rrfunc.emulator.lds import Lds
from rrfunc.emulator.listing import DATA_ADDRESS, Listing, Parameter
from rrfunc.emulator.memory import GlobalMemory, LocalMemory, Span, device_pointers, span_of
from rrfunc.emulator.program import Program
from rrfunc.emulator.registers import EXEC, MEMORY_BITS, NULL, SCALAR_ROWS, TTMP, Register
from rrfunc.emulator.waves import Waves
from rrfunc.errors import ArgumentError, EmulatorError, LimitError

_KERNARG_ADDRESS, _PACKET_ADDRESS = 0x7E00_0000_0000, 0x7E80_0000_0000
_LARGEST_WORKGROUP = 1024
_USER_REGISTERS = 16
_BATCH_BYTES = 24 << 20
"""Enough waves to hide NumPy's cost per call, and few enough to stay near the processor's caches."""

Triple = tuple[int, int, int]


def bind_arguments(listing: Listing, arguments: Sequence[object]) -> tuple[bytes, list[Span]]:
    """The kernarg bytes for these arguments, and the memory that they point to."""
    parameters = [parameter for parameter in listing.parameters if not parameter.kind.startswith("hidden")]
    if len(arguments) != len(parameters):
        kinds = ", ".join(f"{p.kind} of {p.size} bytes" for p in parameters)
        raise ArgumentError(f"the kernel takes {len(parameters)} arguments ({kinds}), not {len(arguments)}")
    arrays = {index: value for index, value in enumerate(arguments) if isinstance(value, np.ndarray)}
    for index, array in arrays.items():
        if array.dtype.hasobject:
            raise ArgumentError(f"argument {index} holds Python objects; give an array of numbers")
    pointers = dict(zip(arrays, device_pointers(list(arrays.values())), strict=True))
    kernarg = bytearray(max((p.offset + p.size for p in parameters), default=0))
    for index, (parameter, value) in enumerate(zip(parameters, arguments, strict=True)):
        encoded = _encode(pointers.get(index, value), parameter)
        if encoded is None or len(encoded) != parameter.size:
            given = "an array" if index in arrays else repr(value)
            wanted = "an array" if parameter.kind == "global_buffer" else f"a value of {parameter.size} bytes"
            raise ArgumentError(f"argument {index} must be {wanted}, not {given}")
        kernarg[parameter.offset : parameter.offset + parameter.size] = encoded
    return bytes(kernarg), [span_of(f"argument {i}", pointers[i], array) for i, array in arrays.items()]


def _encode(value: object, parameter: Parameter) -> bytes | None:
    is_pointer, size = parameter.kind == "global_buffer", parameter.size
    if value is None and is_pointer:
        return bytes(size)
    if isinstance(value, int | np.integer | np.bool_):
        fits = -(256**size // 2) <= int(value) < 256**size
        return (int(value) % 256**size).to_bytes(size, "little") if fits else None
    if is_pointer:
        return None
    if isinstance(value, float) and size in (2, 4, 8):
        with np.errstate(over="ignore"):
            return np.array(value, f"f{size}").tobytes()
    return value.tobytes() if isinstance(value, np.generic) else value if isinstance(value, bytes) else None


def _triple(name: str, value: int | Sequence[int], least: int) -> Triple:
    try:
        sizes = [operator.index(size) for size in (value if isinstance(value, Iterable) else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or not all(least <= size < 2**32 for size in sizes):
        raise ArgumentError(f"{name} must be one to three integers from {least} to 2**32 - 1, not {value!r}")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


class Dispatch:
    """One launch of a program."""

    def __init__(
        self,
        program: Program,
        grid: int | Sequence[int],
        kernarg: bytes,
        spans: Sequence[Span],
        dynamic_lds: int,
        workgroup_size: int | Sequence[int] | None,
    ) -> None:
        listing, gpu = program.listing, program.gpu
        self.program, self.arguments = program, spans
        self.grid = _triple("grid", grid, 0)
        largest = listing.number("max_flat_workgroup_size") or _LARGEST_WORKGROUP
        required = [int(size) for size in listing.metadata.get(".reqd_workgroup_size", [largest])]
        self.workgroup_size = _triple("workgroup_size", required if workgroup_size is None else workgroup_size, 1)
        self.threads, self.workgroups = math.prod(self.workgroup_size), math.prod(self.grid)
        if self.threads > min(largest, _LARGEST_WORKGROUP):
            raise ArgumentError(f"this kernel's workgroups hold at most {largest} threads, not {self.threads}")
        if (
            any(count * size > 2**32 for count, size in zip(self.grid, self.workgroup_size, strict=True))
            or self.workgroups >= 2**63
        ):
            raise LimitError(f"a grid holds at most 2**32 threads along an axis and 2**63 workgroups, not {self.grid}")
        if not isinstance(dynamic_lds, int | np.integer) or dynamic_lds < 0:
            raise ArgumentError(f"dynamic_lds must be a number of bytes, not {dynamic_lds!r}")
        self.lds_bytes = _segment(listing, "group_segment_fixed_size") + int(dynamic_lds)
        if self.lds_bytes > gpu.lds_bytes:
            raise LimitError(f"the launch needs {self.lds_bytes} bytes of LDS, and {gpu.name} has {gpu.lds_bytes}")
        if gpu.is_rdna and max(self.grid[1:]) > 0x10000:
            raise LimitError(f"on {gpu.name} a grid has at most 65536 workgroups along y and z, not {self.grid}")
        self.scratch_bytes = _segment(listing, "private_segment_fixed_size")
        self.waves_per_group = -(-self.threads // gpu.lanes)
        self.kernarg = self._with_hidden_arguments(kernarg, int(dynamic_lds))
        self.spans = [
            *spans,
            Span("the kernel's arguments", _KERNARG_ADDRESS, np.frombuffer(self.kernarg, np.uint8)),
            Span("the dispatch packet", _PACKET_ADDRESS, np.frombuffer(self._packet(), np.uint8)),
            Span("the listing's data", DATA_ADDRESS, np.frombuffer(listing.data + bytes(4), np.uint8)),
        ]

    @property
    def state_bytes(self) -> int:
        """The memory that emulating one workgroup takes."""
        per_lane = 4 * len(self.program.used_vector_rows) + self.scratch_bytes + 64
        return 2 * self.threads * per_lane + self.lds_bytes * (3 + self.waves_per_group)

    @property
    def batch_size(self) -> int:
        return max(1, min(_BATCH_BYTES // self.state_bytes, 512 // self.waves_per_group))

    def spans_stored_to(self) -> list[Span]:
        """Those whose pointers can reach the address of a store."""
        offsets = self.program.store_addressing.scalar_loads
        pointers = [int.from_bytes(self.kernarg[offset : offset + 8], "little") for offset in offsets]
        return [span for span in self.arguments if any(span.address <= pointer <= span.end for pointer in pointers)]

    def _with_hidden_arguments(self, given: bytes, dynamic_lds: int) -> bytes:
        listing = self.program.listing
        hidden = {"hidden_dynamic_lds_size": dynamic_lds, "hidden_grid_dims": 3}
        for axis, count, size in zip("xyz", self.grid, self.workgroup_size, strict=True):
            hidden |= {f"hidden_block_count_{axis}": count, f"hidden_group_size_{axis}": size}
        # Scalar loads are rounded up to a power of two, so they may read past the last argument.
        kernarg = bytearray(given.ljust(max(len(given), listing.number("kernarg_segment_size")) + 64, b"\0"))
        for kind, offset, size in listing.parameters:
            if kind.startswith("hidden"):
                kernarg[offset : offset + size] = hidden.get(kind, 0).to_bytes(size, "little")
            elif offset + size > len(given):
                raise ArgumentError(
                    f"the kernel has an argument that ends at byte {offset + size}; {len(given)} were given"
                )
        return bytes(kernarg)

    def _packet(self) -> bytes:
        threads = [count * size % 2**32 for count, size in zip(self.grid, self.workgroup_size, strict=True)]
        sizes = (*self.workgroup_size, *threads, self.scratch_bytes, self.lds_bytes)
        return struct.pack("<2xH3H2x5I8xQ16x", 3, *sizes, _KERNARG_ADDRESS)

    def coordinates(self, workgroup: int) -> Triple:
        rest, x = divmod(workgroup, self.grid[0])
        z, y = divmod(rest, self.grid[1])
        return x, y, z

    def start(self, workgroups: Sequence[int], memory: GlobalMemory, checks: bool) -> Waves:
        """All the waves of these workgroups, at the kernel's first instruction."""
        program, lanes = self.program, self.program.gpu.lanes
        count = len(workgroups) * self.waves_per_group
        lds = Lds(len(workgroups), self.waves_per_group, self.lds_bytes, checks)
        scratch = LocalMemory(count * lanes, self.scratch_bytes, checks)
        initial, rows = self._initial_registers(workgroups), program.used_vector_rows

        def world(is_twin: bool) -> Waves:
            scalars = np.full((SCALAR_ROWS, count, 1), 0 if is_twin else 0xFFFFFFFF, np.uint32)
            vectors = np.empty((program.vector_rows, count, lanes), np.uint32)
            fill = unwritten(4 * lanes * len(rows), is_twin).view(np.uint32)
            vectors[rows] = fill.reshape(-1, 1, lanes)
            for register, value in initial.items():
                (vectors if register.is_vector else scalars)[register.row] = value
            return Waves(scalars, vectors, memory, lds, scratch)

        waves = world(is_twin=False)
        waves.saturates = bool(program.listing.directives.get("fp16_overflow"))
        if checks:
            waves.twin = world(is_twin=True)
            waves.twin.is_twin = True
            waves.undefined = program.registers & ~MEMORY_BITS & ~sum(register.bits for register in initial)
        return waves

    def _initial_registers(self, workgroups: Sequence[int]) -> dict[Register, Array | int]:
        gpu, directives = self.program.gpu, self.program.listing.directives
        ids = np.repeat([self.coordinates(workgroup) for workgroup in workgroups], self.waves_per_group, axis=0)
        x, y, z = ids.T[..., None]
        wave = np.tile(np.arange(self.waves_per_group), len(workgroups))[:, None]
        thread = wave * gpu.lanes + np.arange(gpu.lanes)
        width, height, _ = self.workgroup_size
        local_ids = thread % width | thread // width % height << 10 | thread // (width * height) << 20
        exists = lanes_to_mask(thread < self.threads).astype(np.uint64)
        scalars: dict[int, Array | int] = dict(enumerate(self._user_registers()))
        if gpu.is_rdna:
            scalars |= {TTMP + 9: x, TTMP + 7: y | z << 16, TTMP + 8: wave << 25}
        else:
            system = {"workgroup_id_x": x, "workgroup_id_y": y, "workgroup_id_z": z, "workgroup_info": 0}
            system["private_segment_wavefront_offset"] = 0
            given = [v for name, v in system.items() if directives.get(f"system_sgpr_{name}", name[-2:] == "_x")]
            scalars |= dict(enumerate(given, start=directives.get("user_sgpr_count", len(scalars)) % 32))
        scalars |= {EXEC: exists & 0xFFFFFFFF, EXEC + 1: exists >> 32, NULL: 0}
        return {Register(False, row): value for row, value in scalars.items()} | {Register(True, 0): local_ids}

    def _user_registers(self) -> list[int]:
        directives = self.program.listing.directives
        groups = {
            "private_segment_buffer": SCRATCH_DESCRIPTOR,
            "dispatch_ptr": divmod(_PACKET_ADDRESS, 2**32)[::-1],
            "queue_ptr": (0, 0),
            "kernarg_segment_ptr": divmod(_KERNARG_ADDRESS, 2**32)[::-1],
            "dispatch_id": (0, 0),
            "flat_scratch_init": (0, 0),
            "private_segment_size": (self.scratch_bytes,),
        }
        words = [word for name, group in groups.items() if directives.get(f"user_sgpr_{name}") for word in group]
        first, count = (directives.get(f"user_sgpr_kernarg_preload_{name}", 0) for name in ("offset", "length"))
        if len(words) + count > _USER_REGISTERS or 4 * (first + count) > len(self.kernarg):
            raise EmulatorError(f"the listing preloads {count} dwords from dword {first}, more than there can be")
        return words + list(struct.unpack_from(f"<{count}I", self.kernarg, 4 * first))


def _segment(listing: Listing, name: str) -> int:
    """The hardware reads the descriptor, so its directive wins over the metadata."""
    return listing.directives.get(name, listing.number(name))
