"""A look at a call on GPU arrays that takes a microsecond: enough to know whether one like it was checked before."""

import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from rrfunc.binding.arguments import NUMBERS
from rrfunc.numerics.block_scaled import BlockScaled
from rrfunc.numerics.stored import Stored
from rrfunc.numerics.views import view_of
from rrfunc.runtime.devices.arrays import DeviceArray

ALIGNMENT_SEEN = 16
_Look: TypeAlias = Callable[[Any, list[Any]], Hashable]
"""Appends an argument's addresses or value to the list, and returns all else that a launch depends on."""


class _NotOnGpuError(Exception):
    pass


def glance(arguments: tuple[Any, ...], out: Any) -> tuple[Hashable, list[Any]]:
    """A key that two calls share only if they differ in addresses and numbers alone, and those; or no key."""
    values: list[Any] = []
    try:
        key = [(_looks.get(type(each)) or _learn(each))(each, values) for each in arguments]
        return (*key, None if out is None else _look(out, values)), values
    except Exception:  # Whatever is amiss, the full check says it better.
        return None, values


def _look(value: Any, values: list[Any]) -> Hashable:
    return (_looks.get(type(value)) or _learn(value))(value, values)


def _tensor(tensor: Any, values: list[Any]) -> Hashable:
    values.append(address := tensor.data_ptr())
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_neg(), address % ALIGNMENT_SEEN


def _viewed(array: Any, values: list[Any]) -> Hashable:
    geometry, address, device, writable, _ = array.view if type(array) is DeviceArray else view_of(array)
    values.append(address)
    return geometry, device, writable, address % ALIGNMENT_SEEN


def _number(number: Any, values: list[Any]) -> Any:
    values.append(number)
    return type(number)


def _stored(stored: Stored, values: list[Any]) -> Hashable:
    return stored.dtype, stored.shape, stored.axis, stored.layout, _look(stored.storage, values)


def _block_scaled(scaled: BlockScaled, values: list[Any]) -> Hashable:
    return scaled.axis, scaled.block, _stored(scaled.stored_data, values), _stored(scaled.stored_scales, values)


def _several(items: Any, values: list[Any]) -> Hashable:
    return "several", *[_look(each, values) for each in items]


def _on_host(*_: object) -> Hashable:
    raise _NotOnGpuError


_looks: dict[type, _Look] = {
    BlockScaled: _block_scaled,
    Stored: _stored,
    tuple: _several,
    list: _several,
    type(None): lambda *_: None,
}


def _learn(value: object) -> _Look:
    look: _Look = _viewed
    if isinstance(value, NUMBERS):
        look = _number
    elif isinstance(value, np.ndarray):
        look = _on_host
    elif "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        look = _tensor
    _looks[type(value)] = look
    return look
