"""Arrays in a GPU's memory, for callers who have no library of their own for that."""

import weakref
from typing import Any

import numpy as np

from rrfunc.arrays import dlpack
from rrfunc.arrays.binding.allocation import ALIGNMENT, aligned_bytes
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import HOST, Array, Geometry, OwnArray, Shape, View, view_of
from rrfunc.errors import DeviceError
from rrfunc.runtime.devices.choice import DeviceName, choose_device
from rrfunc.runtime.devices.driver import Driver


class _Memory:
    """An allocation, which is freed with the last reference to it."""

    def __init__(self, driver: Driver, size: int) -> None:
        with driver.current():
            self.address = driver.allocate(max(size, 1))
        weakref.finalize(self, _free, driver, self.address).atexit = False


def _free(driver: Driver, address: int) -> None:
    with driver.current():
        driver.free(address)


class DeviceArray(OwnArray):
    """Other libraries take it through DLPack, without a copy."""

    def __init__(self, driver: Driver, view: View) -> None:
        self.driver, self.view = driver, view

    @staticmethod
    def empty(driver: Driver, geometry: Geometry, misalignment: int = 0) -> "DeviceArray":
        low, high = geometry.span
        first = -low + (misalignment + low) % ALIGNMENT
        memory = _Memory(driver, first + high)
        return DeviceArray(driver, View(geometry, memory.address + first, driver.name, True, memory))

    @staticmethod
    def copy_of(driver: Driver, view: View) -> "DeviceArray":
        """With the same strides and alignment, so that it suits the same kernels."""
        array, (low, high) = DeviceArray.empty(driver, view.geometry, view.address), view.geometry.span
        if high > low:
            with driver.current():
                driver.upload(array.view.address + low, view.address + low, high - low)
                driver.synchronize()
        return array

    @property
    def shape(self) -> Shape:
        return self.view.geometry.shape

    @property
    def dtype(self) -> "np.dtype[Any]":
        return self.view.geometry.dtype.numpy

    @property
    def mT(self) -> "DeviceArray":
        """The last two axes exchanged, without a copy."""
        geometry = self.view.geometry
        shape, strides = ((*each[:-2], *each[:-3:-1]) for each in (geometry.shape, geometry.strides))
        return DeviceArray(self.driver, self.view._replace(geometry=geometry._replace(shape=shape, strides=strides)))

    def numpy(self) -> Array:
        """A copy on the host, once all work on the GPU is done."""
        geometry = self.view.geometry
        low, high = geometry.span
        memory = aligned_bytes(high - low, zeroed=False)
        if high > low:
            with self.driver.current():
                self.driver.synchronize()
                self.driver.download(memory.ctypes.data, self.view.address + low, high - low)
        raw = View(geometry, memory.ctypes.data - low, HOST, True, memory).raw()
        return raw if geometry.bits < 8 else raw.view(self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"an array on {self.driver.name} must be copied to the host")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.DEVICE_TYPES[self.driver.kind], self.driver.index

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """NumPy makes the capsule and sees to its lifetime. Only the device and the type need to be put right."""
        dtype = self.view.geometry.dtype
        if copy or dl_device not in (None, self.__dlpack_device__()) or dtype not in dlpack.TYPE_CODES:
            raise BufferError("it is shared only where it is, in a type of 8 bits or more; copy it with .numpy()")
        if stream != -1:
            with self.driver.current():
                self.driver.synchronize()
        # NumPy 2.0 makes only unversioned capsules, which the protocol allows whatever the consumer asks for.
        options = {"max_version": max_version} if np.lib.NumpyVersion(np.__version__) >= "2.1.0" else {}
        capsule = self.view.raw().__dlpack__(**options)
        tensor, _ = dlpack.contents(capsule)
        tensor.data, tensor.code = self.view.address, dlpack.TYPE_CODES[dtype]
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule

    def __repr__(self) -> str:
        return f"DeviceArray({self.view.geometry.dtype}, shape={self.shape}, device={self.driver.name!r})"


def to_device(array: Any, device: DeviceName = None) -> Any:
    """A copy on a GPU of a host array, or of the arrays in a `BlockScaled` or a `Stored`."""
    driver = choose_device(device)
    if not isinstance(driver, Driver):
        raise DeviceError("to_device needs a GPU; the emulator works on host arrays as they are")
    if isinstance(array, BlockScaled | Stored):
        return array.map(lambda part: to_device(part, driver))
    view = view_of(array)
    if view.device != HOST:
        raise DeviceError(f"to_device copies from the host, and this array is on {view.device}")
    if view.geometry.bits > view.geometry.dtype.bits:
        return to_device(Stored.of(array, axis=-1), driver)
    return DeviceArray.copy_of(driver, view)
