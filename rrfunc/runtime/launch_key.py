"""A look at a call on GPU arrays that takes a microsecond: enough to know whether one like it was checked before."""

import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from rrfunc.arrays.binding.arguments import NUMBERS
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import is_dispatching, is_torch, is_within_storage, view_of
from rrfunc.runtime.devices.arrays import DeviceArray

ALIGNMENT_SEEN = 16
_Look: TypeAlias = Callable[[Any, list[Any]], Hashable]
"""Appends an argument's addresses or value to the list, and returns all else that a launch depends on."""


class _NeedsFullCheckError(Exception):
    pass


def launch_key_of(arguments: tuple[Any, ...], out: Any) -> tuple[Hashable, list[Any]]:
    """A key that two calls share only if they differ in addresses and numbers alone, and those; or no key."""
    values: list[Any] = []
    try:
        key = [(_looks.get(type(each)) or _learn(each))(each, values) for each in arguments]
        return (*key, None if out is None else _look(out, values)), values
    except Exception:  # Whatever is amiss, the full check says it better.
        return None, values


def _look(value: Any, values: list[Any]) -> Hashable:
    return (_looks.get(type(value)) or _learn(value))(value, values)


def _tensor_look(torch: Any) -> _Look:
    forward_ad, is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled
    dispatch_modes = torch._C._len_torch_dispatch_stack

    def look(tensor: Any, values: list[Any]) -> Hashable:
        if forward_ad._current_level >= 0 or dispatch_modes():
            raise _NeedsFullCheckError
        address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
        if tensor.is_neg() or not is_within_storage(tensor, address, shape, strides):
            raise _NeedsFullCheckError
        values.append(address)
        is_recorded = tensor.requires_grad and is_grad_enabled()
        return shape, strides, tensor.dtype, tensor.device, is_recorded, address % ALIGNMENT_SEEN

    return look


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


def _never_repeated(*_: object) -> Hashable:
    raise _NeedsFullCheckError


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
        look = _never_repeated
    elif is_torch(value):
        look = _never_repeated if is_dispatching(type(value)) else _tensor_look(sys.modules["torch"])
    _looks[type(value)] = look
    return look
