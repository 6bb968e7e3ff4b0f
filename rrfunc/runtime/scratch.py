"""Where a launch's scratch parameters lie."""

from collections.abc import Callable, Iterable
from typing import Any

from rrfunc.ir.signature import Parameter
from rrfunc.runtime.devices.driver import Driver

_ALIGNMENT = 256


class Scratch:
    """Those that the kernel leaves zeroed lie in a workspace's `zeros`, and the rest in `dirty_bytes` of any memory."""

    def __init__(self, driver: Driver, sizes: Iterable[tuple[Parameter, int]]) -> None:
        self._driver, self._zero_bytes, self.dirty_bytes = driver, 0, 0
        self._places: list[tuple[bool, int]] = []
        self._cleared: list[tuple[int, int]] = []
        for parameter, size in sizes:
            size = max(size + -size % _ALIGNMENT, _ALIGNMENT)
            if parameter.role == "zeroed_scratch" and parameter.left_zeroed:
                self._places.append((True, self._zero_bytes))
                self._zero_bytes += size
                continue
            self._places.append((False, self.dirty_bytes))
            if parameter.role == "zeroed_scratch":
                self._cleared.append((self.dirty_bytes, size))
            self.dirty_bytes += size
        self._zero_bytes = max([self._zero_bytes, *(size for _, size in self._cleared)])

    def launch(self, launch: Callable[[list[Any], int], None], values: list[Any], stream: int, dirty: int) -> None:
        """Calls `launch` with the addresses after `values`. If `dirty` is 0, that memory is the workspace's too."""
        if dirty and not self._zero_bytes:
            return launch(values + [dirty + offset for _, offset in self._places], stream)
        workspaces = self._driver.workspaces
        workspace = workspaces.of(stream)
        with workspace.lock:
            workspaces.reserve(workspace, self._zero_bytes, 0 if dirty else self.dirty_bytes)
            zeros, dirty = workspace.zeros.address, dirty or workspace.dirty.address
            for offset, size in self._cleared:  # A captured hipMemsetAsync has been seen to corrupt memory.
                self._driver.copy(dirty + offset, zeros, size, stream)
            return launch(values + [(zeros if is_zero else dirty) + offset for is_zero, offset in self._places], stream)
