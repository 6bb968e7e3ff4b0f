"""Calling a kernel: check the arguments, choose the device, launch."""

from collections.abc import Callable, Hashable
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from rrfunc.arrays.binding.allocation import torch_allocator
from rrfunc.arrays.binding.arguments import NUMBERS
from rrfunc.arrays.binding.binder import Binder, Binding
from rrfunc.arrays.dlpack import consumer_stream
from rrfunc.arrays.pytorch import (
    Bookkeeping,
    bookkeeping_for,
    is_under_torch_compile,
    outside_the_graph,
    with_bookkeeping,
)
from rrfunc.arrays.views import HOST, Shape, is_torch, view_of
from rrfunc.errors import ArgumentError, DeviceError
from rrfunc.runtime.argument_block import LaunchIndices
from rrfunc.runtime.devices import streams
from rrfunc.runtime.devices.arrays import DeviceArray
from rrfunc.runtime.devices.choice import DeviceName, choose_device
from rrfunc.runtime.devices.driver import Driver, Functions
from rrfunc.runtime.devices.emulator import Emulator
from rrfunc.runtime.emulating import EmulatedCall
from rrfunc.runtime.example_call import example_call
from rrfunc.runtime.gpu_launch import GpuLaunch
from rrfunc.runtime.launch_key import ALIGNMENT_SEEN, launch_key_of

if TYPE_CHECKING:
    from rrfunc.emulator import Profile
    from rrfunc.runtime.kernel import Kernel

LAUNCHES_KEPT = 4096

Repeat = Callable[[list[Any], Any, int | None], Any]
"""As `GpuLaunch.repeat`."""
FullCall = Callable[[tuple[Any, ...], Any, DeviceName, int | None], tuple[Any, Repeat | None]]
"""Checks and runs a call. It returns the result, and a way to repeat it if there is one."""

_loaded: "WeakKeyDictionary[Driver, dict[Hashable, Functions]]" = WeakKeyDictionary()
"""Nothing is unloaded, since a captured graph may use it. So equal code is loaded only once."""


class Repeater:
    """Sends a call on GPU arrays straight to the driver if one like it has been through the full check."""

    def __init__(self) -> None:
        self._launches: dict[Hashable, tuple[Repeat, Bookkeeping | None]] = {}

    def call(self, full_call: FullCall, arguments: tuple[Any, ...], out: Any, device: DeviceName, stream: Any) -> Any:
        if stream is None:
            return self._call(full_call, arguments, out, device, None)
        token = consumer_stream.set(handle := streams.stream_handle(stream))
        try:
            return self._call(full_call, arguments, out, device, handle)
        finally:
            consumer_stream.reset(token)

    def _call(
        self, full_call: FullCall, arguments: tuple[Any, ...], out: Any, device: DeviceName, stream: int | None
    ) -> Any:
        key, values = launch_key_of(arguments, out)
        key = key and (key, device if type(device) is str else None if device is None else repr(device))
        if (known := self._launches.get(key)) is not None:
            repeat, bookkeeping = known
            if bookkeeping is None:
                result = repeat(values, out, stream)
            else:
                result = bookkeeping(partial(repeat, values, out, stream), arguments, out)
            if result is not None:
                return result
        return self._call_in_full(partial(full_call, arguments, out, device, stream), key, arguments, out)

    def _call_in_full(
        self, full_call: Callable[[], tuple[Any, Repeat | None]], key: Hashable, arguments: tuple[Any, ...], out: Any
    ) -> Any:
        bookkeeping = bookkeeping_for(arguments, out)

        def launch() -> Any:
            result, repeat = full_call()
            if key is not None and repeat is not None:
                if len(self._launches) >= LAUNCHES_KEPT:
                    self._launches.clear()
                self._launches[key] = repeat, bookkeeping
            return result

        return launch() if bookkeeping is None else bookkeeping(launch, arguments, out)


