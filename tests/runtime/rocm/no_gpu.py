"""AMD's own HIP, comgr and loader with the emulator for a GPU. The process must have preloaded `no_gpu.cpp`."""

import ctypes
import os
import struct
import subprocess
import threading
from ctypes import CFUNCTYPE, c_char_p, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from rrfunc import emulator
from rrfunc.codegen.linker import ET_DYN, read_object
from rrfunc.emulator.listing import parse

_LOADER = {
    "create_loader": "loader::Loader::Create(",
    "create_executable": "AmdHsaCodeLoader::CreateExecutable(hsa_profile_t",
    "load_code_object": "ExecutableImpl::LoadCodeObject(hsa_agent_s, hsa_code_object_s, char",
    "freeze": "ExecutableImpl::Freeze(",
    "find_symbol": "ExecutableImpl::GetSymbol(",
    "describe_kernel": "loader::KernelSymbol::GetInfo(",
}


class NoGpu:
    """`kernels` are those that may be launched."""

    def __init__(self, target):
        self.kernels, self.memory, self.names, self.launches, self.faults = [], {}, {}, [], []
        self.frees, self._one_at_a_time = [], threading.Lock()
        self._kept = {
            "isa_name": c_char_p(f"amdgcn-amd-amdhsa--{target}".encode()),
            "dispatch": CFUNCTYPE(None, c_void_p)(self._dispatch),
            "allocated": CFUNCTYPE(None, c_void_p, c_size_t)(self._allocated),
            "freed": CFUNCTYPE(None, c_void_p)(self._freed),
            "loaded": CFUNCTYPE(None, c_void_p, c_char_p)(self.names.__setitem__),
        }
        path = Path(os.environ["ROCM_PATH"], "lib/libhsa-runtime64.so")
        lines = subprocess.check_output(["nm", "-C", "--defined-only", path], text=True).splitlines()
        offsets = {line[19:]: int(line[:16], 16) for line in lines if "[clone" not in line}
        base = ctypes.cast(ctypes.CDLL(path).hsa_init, c_void_p).value - offsets["hsa_init"]
        for name, part in _LOADER.items():
            self._kept[name] = c_void_p(base + next(at for symbol, at in offsets.items() if part in symbol))
        for name, value in self._kept.items():
            c_void_p.in_dll(ctypes.CDLL(None), name).value = ctypes.cast(value, c_void_p).value

    def _allocated(self, address, size):
        self.memory[address] = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        self.memory[address][:] = 0xA5

    def _freed(self, address):
        self.frees.append(address)
        self.memory.pop(address, None)

    def _dispatch(self, packet):
        try:
            self._run(*struct.unpack("<4x3H2x3I4xI2Q", ctypes.string_at(packet, 48)))
        except Exception as fault:
            self.faults.append(fault)

    def _run(self, bx, by, bz, gx, gy, gz, lds, descriptor, arguments):
        name = self.names[descriptor].decode()
        if "fillBufferAligned" in name:
            start, pattern, count, width, end = struct.unpack("<QQIIQ", ctypes.string_at(arguments, 32))
            pattern = ctypes.string_at(pattern, count * width)
            ctypes.memmove(start, pattern * ((end - start) // len(pattern)), end - start)
        elif "copyBuffer" in name:
            source, destination, _, rest, _, end = struct.unpack("<QQQIIQ", ctypes.string_at(arguments, 40))
            ctypes.memmove(destination, source, end - destination + rest)
        else:
            # The kernel is the one whose code lies where the loaded descriptor points.
            entry = descriptor + int.from_bytes(ctypes.string_at(descriptor + 16, 8), "little", signed=True)
            name = name.removesuffix(".kd")
            kernel = next(each for each in self.kernels if _starts_at(each, name, entry))
            listing = parse(kernel.assembly, name)
            assert lds == listing.number("group_segment_fixed_size")
            block = ctypes.string_at(arguments, listing.number("kernarg_segment_size"))
            with self._one_at_a_time:
                grid, memory = [gx // bx, gy // by, gz // bz], list(self.memory.items())
                emulator.launch_raw(kernel.assembly, grid, block, memory, kernel=name, workgroup_size=[bx, by, bz])
                self.launches.append(block)


def _starts_at(kernel, name, entry):
    linked = read_object(kernel.code_object, ET_DYN)
    text = next(section.data for section in linked.sections if section.name == ".text")
    code = next((text[each.offset :][: each.size] for each in linked.symbols if each.name == name.encode()), None)
    return code and all(ctypes.string_at(entry + at, 4) == code[at : at + 4] for at in range(0, len(code), 4))
