"""A stand-in for libamdhip64, under the real hip-python. It hands the arguments' bytes to the emulator.

What it refuses, and how, is what HIP 6.3 does; `tests/runtime/rocm` asks that one the same questions.
"""

import ctypes
import struct
import subprocess
import sys
import threading
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np

from rrfunc import emulator
from rrfunc.arrays.binding.allocation import aligned_bytes
from rrfunc.emulator.listing import parse
from tests.codegen.objects import loaded, structure

SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NO_BINARY, INVALID_KERNEL_FILE = 0, 1, 2, 100, 209, 218
NOT_FOUND, NOT_WHILE_CAPTURING, CAPTURE_IMPLICIT = 500, 900, 906
PER_THREAD_STREAM, RELAXED = 2, 2
MACHINES = {"gfx803": 0x2A, "gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1201": 0x4E, "gfx1250": 0x49}
ARCHITECTURE_OFFSET = 1160  # Of gcnArchName in hipDeviceProp_tR0600.
_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def _put(address, code, value):
    ctypes.memmove(address, struct.pack(code, value), struct.calcsize(code))


def _int(word):
    """The upper half of a register that holds an int is undefined."""
    return word & 0xFFFFFFFF


class Crash(Exception):
    """HIP would have taken the process down."""


def _refusal(image, architecture):
    """HIP's own ELF reader goes first, and a failure of that is not caught. Then come comgr and ROCr's loader."""
    if image[:4] != b"\x7fELF":
        return INVALID_KERNEL_FILE
    sections, names_index = struct.unpack_from("<HH", image, 60)
    if not (sections and names_index) or b".strtab" not in [name for name, *_ in structure(image)[-1]]:
        raise Crash("InitElf found no string table")
    abi, version, kind, machine, gpu = struct.unpack_from("<7xBB7xHH28xB", image)
    if (abi, kind, machine, gpu) != (64, 3, 224, MACHINES[architecture]) or version not in (2, 3, 4):
        return NO_BINARY
    try:
        seen = loaded(image)
    except (StopIteration, IndexError):
        return NO_BINARY
    has_kernel = seen.metadata[12:19] == b"AMDGPU\0" and any(name.endswith(b".kd") for name in seen.exports)
    return SUCCESS if has_kernel else NO_BINARY


class Graph:
    def __init__(self, number):
        self.number, self.work, self.objects, self.is_spoilt = number, [], [], False

    def replay(self):
        assert not self.is_spoilt
        for work in self.work:
            work()

    def destroy(self):
        for function, argument in self.objects:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(argument)