class Caller:
    """What the calls of one kernel share."""

    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._manifest = kernel, kernel.manifest
        self._binder = Binder(kernel.manifest.parameters, kernel.manifest.assumptions)
        self._indices = LaunchIndices(kernel.manifest)
        self._functions: dict[Driver, Functions] = {}
        self._repeater = Repeater()

    def call(self, arguments: tuple[Any, ...], out: Any, device: DeviceName, stream: Any) -> Any:
        if is_under_torch_compile():
            return outside_the_graph(self.call)(arguments, out, device, stream)
        return self._repeater.call(self.full_call, arguments, out, device, stream)

    def full_call(
        self, arguments: tuple[Any, ...], out: Any, device: DeviceName, stream: int | None
    ) -> tuple[Any, Repeat | None]:
        call = self._binder.check(arguments, out)
        if not call.views and any(map(is_torch, arguments)):  # Tensors of rank 0 go as numbers, and give tensors.
            made = [torch_allocator(call.shapes.geometries[each.name], HOST)() for each in self._binder.outputs]
            call = self._binder.check(arguments, made)
        chosen = choose_device(device, call.device, self._manifest.target)
        if call.device == HOST and stream is not None:
            raise ArgumentError("stream is for arrays on a GPU, and these are on the host; leave it out")
        if isinstance(chosen, Emulator):
            return self._emulate(self._binder.complete(call), chosen), None
        if call.device == HOST:
            return self._copy_and_launch(self._binder.complete(call), chosen), None
        if stream is None and len({is_torch(view.owner) for view in call.views.values()}) > 1:
            # The other library must be told that the launch is on PyTorch's stream.
            return self.call(arguments, out, chosen, streams.torch_stream_getter()(chosen.index)), None
        launch = self._prepare(call, chosen)
        takes_numbers = all(isinstance(arguments[each.position], NUMBERS) for each in launch.given if each.by_value)
        is_repeatable = takes_numbers and all(each.align <= ALIGNMENT_SEEN for each in launch.given)
        return launch.run(launch.values_of(call), out, stream), launch.repeat if is_repeatable else None

    def to_model(self, arguments: tuple[Any, ...], out: Any) -> EmulatedCall:
        """For a profile or an estimate."""
        call = self._binder.check(arguments, out)
        choose_device("emulator", call.device, self._manifest.target)
        return EmulatedCall(self._kernel, self._indices, self._binder.complete(call))

    def example_profile(self) -> "tuple[Shape, Profile]":
        """The shape of the result of a typical call, and that call's profile."""
        call = example_call(self._manifest, self._binder)
        shape = next((call.views[each.name].geometry.shape for each in self._binder.outputs), ())
        return shape, EmulatedCall(self._kernel, self._indices, call).profile()

    def time(self, arguments: tuple[Any, ...], out: Any, device: DeviceName, launches: int) -> float:
        if not isinstance(launches, int) or launches < 1:
            raise ArgumentError(f"launches must be a positive integer, not {launches!r}")
        call = self._binder.check(arguments, out)
        driver = choose_device(device, call.device, self._manifest.target)
        if not isinstance(driver, Driver):
            raise DeviceError("only a GPU can time a kernel; kernel.profile(...) gives modelled cycles")
        is_on_host, call = call.device == HOST, self._on_gpu(call, driver)
        launch = self._prepare(call, driver)
        seconds = []

        def timed() -> Any:
            seconds.append(launch.time(launch.values_of(call), call.outputs, launches))
            return out

        if is_on_host:  # Only copies are written.
            timed()
        else:
            with_bookkeeping(timed, arguments, out)
        return seconds[0]

    def _emulate(self, call: Binding, device: Emulator) -> Any:
        if not call.is_empty:
            EmulatedCall(self._kernel, self._indices, call).run(device)
        return call.result

    def _copy_and_launch(self, call: Binding, driver: Driver) -> Any:
        staged = self._on_gpu(call, driver)
        launch = self._prepare(staged, driver)
        launch.run(launch.values_of(staged), staged.outputs, None)
        for parameter, array in zip(self._binder.outputs, staged.outputs, strict=True):
            # Element by element, since the gaps of a strided output are not ours to write.
            call.views[parameter.name].raw()[...] = view_of(array.numpy()).raw()
        return call.result

    def _on_gpu(self, call: Binding, driver: Driver) -> Binding:
        """The call with its inputs and all its outputs on the GPU."""
        inputs = [each.name for each in self._binder.pointers if each.role == "input"]
        views = {name: call.views[name] for name in inputs}
        if call.device == HOST:
            views = {name: DeviceArray.copy_of(driver, view).view for name, view in views.items()}
        geometries = call.shapes.geometries
        outputs = [
            given if given is not None and call.device != HOST else DeviceArray.empty(driver, geometries[each.name])
            for each, given in zip(self._binder.outputs, call.outputs, strict=True)
        ]
        views |= {each.name: view_of(array) for each, array in zip(self._binder.outputs, outputs, strict=True)}
        return call._replace(views=views, outputs=tuple(outputs))

    def _prepare(self, call: Binding, driver: Driver) -> GpuLaunch:
        if driver not in self._functions:
            loaded, code_object = _loaded.setdefault(driver, {}), self._kernel.code_object
            entries = tuple((each.symbol, each.lds_bytes) for each in self._manifest.launches)
            if (key := (entries, sha256(code_object).digest())) not in loaded:
                with driver.current():
                    loaded[key] = driver.load(self._manifest, code_object)
            self._functions[driver] = loaded[key]
        return GpuLaunch(driver, self._functions[driver], self._manifest, self._binder, self._indices, call)
