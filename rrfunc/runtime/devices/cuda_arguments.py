"""A kernel's arguments, followed by the tensor maps that the driver makes from them."""

import ctypes
from collections.abc import Callable
from typing import Any

from rrfunc.codegen.manifest import Manifest
from rrfunc.ir.expressions import Expr
from rrfunc.ir.hopper_layouts import TensorMap

_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_MAPS_KEPT = 64


class CudaArguments:
    """`pointers` is the address of a table of the address of each, as is the one given, which lacks the maps."""

    def __init__(self, cu: Any, check: Callable[..., Any], manifest: Manifest, pointers: int, zeros: int) -> None:
        self._cu, self._check, self._zeros = cu, check, zeros
        places = list((ctypes.c_void_p * len(manifest.arguments)).from_address(pointers))
        self._places = {each.source: (at, each) for at, each in zip(places, manifest.arguments, strict=True)}
        self._buffer = ctypes.create_string_buffer(_MAP_BYTES * len(manifest.tensor_maps) + _MAP_ALIGNMENT)
        first = ctypes.addressof(self._buffer) + -ctypes.addressof(self._buffer) % _MAP_ALIGNMENT
        self._maps = [
            (tensor, ctypes.c_uint64.from_address(self._places[tensor.parameter][0]), first + _MAP_BYTES * number)
            for number, tensor in enumerate(manifest.tensor_maps)
        ]
        self._encoded: dict[tuple[int, int], bytes] = {}
        self._held: dict[int, int] = {}
        self._table = (ctypes.c_void_p * (len(places) + len(self._maps)))(*places, *(each[2] for each in self._maps))
        self.pointers = ctypes.addressof(self._table)

    def _value(self, source: Expr) -> int:
        place, argument = self._places[source]
        return int.from_bytes(ctypes.string_at(place, argument.dtype.bits // 8), "little")

    def refresh(self) -> None:
        """Make the maps those of the present addresses."""
        for tensor, pointer, place in self._maps:
            address = pointer.value
            if self._held.get(place) == address:
                continue
            if (place, address) not in self._encoded:
                made = self._check("describe a tensor to TMA", self._encode(tensor, address))
                if len(self._encoded) >= _MAPS_KEPT:
                    self._encoded.clear()
                self._encoded[place, address] = ctypes.string_at(made.getPtr(), _MAP_BYTES)
            ctypes.memmove(place, self._encoded[place, address], _MAP_BYTES)
            self._held[place] = address

    def _encode(self, tensor: TensorMap, address: int) -> Any:
        cu, rank = self._cu, len(tensor.sizes)
        sizes, strides = ([self._value(expr) for expr in each] for each in (tensor.sizes, tensor.strides))
        if 0 in sizes:  # The driver knows no empty tensor, and all that is read of one is zeros.
            address, sizes, strides = self._zeros, [1] * rank, [16] * (rank - 1)
        swizzle = f"{tensor.span}B" if tensor.span > 16 else "NONE"
        box = [tensor.span // tensor.element_bytes, tensor.lines, 1, 1, 1][:rank]
        return cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * tensor.element_bytes}"),
            rank,
            address,
            [cu.cuuint64_t(size) for size in sizes],
            [cu.cuuint64_t(stride) for stride in strides],
            [cu.cuuint32_t(size) for size in box],
            [cu.cuuint32_t(1)] * rank,
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