class StandIn:
    """Each `hip...` method takes the C function's arguments as integers, and returns its error if there is one."""

    def __init__(self, architectures):
        self.architectures, self.current = architectures, 0
        self.version, self.listings = 6_03_42134, {}
        """The assembly of each code object that may be loaded."""
        self.memory, self.modules, self.launches, self.faults, self.calls = {}, [], [], [], Counter()
        self.functions, self.pointers = [], []
        """The second has, for each launch, the allocations that it was given."""
        self.captures, self.graphs, self.objects, self.stream_numbers = {}, {}, {}, {}
        self.clock, self.events, self._handles, self._thread = 0.0, {}, count(0x100000), threading.local()

    def begin_capture(self, stream, graph=None):
        """In the global mode. Given a graph, the stream joins its capture."""
        graph = self.captures[self._stream(stream)] = graph or Graph(next(self._handles))
        return self.graphs.setdefault(graph.number, graph)

    def end_capture(self, graph):
        self.captures = {stream: each for stream, each in self.captures.items() if each is not graph}

    def _stream(self, handle):
        return vars(self._thread).setdefault("stream", next(self._handles)) if handle == PER_THREAD_STREAM else handle

    def _spoil_captures(self, error):
        for graph in self.captures.values():
            graph.is_spoilt = True
        return error if self.captures else SUCCESS

    def _unsafe_call(self):
        return SUCCESS if vars(self._thread).get("mode") == RELAXED else self._spoil_captures(NOT_WHILE_CAPTURING)

    def _on_stream(self, stream, work):
        if graph := self.captures.get(self._stream(stream)):
            return graph.work.append(work)
        return (stream == 0 and self._spoil_captures(CAPTURE_IMPLICIT)) or work()

    def _bytes(self, address, size):
        start = max(each for each in self.memory if each <= address)
        assert address + size <= start + len(self.memory[start])
        return self.memory[start][address - start :][:size]

    def hipGetDeviceCount(self, count):
        _put(count, "i", len(self.architectures))
        return SUCCESS if self.architectures else NO_DEVICE

    def hipGetDevicePropertiesR0600(self, properties, index):
        _put(properties + ARCHITECTURE_OFFSET, "256s", f"{self.architectures[_int(index)]}:sramecc+:xnack-".encode())

    def hipRuntimeGetVersion(self, version):
        _put(version, "i", self.version)

    def hipGetDevice(self, index):
        _put(index, "i", self.current)

    def hipSetDevice(self, index):
        self.current = _int(index)

    def hipModuleLoadData(self, module, image):
        table, size, sections = struct.unpack("<40xQ10xHH", ctypes.string_at(image, 62))
        image = ctypes.string_at(image, table + size * sections)
        if error := _refusal(image, self.architectures[self.current]):
            return error
        self.modules.append((self.listings[image], self.current))
        return _put(module, "Q", len(self.modules))

    def hipModuleGetFunction(self, function, module, name):
        (assembly, gpu), name = self.modules[module - 1], ctypes.string_at(name).decode()
        self.functions.append((assembly, name, gpu))
        _put(function, "Q", len(self.functions))
        return SUCCESS if f"{name}.kd" in assembly else NOT_FOUND

    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, lds, stream, parameters, extra):
        assembly, name, gpu = self.functions[function - 1]
        assert (gpu, extra) == (self.current, 0)
        block, listing = bytearray(), parse(assembly, name)
        explicit = [each for each in listing.parameters if not each.kind.startswith("hidden")]
        for each, pointer in zip(explicit, (ctypes.c_uint64 * len(explicit)).from_address(parameters), strict=True):
            block = block.ljust(each.offset, b"\0") + ctypes.string_at(pointer, each.size)
        grid, size = [*map(_int, (gx, gy, gz))], [*map(_int, (bx, by, bz))]
        if 0 in grid + size or np.prod(size) > listing.number("max_flat_workgroup_size"):
            return INVALID_VALUE
        addresses = [
            struct.unpack_from("Q", block, each.offset)[0] for each in explicit if each.kind == "global_buffer"
        ]
        self.pointers.append([max((at for at in self.memory if at <= address), default=0) for address in addresses])
        self.launches.append((gpu, stream))
        self.clock += 2.0

        def run():
            memory = list(self.memory.items())
            emulator.launch_raw(assembly, grid, block, memory, _int(lds), kernel=name, workgroup_size=size)

        return self._on_stream(stream, run)

    def hipMalloc(self, address, size):
        if error := self._unsafe_call():
            return error
        if size > 1 << 30:
            return OUT_OF_MEMORY
        memory = aligned_bytes(size, zeroed=False)
        memory[:] = 0xA5
        self.memory[memory.ctypes.data] = memory
        return _put(address, "Q", memory.ctypes.data)

    def hipFree(self, address):
        return self._unsafe_call() or (INVALID_VALUE if self.memory.pop(address, None) is None else SUCCESS)

    def hipMemsetAsync(self, address, value, size, stream):
        assert self._stream(stream) not in self.captures, "ROCm 7.0 has been seen to replay a captured memset wrongly"
        return self._on_stream(stream, lambda: self._bytes(address, size).fill(_int(value)))

    def hipMemcpyDtoDAsync(self, address, source, size, stream):
        return self._on_stream(stream, lambda: np.copyto(self._bytes(address, size), self._bytes(source, size)))

    def hipStreamCreateWithFlags(self, stream, flags):
        assert _int(flags) == 1, "a stream that is not non-blocking is ordered with the default stream"
        _put(stream, "Q", next(self._handles))

    def hipStreamSynchronize(self, stream):
        return self._unsafe_call()

    def hipStreamDestroy(self, stream):
        self.stream_numbers.pop(stream, None)

    def hipStreamGetId(self, stream, number):
        _put(number, "Q", self.stream_numbers.setdefault(self._stream(stream), next(self._handles)))

    def hipStreamIsCapturing(self, stream, status):
        _put(status, "i", self._stream(stream) in self.captures)

    def hipStreamGetCaptureInfo_v2(self, stream, status, number, graph, dependencies, dependency_count):
        self.hipStreamIsCapturing(stream, status)
        for address in (number, graph):
            _put(address, "Q", self.captures[self._stream(stream)].number)

    def hipThreadExchangeStreamCaptureMode(self, mode):
        (new,), old = struct.unpack("i", ctypes.string_at(mode, 4)), vars(self._thread).get("mode", 0)
        self._thread.mode = new
        _put(mode, "i", old)

    def hipUserObjectCreate(self, made, argument, function, references, flags):
        self.objects[handle := next(self._handles)] = function, argument
        _put(made, "Q", handle)
        return SUCCESS if (_int(references), _int(flags)) == (1, 1) else INVALID_VALUE

    def hipGraphRetainUserObject(self, graph, handle, references, flags):
        if (_int(references), _int(flags)) == (1, 1):  # Or else the caller keeps a reference, and it never dies.
            self.graphs[graph].objects.append(self.objects.pop(handle))

    def hipMemcpyHtoD(self, address, source, size):
        self._bytes(address, size)[:] = np.frombuffer(ctypes.string_at(source, size), np.uint8)

    def hipMemcpyDtoH(self, destination, address, size):
        ctypes.memmove(destination, self._bytes(address, size).ctypes.data, size)

    def hipDeviceSynchronize(self):
        return self._spoil_captures(NOT_WHILE_CAPTURING)

    def hipEventCreate(self, event):
        self.events[handle := max(self.events, default=0) + 1] = None
        _put(event, "Q", handle)

    def hipEventRecord(self, event, stream):
        self.events[event] = self.clock

    def hipEventSynchronize(self, event):
        assert self.events[event] is not None

    def hipEventElapsedTime(self, milliseconds, start, stop):
        _put(milliseconds, "f", self.events[stop] - self.events[start])

    def hipEventDestroy(self, event):
        del self.events[event]


