"""Streams, as the integers that drivers take."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from rrfunc.errors import ArgumentError


def stream_handle(stream: Any) -> int:
    """Of a stream of PyTorch, CuPy, hip-python or cuda-bindings, or of the handle itself."""
    try:
        if hasattr(stream, "cuda_stream"):
            handle = stream.cuda_stream
        else:
            handle = (
                stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else getattr(stream, "ptr", stream)
            )
        if not isinstance(handle, float | bool) and hasattr(handle, "__int__") and 0 <= int(handle) < 1 << 64:
            return int(handle)
    except (TypeError, ValueError, LookupError):
        pass
    raise ArgumentError(f"stream must be a stream of PyTorch or of the driver, or its handle, not {stream!r}")


def torch_stream_getter() -> Callable[[int], int]:
    """From a GPU's number to PyTorch's current stream on it. The public way makes an object, at ten times the cost."""
    getter: Callable[[int], int] = sys.modules["torch"]._C._cuda_getCurrentRawStream
    return getter


def on_torch_stream(stream: int, index: int) -> AbstractContextManager[Any]:
    """PyTorch reuses freed memory in the order of the stream that was current when it was allocated."""
    cuda = sys.modules["torch"].cuda
    context: AbstractContextManager[Any] = cuda.stream(
        cuda.ExternalStream(stream, index) if stream else cuda.default_stream(index)
    )
    return context
