"""A launch on a GPU, prepared once for given shapes and strides, and then repeated with other addresses."""

import struct
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from rrfunc.arrays.binding.allocation import torch_allocator
from rrfunc.arrays.binding.arguments import accept_python_number, accept_scalar
from rrfunc.arrays.binding.binder import Binder, Binding
from rrfunc.arrays.binding.derived import derive
from rrfunc.arrays.binding.overlap import is_same_array
from rrfunc.arrays.views import Geometry, is_torch
from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import ArgumentError
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.dtypes import u8
from rrfunc.runtime.argument_block import NATIVE_CODES, ArgumentBlock, LaunchIndices
from rrfunc.runtime.devices import streams
from rrfunc.runtime.devices.arrays import DeviceArray
from rrfunc.runtime.devices.driver import Driver, Functions
from rrfunc.runtime.scratch import Scratch


class GpuLaunch:
    """It keeps no array of the call that it was prepared from.

    Each run takes `values`: the address or number of each of `given`, which are the inputs in order and then `out`.
    The numbers that are derived from those follow.
    """

    def __init__(
        self,
        driver: Driver,
        functions: Functions,
        manifest: Manifest,
        binder: Binder,
        indices: LaunchIndices,
        call: Binding,
    ) -> None:
        self._driver = driver
        inputs = sorted((each for each in manifest.parameters if each.role == "input"), key=_place)
        self.given = inputs + [each for each in binder.outputs if each.name in call.views]
        missing = [each for each in binder.outputs if each.name not in call.views]
        scratch = [each for each in binder.pointers if each.role in ("scratch", "zeroed_scratch")]
        geometries = call.shapes.geometries

        self._uses_torch = any(is_torch(view.owner) for view in call.views.values())
        self._torch_stream = streams.torch_stream_getter() if self._uses_torch else None
        self._outputs = [(binder.outputs.index(each), self._allocator(geometries[each.name])) for each in missing]
        self._output_count = len(binder.outputs)
        sizes = [(each, geometries[each.name].span[1]) for each in scratch]
        self._scratch = Scratch(driver, sizes) if scratch else None
        self._allocate_scratch = None
        if self._scratch and self._scratch.dirty_bytes and self._uses_torch:
            self._allocate_scratch = self._allocator(Geometry(u8, 8, (self._scratch.dirty_bytes,), (1,)))
        self._derived = binder.derived
        self._on_host = [(slot, each) for slot, each in enumerate(inputs) if each.position in call.numbers]
        self._narrow = [
            (slot, each.dtype)
            for slot, each in enumerate(self.given + self._derived)
            if each.name in call.scalars and each.dtype not in NATIVE_CODES
        ]
        self._apart = _distances(self.given, call)

        order = [each.name for each in self.given + self._derived + missing + scratch]
        self._block = ArgumentBlock(manifest, indices.arguments(call.values), order)
        self._filling = threading.Lock()
        grids = [(launch, grid) for launch, grid in indices.grids(call.values) if 0 not in grid]
        is_idle = call.is_empty or not grids
        self._launch = None if is_idle else driver.launcher(functions, manifest, grids, self._block.pointers)

    def values_of(self, call: Binding) -> list[Any]:
        passed = {name: view.address for name, view in call.views.items()}
        passed |= {name: scalar.item() for name, scalar in call.scalars.items()}
        return [passed.get(each.name) for each in self.given + self._derived]

    def repeat(self, values: list[Any], out: Any, stream: int | None) -> Any:
        """Run an unchecked call with the same key, or return None if it needs the full check."""
        for output, other, low, high, may_coincide in self._apart:
            distance = values[other] - values[output]
            if low < distance < high and not (may_coincide and distance == 0):
                return None
        try:
            if self._derived:
                numbers = {each.position: accept_python_number(values[at], each.dtype) for at, each in self._on_host}
                values += [derive(each, numbers) for each in self._derived]
            return self.run(values, out, stream)
        except (struct.error, OverflowError, ArgumentError):  # A number is out of its type's range.
            return None

    def run(self, values: list[Any], out: Any, stream: int | None) -> Any:
        if self._torch_stream is None:
            return self._run(values, out, stream or 0, False)
        current = self._torch_stream(self._driver.index)
        if stream is None or stream == current:
            return self._run(values, out, current, True)
        if not self._outputs:
            return self._run(values, out, stream, False)
        with streams.on_torch_stream(stream, self._driver.index):
            return self._run(values, out, stream, False)

    def time(self, values: list[Any], out: Any, launches: int) -> float:
        stream = self._torch_stream(self._driver.index) if self._torch_stream else 0

        def work(count: int) -> None:
            for _ in range(count):
                self._run(values.copy(), out, stream, self._uses_torch)

        with self._driver.current():
            work(1)
            return self._driver.time(partial(work, launches), stream) / launches

    def _run(self, values: list[Any], out: Any, stream: int, is_torch_stream: bool) -> Any:
        for slot, dtype in self._narrow:
            values[slot] = accept_scalar(values[slot], dtype).tobytes()
        count = self._output_count
        results = [None] * count if out is None else list(out) if isinstance(out, tuple | list) else [out]
        for position, allocate in self._outputs:
            results[position] = array = allocate()
            values.append(array.data_ptr() if self._uses_torch else array.view.address)
        if self._launch:
            leave = self._driver.enter()
            try:
                if self._scratch is None:
                    self._fill_and_launch(values, stream)
                elif is_torch_stream and self._allocate_scratch:
                    # PyTorch lends this to later tensors of the stream, and shares it among the graphs of one pool.
                    tensor = self._allocate_scratch()
                    self._scratch.launch(self._fill_and_launch, values, stream, tensor.data_ptr())
                else:
                    self._scratch.launch(self._fill_and_launch, values, stream, 0)
            finally:
                if leave:
                    leave()
        return results[0] if count == 1 else tuple(results)

    def _fill_and_launch(self, values: list[Any], stream: int) -> None:
        assert self._launch
        with self._filling:  # The driver has copied the arguments when it returns.
            self._block.fill(values)
            self._launch(stream)

    def _allocator(self, geometry: Geometry) -> Callable[[], Any]:
        if self._uses_torch:
            return torch_allocator(geometry, self._driver.name)
        return partial(DeviceArray.empty, self._driver, geometry)


def _place(parameter: Parameter) -> tuple[int, bool]:
    return parameter.position, parameter.part == "scales"


def _distances(given: list[Parameter], call: Binding) -> list[tuple[int, int, int, int, bool]]:
    """For each output and each other array: the distances between which their spans meet, and whether 0 is safe."""
    views = [
        (slot, each, call.views[each.name]._replace(address=0)) for slot, each in enumerate(given) if not each.by_value
    ]
    return [
        (
            slot,
            other_slot,
            view.geometry.span[0] - other.geometry.span[1],
            view.geometry.span[1] - other.geometry.span[0],
            source.elementwise and is_same_array(view, other),
        )
        for slot, parameter, view in views
        for other_slot, source, other in views
        if parameter.role == "output" and other_slot < slot
    ]
