"""Which device a call runs on."""

import logging
import re
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

from rrfunc.arrays.views import HOST
from rrfunc.errors import ArgumentError, DeviceError
from rrfunc.runtime.devices.cuda import Cuda
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.devices.emulator import DEFAULT_TARGET, Emulator
from rrfunc.runtime.devices.hip import Hip
from rrfunc.targets import TARGETS

Device: TypeAlias = Emulator | Driver
DeviceName: TypeAlias = str | Emulator | Driver | None

_DRIVERS: dict[str, type[Driver]] = {"hip": Hip, "cuda": Cuda}


def choose_device(device: DeviceName, place: str = HOST, target: str | None = None) -> Device:
    """The device for arrays that live at `place`, and for a kernel of `target` if one is compiled already."""
    if device is None:
        chosen = _default(target) if place == HOST else open_gpu(place)
    else:
        chosen = _named(place if isinstance(device, str) and place.startswith(f"{device}:") else device)
    if place not in (HOST, chosen.name):
        raise ArgumentError(f"the arrays are on {place}, and device is {chosen.name}; move them, or leave device out")
    if isinstance(chosen, Emulator) and chosen.target is None:
        return chosen.of(target or DEFAULT_TARGET)
    if target not in (None, chosen.target):
        raise DeviceError(f"the kernel is for {target}, and {chosen.name} runs {chosen.target}; compile it for that")
    if chosen.target not in TARGETS:
        raise DeviceError(f"{chosen.name} is a {chosen.target}, and the targets are {', '.join(TARGETS)}")
    return chosen


def _named(device: Any) -> Device:
    if isinstance(device, Emulator | Driver):
        return device
    if isinstance(device, str):
        kind, _, detail = device.partition(":")
        if kind == "emulator":
            return Emulator(detail or None)
        if re.fullmatch(r"(hip|cuda)(:[0-9]{1,4})?", device):
            return open_gpu(f"{kind}:{int(detail or 0)}")
    raise DeviceError(
        f"device must be 'hip', 'cuda', one of those with ':<number>', or 'emulator:<target>', not {device!r}"
    )


@cache
def open_gpu(name: str) -> Driver:
    kind, _, index = name.partition(":")
    return _DRIVERS[kind](int(index))


@cache
def _default(target: str | None) -> Device:
    for kind in _DRIVERS:
        with suppress(DeviceError):
            gpu = open_gpu(f"{kind}:0")
            if gpu.target in ([target] if target else TARGETS):
                return gpu
    emulator = Emulator(target or DEFAULT_TARGET)
    _say_once()
    return emulator


@cache
def _say_once() -> None:
    logging.getLogger("rrfunc").warning("no GPU can run this, so the emulator does; device='emulator' asks for that")