class Library:
    """The shared library, whose every function calls `driver`. hip-python finds it under ROCM_PATH=`root`."""

    def __init__(self, root: Path):
        words = [f"word{index}" for index in range(11)]
        body = f"{{ long words[] = {{{', '.join(words)}}}; return handler ? handler(__func__, words) : 0; }}"
        functions = [f"int {name}(long {', long '.join(words)}) {body}" for name in vars(StandIn) if name[:3] == "hip"]
        (root / "lib").mkdir()
        (root / "hip.c").write_text("\n".join(["int (*handler)(const char *, long *);", *functions]))
        build = (
            "cc -O1 -shared -nostdlib -fPIC -fno-stack-protector -Wl,-soname,libamdhip64.so -o lib/libamdhip64.so hip.c"
        )
        subprocess.run([sys.executable, "-m", "ziglang", *build.split()], cwd=root, check=True)
        self.driver, self._callback = StandIn([]), _Handler(self._handle)
        self.handler = ctypes.c_void_p.in_dll(ctypes.CDLL(str(root / "lib/libamdhip64.so")), "handler")
        self.handler.value = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _handle(self, name, words):
        method = getattr(self.driver, name.decode())
        self.driver.calls[name.decode()] += 1
        try:
            return method(*words[: method.__code__.co_argcount - 1]) or SUCCESS
        except Exception as fault:
            self.driver.faults.append(fault)
            return INVALID_VALUE
