"""AMD GPUs, through hip-python."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import DeviceError
from rrfunc.runtime.devices.driver import Driver


class Hip(Driver):
    kind = "hip"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        try:
            from hip import hip

            self._hip: Any = hip
            count = self.check("find an AMD GPU", self._hip.hipGetDeviceCount())
        except ImportError:
            raise DeviceError("device 'hip' needs hip-python: pip install 'rrfunc[hip]'") from None
        except RuntimeError as error:
            raise DeviceError(f"device 'hip' needs ROCm's driver, which did not load: {error}") from None
        if index >= count:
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

    def enter(self) -> Callable[[], object] | None:
        previous = self.check("name the current GPU", self._hip.hipGetDevice())
        if previous == self.index:
            return None
        self.check(f"select {self.name}", self._hip.hipSetDevice(self.index))
        return partial(self._hip.hipSetDevice, previous)

    def load(self, manifest: Manifest, code_object: bytes) -> Any:
        module = self.check(f"load {manifest.name}", self._hip.hipModuleLoadData(code_object))
        return self.check(f"find {manifest.symbol}", self._hip.hipModuleGetFunction(module, manifest.symbol.encode()))

    def launcher(self, function: Any, manifest: Manifest, grid: list[int], pointers: int) -> Callable[[int], None]:
        if max(grid[0] * manifest.workgroup_size, *grid) >> 32:
            raise DeviceError(
                f"HIP launches under 2**32 threads along an axis, and this grid is {grid}; split the call"
            )
        # The code object declares the kernel's LDS, so none is added at launch.
        call = partial(self._hip.hipModuleLaunchKernel, function, *grid, manifest.workgroup_size, 1, 1, 0)

        def launch(stream: int) -> None:
            self.check("launch the kernel", call(stream, pointers, None))

        return launch

    def allocate(self, size: int, stream: int | None = None) -> int:
        returned = self._hip.hipMalloc(size) if stream is None else self._hip.hipMallocAsync(size, stream)
        return int(self.check(f"allocate {size} bytes", returned))

    def free(self, address: int, stream: int | None = None) -> None:
        self.check(
            "free memory", self._hip.hipFree(address) if stream is None else self._hip.hipFreeAsync(address, stream)
        )

    def zero(self, address: int, size: int, stream: int) -> None:
        self.check("clear memory", self._hip.hipMemsetAsync(address, 0, size, stream))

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
