"""Launches that are to be judged or timed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rrfunc.arrays.binding.arguments import any_view
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import HOST, Array, view_of
from rrfunc.ir.expressions import ONE
from rrfunc.ir.signature import Parameter
from rrfunc.runtime.devices.arrays import DeviceArray, to_device
from rrfunc.runtime.devices.choice import Device
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.kernel import Kernel


def on_gpu(parameters: Sequence[Parameter], arguments: Sequence[Any], gpu: Driver) -> tuple[Any, ...]:
    """The arguments with each host array copied to the GPU, so that no launch has to do it."""
    moved = list(arguments)
    for parameter in parameters:
        if parameter.role != "input" or parameter.by_value or parameter.part == "scales":
            continue
        argument = arguments[parameter.position]
        view = any_view(argument.stored_data if isinstance(argument, BlockScaled) else argument)
        if view.geometry.bits > parameter.bits and ONE in parameter.strides:
            argument = Stored.of(argument, parameter.strides.index(ONE))
        if view.device == HOST:
            moved[parameter.position] = to_device(argument, gpu)
    return tuple(moved)


def launch_over(kernel: Kernel, arguments: Sequence[Any], outputs: Sequence[Array], device: Device) -> None:
    """Whatever the kernel fails to write keeps its value. Fresh memory might hold an earlier, right result."""
    if not isinstance(device, Driver):
        kernel(*arguments, out=tuple(outputs), device=device)
        return
    copies = tuple(DeviceArray.copy_of(device, view_of(output)) for output in outputs)
    kernel(*on_gpu(kernel.manifest.parameters, arguments, device), out=copies, device=device)
    for output, copy in zip(outputs, copies, strict=True):
        np.copyto(output, copy.numpy())
