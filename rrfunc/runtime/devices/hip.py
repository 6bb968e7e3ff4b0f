"""AMD GPUs, through hip-python."""

import os
import threading
from collections.abc import Callable, Hashable
from ctypes import byref, c_int, c_uint64, c_void_p
from functools import partial
from typing import Any

from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import DeviceError
from rrfunc.runtime.devices.driver import (
    CAPTURE_ACTIVE,
    MOVE_REFERENCE,
    NO_DESTRUCTOR_SYNC,
    NON_BLOCKING,
    Bindings,
    Capture,
    Driver,
    Functions,
    Grids,
)
from rrfunc.runtime.devices.hip_images import check_loadable
from rrfunc.runtime.devices.hip_runtime import bind_runtime

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_EXECUTABLES_KEEP_OBJECTS = 6_03_00000
_ADVICE = "install ROCm 6.2 or later, and the release of hip-python that matches it"


class Hip(Driver):
    kind = "hip"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        try:
            from hip import hip

            runtime = bind_runtime(hip)
        except ImportError:
            raise DeviceError("device 'hip' needs hip-python: pip install 'rrfunc[hip]'") from None
        except RuntimeError as error:
            raise DeviceError(f"device 'hip' needs ROCm's driver, which did not load: {error}") from None
        self._hip, self._runtime = Bindings(hip, _ADVICE), Bindings(runtime, _ADVICE)
        self._numbers_streams, self._thread = hasattr(runtime, "hipStreamGetId"), threading.local()
        if index >= (count := self.check("find an AMD GPU", self._hip.hipGetDeviceCount())):
            raise DeviceError(f"there is no {self.name}: HIP has {count} GPUs, numbered from 0")
        self.target = os.fsdecode(self._properties().gcnArchName).partition(":")[0]  # As in gfx942:sramecc+:xnack-

    def _properties(self) -> Any:
        """hip-python must match the user's ROCm. Up to 7.2 it fills in a structure, and later it returns one."""
        try:
            return self.check("describe the GPU", self._hip.hipGetDeviceProperties(self.index))
        except TypeError:
            properties = self._hip.hipDeviceProp_t()
            self.check("describe the GPU", self._hip.hipGetDeviceProperties(properties, self.index))
            return properties

    def _call(self, doing: str, function: str, *arguments: Any) -> None:
        """Straight to the library, for the calls that hip-python wraps wrongly, or differently in each release."""
        if status := getattr(self._runtime, function)(*arguments):
            self.check(doing, (self._hip.hipError_t(status),))

    def enter(self) -> Callable[[], object] | None:
        previous = self.check("name the current GPU", self._hip.hipGetDevice())
        if previous == self.index:
            return None
        self.check(f"select {self.name}", self._hip.hipSetDevice(self.index))
        return partial(self._hip.hipSetDevice, previous)

    def load(self, manifest: Manifest, code_object: bytes) -> Functions:
        check_loadable(code_object, manifest.name)
        module = self.check(f"load {manifest.name}", self._hip.hipModuleLoadData(code_object))
        return {
            each.symbol: self.check(f"find {each.symbol}", self._hip.hipModuleGetFunction(module, each.symbol.encode()))
            for each in manifest.launches
        }

    def launcher(self, functions: Functions, manifest: Manifest, grids: Grids, pointers: int) -> Callable[[int], None]:
        for each, grid in grids:
            if max(grid[0] * each.workgroup_size, *grid) >> 32:
                raise DeviceError(
                    f"HIP launches under 2**32 threads along an axis, and this grid is {grid}; split the call"
                )
        # The code object declares each launch's LDS, so none is added here.
        calls = [
            partial(self._hip.hipModuleLaunchKernel, functions[each.symbol], *grid, each.workgroup_size, 1, 1, 0)
            for each, grid in grids
        ]

        def launch(stream: int) -> None:
            for call in calls:
                if (returned := call(stream, pointers, None))[0]:
                    self.check("launch the kernel", returned)

        return launch

    def stream_identity(self, stream: int) -> Hashable:
        if stream == _PER_THREAD_STREAM:
            token: Hashable = vars(self._thread).setdefault("stream", object())
            return token
        if stream <= _LEGACY_STREAM:
            return None
        if not self._numbers_streams:  # Those releases finish a stream's work before its handle can be used again.
            return stream
        self._call("identify the stream", "hipStreamGetId", c_void_p(stream), byref(number := c_uint64()))
        return number.value

    def capture_of(self, stream: int) -> Capture | None:
        if stream <= _LEGACY_STREAM:  # It cannot capture.
            return None
        handle, status = c_void_p(stream), c_int()
        self._call("examine the stream", "hipStreamIsCapturing", handle, byref(status))
        if status.value != CAPTURE_ACTIVE:
            return None
        results = byref(status), byref(number := c_uint64()), byref(graph := c_uint64())
        self._call("examine the capture", "hipStreamGetCaptureInfo_v2", handle, *results, None, None)
        return Capture(number.value, graph.value)

    def call_when_destroyed(self, graph: int, function: int, argument: int) -> None:
        self._call("name its version", "hipRuntimeGetVersion", byref(version := c_int()))
        if version.value < _EXECUTABLES_KEEP_OBJECTS:  # It would call too early, while an executable can still run.
            return
        made, callback = c_void_p(), (c_void_p(argument), c_void_p(function))
        self._call("watch the graph", "hipUserObjectCreate", byref(made), *callback, 1, NO_DESTRUCTOR_SYNC)
        self._call("watch the graph", "hipGraphRetainUserObject", c_void_p(graph), made, 1, MOVE_REFERENCE)

    def exchange_capture_mode(self, mode: int) -> int:
        self._call("set the capture mode", "hipThreadExchangeStreamCaptureMode", byref(exchanged := c_int(mode)))
        return exchanged.value

    def allocate(self, size: int) -> int:
        return int(self.check(f"allocate {size} bytes", self._hip.hipMalloc(size)))

    def free(self, address: int) -> None:
        self.check("free memory", self._hip.hipFree(address))

    def clear(self, address: int, size: int) -> None:
        stream = self.check("make a stream", self._hip.hipStreamCreateWithFlags(NON_BLOCKING))
        try:
            self.check("clear memory", self._hip.hipMemsetAsync(address, 0, size, stream))
            self.check("clear memory", self._hip.hipStreamSynchronize(stream))
        finally:
            self._hip.hipStreamDestroy(stream)

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        self.check("copy on the GPU", self._hip.hipMemcpyDtoDAsync(address, source, size, stream))

    def upload(self, address: int, host_address: int, size: int) -> None:
        self.check("copy to the GPU", self._hip.hipMemcpyHtoD(address, host_address, size))

    def download(self, host_address: int, address: int, size: int) -> None:
        self.check("copy from the GPU", self._hip.hipMemcpyDtoH(host_address, address, size))

    def synchronize(self) -> None:
        self.check("finish its work", self._hip.hipDeviceSynchronize())

    def time(self, work: Callable[[], object], stream: int) -> float:
        hip = self._hip
        start, stop = (self.check("make an event", hip.hipEventCreate()) for _ in range(2))
        try:
            self.check("record an event", hip.hipEventRecord(start, stream))
            work()
            self.check("record an event", hip.hipEventRecord(stop, stream))
            self.check("finish its work", hip.hipEventSynchronize(stop))
            return float(self.check("read its events", hip.hipEventElapsedTime(start, stop))) / 1e3
        finally:
            hip.hipEventDestroy(start)
            hip.hipEventDestroy(stop)
