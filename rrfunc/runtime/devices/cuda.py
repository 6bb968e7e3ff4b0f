"""NVIDIA GPUs, through cuda-bindings, in the primary context that PyTorch and other libraries share."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from rrfunc.codegen.manifest import Launch, Manifest
from rrfunc.errors import DeviceError
from rrfunc.runtime.devices.cuda_arguments import CudaArguments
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

_ADVICE = "update NVIDIA's driver, or install the release of cuda-bindings that matches it, such as 'cuda-bindings<13'"


class Cuda(Driver):
    kind = "cuda"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        try:
            from cuda.bindings import driver

            self.check("find an NVIDIA GPU", driver.cuInit(0))
        except ImportError:
            raise DeviceError("device 'cuda' needs cuda-bindings: pip install 'rrfunc[cuda]'") from None
        except RuntimeError as error:
            raise DeviceError(f"device 'cuda' needs NVIDIA's driver, which did not load: {error}") from None
        self._cu = cu = Bindings(driver, _ADVICE)
        if index >= (count := self.check("count the GPUs", cu.cuDeviceGetCount())):
            raise DeviceError(f"there is no {self.name}: CUDA has {count} GPUs, numbered from 0")
        self._zeros = 0
        """The address of what stands in for an empty tensor."""
        device = self.check(f"open {self.name}", cu.cuDeviceGet(index))
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (
            self.check("describe the GPU", cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, name), device))
            for name in names
        )
        self.target = f"sm_{major}{minor}{'a' if major >= 9 else ''}"
        self._context = self.check(f"open {self.name}", cu.cuDevicePrimaryCtxRetain(device))
        self._context_address = int(self._context)

    def enter(self) -> Callable[[], object] | None:
        if int(self.check("name the current context", self._cu.cuCtxGetCurrent())) == self._context_address:
            return None
        self.check(f"select {self.name}", self._cu.cuCtxPushCurrent(self._context))
        return partial(self._cu.cuCtxPopCurrent)

    def load(self, manifest: Manifest, code_object: bytes) -> Functions:
        """The code object is PTX, and its shared memory is dynamic."""
        cu = self._cu
        module = self.check(f"load {manifest.name}", cu.cuModuleLoadData(code_object + b"\0"))
        functions, shared = {}, cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for each in manifest.launches:
            function = self.check(f"find {each.symbol}", cu.cuModuleGetFunction(module, each.symbol.encode()))
            self.check("reserve shared memory", cu.cuFuncSetAttribute(function, shared, each.lds_bytes))
            functions[each.symbol] = function
        if manifest.tensor_maps and not self._zeros:
            with self.outside_capture():
                self.clear(zeros := self.allocate(16), 16)
            self._zeros = zeros
        return functions

    def launcher(self, functions: Functions, manifest: Manifest, grids: Grids, pointers: int) -> Callable[[int], None]:
        for _, grid in grids:
            if grid[0] >> 31 or max(grid[1:]) >> 16:
                raise DeviceError(f"CUDA's grid is under (2**31, 2**16, 2**16), and this one is {grid}; split the call")
        cu, arguments = self._cu, CudaArguments(self._cu, self.check, manifest, pointers, self._zeros)
        launches = [
            (self._configuration(each, grid, follows=place > 0), functions[each.symbol])
            for place, (each, grid) in enumerate(grids)
        ]
        last_stream = 0

        def launch(stream: int) -> None:
            nonlocal last_stream
            if stream != last_stream:
                for configuration, _ in launches:
                    configuration.hStream = stream
                last_stream = stream
            arguments.refresh()
            for configuration, entry in launches:
                self.check("launch the kernel", cu.cuLaunchKernelEx(configuration, entry, arguments.pointers, 0))

        return launch

    def _configuration(self, launch: Launch, grid: list[int], follows: bool) -> Any:
        """A launch that `follows` another of its kernel starts early, and waits for that one itself."""
        made = self._cu.CUlaunchConfig()
        made.gridDimX, made.gridDimY, made.gridDimZ = grid
        made.blockDimX, made.blockDimY, made.blockDimZ = launch.workgroup_size, 1, 1
        made.sharedMemBytes = launch.lds_bytes
        if follows:
            early = self._cu.CUlaunchAttribute()
            early.id = self._cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            made.attrs, made.numAttrs = [early], 1
        return made

    def stream_identity(self, stream: int) -> Hashable:
        """A destroyed stream may still be at work when its handle is used again, but its number never is."""
        return int(self.check("identify the stream", self._cu.cuStreamGetId(stream)))

    def capture_of(self, stream: int) -> Capture | None:
        if self.check("examine the stream", self._cu.cuStreamIsCapturing(stream)) != CAPTURE_ACTIVE:
            return None
        status, _, number, graph, *_ = self._cu.cuStreamGetCaptureInfo(stream)
        self.check("examine the capture", (status,))
        return Capture(int(number), int(graph))

    def call_when_destroyed(self, graph: int, function: int, argument: int) -> None:
        cu = self._cu
        made = self.check("watch the graph", cu.cuUserObjectCreate(argument, function, 1, NO_DESTRUCTOR_SYNC))
        self.check("watch the graph", cu.cuGraphRetainUserObject(graph, made, 1, MOVE_REFERENCE))

    def exchange_capture_mode(self, mode: int) -> int:
        returned = self._cu.cuThreadExchangeStreamCaptureMode(self._cu.CUstreamCaptureMode(mode))
        return int(self.check("set the capture mode", returned))

    def allocate(self, size: int) -> int:
        return int(self.check(f"allocate {size} bytes", self._cu.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        self.check("free memory", self._cu.cuMemFree(address))

    def clear(self, address: int, size: int) -> None:
        stream = self.check("make a stream", self._cu.cuStreamCreate(NON_BLOCKING))
        try:
            self.check("clear memory", self._cu.cuMemsetD8Async(address, 0, size, stream))
            self.check("clear memory", self._cu.cuStreamSynchronize(stream))
        finally:
            self._cu.cuStreamDestroy(stream)

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        self.check("copy on the GPU", self._cu.cuMemcpyDtoDAsync(address, source, size, stream))

    def upload(self, address: int, host_address: int, size: int) -> None:
        self.check("copy to the GPU", self._cu.cuMemcpyHtoD(address, host_address, size))

    def download(self, host_address: int, address: int, size: int) -> None:
        self.check("copy from the GPU", self._cu.cuMemcpyDtoH(host_address, address, size))

    def synchronize(self) -> None:
        self.check("finish its work", self._cu.cuCtxSynchronize())

    def time(self, work: Callable[[], object], stream: int) -> float:
        cu = self._cu
        start, stop = (self.check("make an event", cu.cuEventCreate(0)) for _ in range(2))
        try:
            self.check("record an event", cu.cuEventRecord(start, stream))
            work()
            self.check("record an event", cu.cuEventRecord(stop, stream))
            self.check("finish its work", cu.cuEventSynchronize(stop))
            return float(self.check("read its events", cu.cuEventElapsedTime(start, stop))) / 1e3
        finally:
            cu.cuEventDestroy(start)
            cu.cuEventDestroy(stop)
