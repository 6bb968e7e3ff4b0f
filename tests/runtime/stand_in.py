"""A stand-in for libamdhip64, under the real hip-python. It hands the arguments' bytes to the emulator."""

import ctypes
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from rrfunc import emulator
from rrfunc.binding.allocation import aligned_bytes
from rrfunc.emulator.listing import parse

SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NOT_FOUND, NOT_WHILE_CAPTURING = 0, 1, 2, 100, 500, 900
ARCHITECTURE_OFFSET = 1160  # Of gcnArchName in hipDeviceProp_tR0600.
_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def _put(address, code, value):
    ctypes.memmove(address, struct.pack(code, value), struct.calcsize(code))


def _int(word):
    """The upper half of a register that holds an int is undefined."""
    return word & 0xFFFFFFFF


class StandIn:
    """Each `hip...` method takes the C function's arguments as integers, and returns its error if there is one."""

    def __init__(self, architectures):
        self.architectures, self.current = architectures, 0
        self.listings = {}
        """The assembly of each code object that may be loaded."""
        self.memory, self.modules, self.launches, self.faults = {}, [], [], []
        self.capture, self.clock, self.events = None, 0.0, {}

    def replay(self, captured):
        for work in captured:
            work()

    def _on_stream(self, work):
        work() if self.capture is None else self.capture.append(work)

    def _bytes(self, address, size):
        start = max(each for each in self.memory if each <= address)
        assert address + size <= start + len(self.memory[start])
        return self.memory[start][address - start :][:size]

    def hipGetDeviceCount(self, count):
        _put(count, "i", len(self.architectures))
        return SUCCESS if self.architectures else NO_DEVICE

    def hipGetDevicePropertiesR0600(self, properties, index):
        _put(properties + ARCHITECTURE_OFFSET, "256s", f"{self.architectures[_int(index)]}:sramecc+:xnack-".encode())

    def hipGetDevice(self, index):
        _put(index, "i", self.current)

    def hipSetDevice(self, index):
        self.current = _int(index)

    def hipModuleLoadData(self, module, image):
        sections, size, count = struct.unpack("<40xQ10xHH", ctypes.string_at(image, 62))
        self.modules.append((self.listings[ctypes.string_at(image, sections + size * count)], self.current))
        _put(module, "Q", len(self.modules))

    def hipModuleGetFunction(self, function, module, name):
        _put(function, "Q", module)
        return SUCCESS if f"{ctypes.string_at(name).decode()}.kd" in self.modules[module - 1][0] else NOT_FOUND

    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, lds, stream, parameters, extra):
        assembly, gpu = self.modules[function - 1]
        assert (gpu, extra) == (self.current, 0)
        block = bytearray()
        explicit = [each for each in parse(assembly).parameters if not each.kind.startswith("hidden")]
        for each, pointer in zip(explicit, (ctypes.c_uint64 * len(explicit)).from_address(parameters), strict=True):
            block = block.ljust(each.offset, b"\0") + ctypes.string_at(pointer, each.size)
        grid, size, memory = [*map(_int, (gx, gy, gz))], [*map(_int, (bx, by, bz))], list(self.memory.items())
        self.launches.append((gpu, stream))
        self.clock += 2.0
        self._on_stream(lambda: emulator.launch_raw(assembly, grid, block, memory, _int(lds), workgroup_size=size))

    def hipMalloc(self, address, size):
        return NOT_WHILE_CAPTURING if self.capture is not None else self.hipMallocAsync(address, size, 0)

    def hipMallocAsync(self, address, size, stream):
        if size > 1 << 30:
            return OUT_OF_MEMORY
        memory = aligned_bytes(size, zeroed=False)
        memory[:] = 0xA5
        self.memory[memory.ctypes.data] = memory
        return _put(address, "Q", memory.ctypes.data)

    def hipFree(self, address):
        return INVALID_VALUE if self.memory.pop(address, None) is None else SUCCESS

    def hipFreeAsync(self, address, stream):
        return self.hipFree(address)

    def hipMemsetAsync(self, address, value, size, stream):
        memory = self._bytes(address, size)
        self._on_stream(lambda: memory.fill(_int(value)))

    def hipMemcpyHtoD(self, address, source, size):
        self._bytes(address, size)[:] = np.frombuffer(ctypes.string_at(source, size), np.uint8)

    def hipMemcpyDtoH(self, destination, address, size):
        ctypes.memmove(destination, self._bytes(address, size).ctypes.data, size)

    def hipDeviceSynchronize(self):
        return SUCCESS if self.capture is None else NOT_WHILE_CAPTURING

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
        try:
            return method(*words[: method.__code__.co_argcount - 1]) or SUCCESS
        except Exception as fault:
            self.driver.faults.append(fault)
            return INVALID_VALUE
