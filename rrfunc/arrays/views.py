"""Where an array's elements lie in memory, whichever library made it."""

import sys
from abc import ABC, abstractmethod
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rrfunc.arrays import dlpack
from rrfunc.errors import ArgumentError
from rrfunc.numerics.dtypes import DataType, as_dtype, fp4, u8
from rrfunc.numerics.layouts import Layout

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]
HOST = "cpu"
TORCH_FP4_PAIRS = "torch.float4_e2m1fn_x2"


class Geometry(NamedTuple):
    """All of an array but its address. Strides count elements, each of which takes `bits`.

    With a `layout`, `shape` is the matrix's own, K is axis `k_axis`, and the strides end with (line, column).
    """

    dtype: DataType
    bits: int
    shape: Shape
    strides: Shape
    layout: Layout | None = None
    k_axis: int | None = None

    @property
    def stored_shape(self) -> Shape:
        """The sizes that go with `strides`."""
        if self.layout is None:
            return self.shape
        *batch, first, last = self.shape
        rows, k = (first, last) if self.k_axis == len(self.shape) - 1 else (last, first)
        return *batch, *self.layout.stored_shape(rows, k)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte and the one past the last, counted from the first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.stored_shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return low * self.bits // 8, -(-(high + 1) * self.bits // 8)

    def in_bytes(self) -> tuple[Shape, Shape, int]:
        """The shape, byte strides and item size of a NumPy array over the same memory."""
        if self.bits >= 8:
            return self.stored_shape, tuple(stride * self.bits // 8 for stride in self.strides), self.bits // 8
        axes = [
            (-(-size * self.bits // 8), 1) if stride == 1 else (size, stride * self.bits // 8)
            for size, stride in zip(self.stored_shape, self.strides, strict=True)
        ]
        return tuple(size for size, _ in axes), tuple(stride for _, stride in axes), 1

    def as_packed(self, dtype: DataType, axis: int, length: int) -> "Geometry":
        """These bytes read as `length` elements of `dtype` along `axis`."""
        if 0 not in self.shape:
            if self.shape[axis] > 1 and self.strides[axis] != 1:
                raise ArgumentError(f"packed {dtype} must be contiguous along axis {axis}, along which it is packed")
            others = (each for each, size in enumerate(self.shape) if each != axis and size > 1)
            if any(self.strides[each] * 8 % dtype.bits for each in others):
                raise ArgumentError(f"each row of packed {dtype} must start a multiple of 3 bytes after the last")
        strides = tuple(stride * 8 // dtype.bits for stride in self.strides)
        return Geometry(dtype, dtype.bits, replaced(self.shape, axis, length), replaced(strides, axis, 1))


class View(NamedTuple):
    """`device` is "cpu", or such as "cuda:0" or "hip:0". `owner` keeps the memory alive."""

    geometry: Geometry
    address: int
    device: str
    writable: bool
    owner: Any

    def raw(self) -> Array:
        """The same memory as NumPy's unsigned integers. Only on the host may they be read."""
        shape, strides, item = self.geometry.in_bytes()
        return self._numpy(self.address, shape, strides, item)

    def memory(self) -> tuple[Array, int]:
        """Every byte of the span, and the first element's offset among them."""
        low, high = self.geometry.span
        return self._numpy(self.address + low, (high - low,), (1,), 1), -low

    def _numpy(self, address: int, shape: Shape, strides: Shape, item: int) -> Array:
        if 0 in shape:
            return np.empty(shape, f"u{item}")
        interface = {"data": (address, not self.writable), "shape": shape, "strides": strides, "typestr": f"<u{item}"}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}, owner=self.owner))


class OwnArray(ABC):
    """An array that this package made, and which therefore has its view at hand."""

    view: View

    @abstractmethod
    def numpy(self) -> Array:
        """A copy on the host."""


def replaced(values: Shape, axis: int, value: int) -> Shape:
    return *values[:axis], value, *values[axis + 1 :]


def contiguous_strides(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def storage_bits(dtype: DataType) -> int:
    """What an element takes when it is not packed."""
    return max(dtype.bits, 8)


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def view_of(array: Any) -> View:
    """A view of a NumPy array, a PyTorch tensor or anything with DLPack. Nothing is copied."""
    if isinstance(array, np.ndarray):
        return _view_of_numpy(array)
    if is_torch(array):
        return _view_of_torch(array)
    if isinstance(array, OwnArray):
        return array.view
    if hasattr(array, "__dlpack__"):
        return view_of_dlpack(array)
    raise ArgumentError(f"a {type(array).__name__} is not an array; pass one of NumPy or PyTorch, or with DLPack")


def to_numpy(array: Any) -> Array:
    """The elements of any array as NumPy's, or its bytes if they are packed. An array on a GPU is copied."""
    view = view_of(array.numpy() if isinstance(array, OwnArray) else array)
    if view.device != HOST:
        view = view_of(array.cpu()) if is_torch(array) else view_of_dlpack(array, dl_device=(dlpack.CPU, 0), copy=True)
    return view.raw() if view.geometry.bits < 8 else view.raw().view(view.geometry.dtype.numpy)


_known_dtype = cache(as_dtype)


def _view_of_numpy(array: Array) -> View:
    if hasattr(array, "mask"):
        raise ArgumentError("a kernel would ignore the mask of a masked array; pass its .filled()")
    dtype, item = _known_dtype(array.dtype), array.itemsize
    if any(stride % item for size, stride in zip(array.shape, array.strides, strict=True) if size > 1):
        raise ArgumentError(f"its strides of {array.strides} bytes are no whole elements; pass a copy")
    geometry = Geometry(dtype, item * 8, array.shape, tuple([stride // item for stride in array.strides]))
    return View(geometry, array.ctypes.data, HOST, array.flags.writeable, array)


def _view_of_torch(tensor: Any) -> View:
    torch = sys.modules["torch"]
    _check_memory(torch, tensor)
    device = f"{'hip' if torch.version.hip else 'cuda'}:{tensor.get_device()}" if tensor.is_cuda else HOST
    is_pairs = str(tensor.dtype) == TORCH_FP4_PAIRS
    dtype = u8 if is_pairs else _known_dtype(tensor.dtype)
    geometry = Geometry(dtype, storage_bits(dtype), tuple(tensor.shape), tensor.stride())
    return View(_as_pairs(geometry) if is_pairs else geometry, tensor.data_ptr(), device, True, tensor)


def _check_memory(torch: Any, tensor: Any) -> None:
    """Many kinds of tensor have a shape, strides and an address that lead to no elements, or to other values."""
    if is_dispatching(type(tensor)) or torch.nn.parameter.is_lazy(tensor):
        raise ArgumentError(
            f"a tensor must be a plain one, and the values of a {type(tensor).__name__} are not in memory of its own; "
            "pass the plain tensors that it holds or stands for"
        )
    is_strided = tensor.layout is torch.strided and not tensor.is_nested
    if tensor.device.type not in ("cpu", "cuda") or not is_strided or tensor.is_neg():
        raise ArgumentError("a tensor must be a plain strided one, on the CPU or on an AMD or NVIDIA GPU")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise ArgumentError("a kernel cannot run under torch.func's transforms, such as vmap and grad; call it outside")
    refuse_tangent(tensor)
    if not is_within_storage(tensor, tensor.data_ptr(), tensor.shape, tensor.stride()):
        raise ArgumentError(
            f"its storage does not hold its {tensor.numel()} elements; it may have been freed or shrunk, "
            "as that of a sharded parameter is between uses"
        )


def is_dispatching(kind: Any) -> bool:
    """Whether a class of tensors has its own idea of what each operation on one means."""
    return kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def refuse_tangent(tensor: Any) -> None:
    """A tensor that `torch.func` has wrapped may have one at any level of its transforms."""
    torch = sys.modules["torch"]
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0 and (
        torch._C._functorch.is_functorch_wrapped_tensor(tensor) or forward_ad.unpack_dual(tensor).tangent is not None
    ):
        raise ArgumentError("a kernel has no derivative, so a tensor's forward-mode tangent would be lost; detach it")


def is_within_storage(tensor: Any, address: int, shape: Shape, strides: Shape) -> bool:
    """The caller has the tensor's address, shape and strides at hand, and reading them again would cost as much."""
    item = tensor.element_size()
    before, reach = tensor.storage_offset() * item, _elements_spanned(shape, strides) * item
    return not reach or (address != before and before + reach <= tensor.untyped_storage().nbytes())


@lru_cache(4096)
def _elements_spanned(shape: Shape, strides: Shape) -> int:
    return Geometry(u8, 8, shape, strides).span[1]


def view_of_dlpack(array: Any, **options: Any) -> View:
    """`options` go to `__dlpack__`."""
    capsule, tensor, writable = dlpack.borrow(array, **options)
    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else contiguous_strides(shape)
    is_pairs = (tensor.code, tensor.bits, tensor.lanes) == dlpack.FP4_PAIRS
    dtype = u8 if is_pairs else dlpack.dtype_of(tensor)
    geometry = Geometry(dtype, storage_bits(dtype), shape, strides)
    if not tensor.data and 0 not in shape:
        raise ArgumentError(f"this {type(array).__name__} has a shape of {shape}, and no memory")
    address = (tensor.data or 0) + tensor.byte_offset
    return View(_as_pairs(geometry) if is_pairs else geometry, address, dlpack.device_of(tensor), writable, capsule)


def paired_axis(shape: Shape, strides: Shape) -> int:
    """Pairs of fp4 lie along the axis that is contiguous."""
    axes = [axis for axis, stride in enumerate(strides) if stride == 1]
    if not axes:
        raise ArgumentError("packed fp4 must have a contiguous axis; pass a contiguous copy")
    return ([axis for axis in axes if shape[axis] > 1] or axes)[-1]


def _as_pairs(stored: Geometry) -> Geometry:
    axis = paired_axis(stored.shape, stored.strides)
    return stored.as_packed(fp4, axis, 2 * stored.shape[axis])
