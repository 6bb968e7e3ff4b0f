"""The scratch memory of kernels, which is kept from one launch to the next.

Launches may share a workspace only if the GPU runs them in turn. So each stream has its own, and so has each stream of
each captured graph, which may be replayed on any stream at any time.
"""

import ctypes
import itertools
import threading
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rrfunc.runtime.devices.driver import Driver

STREAMS_KEPT, BYTES_KEPT = 128, 2 << 30
"""On each GPU, beside the workspace in use and those of graphs."""

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value or 0


class _GraphWatch:
    """Learns when a graph, and every copy and executable made from it, has been destroyed.

    The driver says so on a thread of its own, perhaps while Python exits. So what it calls is no Python function, but
    the C function that releases a lock.
    """

    def __init__(self, driver: "Driver", graph: int) -> None:
        self._lock = _new_lock()
        _acquire(self._lock, 0)
        driver.call_when_destroyed(graph, _RELEASE, self._lock)

    def take_notice(self) -> bool:
        """True once, after the graph has gone."""
        if self._lock is None or not _acquire(self._lock, 0):
            return False
        lock, self._lock = self._lock, None
        _free_lock(lock)
        return True


class Block:
    """Memory that is freed with the last reference to it. The driver first waits for the launches that use it."""

    def __init__(self, driver: "Driver", size: int, is_zeroed: bool) -> None:
        # Rounding up by at most a quarter makes it rare that a later problem needs more.
        self.size, self.address = size + -size % (1 << max(size.bit_length() - 3, 12)), 0
        if size:
            with driver.outside_capture():
                self.address = driver.allocate(self.size)
                weakref.finalize(self, _free, driver, self.address).atexit = False
                if is_zeroed:
                    driver.clear(self.address, self.size)


def _free(driver: "Driver", address: int) -> None:
    with driver.current(), driver.outside_capture():
        driver.free(address)


class Workspace:
    """`zeros` holds only zeros between launches, and `dirty` anything.

    Hold `lock` from `Workspaces.reserve` until all of a kernel's launches are on the stream.
    """

    def __init__(self, driver: "Driver", graph: int | None) -> None:
        self.lock, self.last_use = threading.Lock(), 0
        self.zeros = self.dirty = Block(driver, 0, False)
        self.watch = None if graph is None else _GraphWatch(driver, graph)
        self.outgrown: list[Block] = []
        """The graph's earlier launches still point to these."""


class Workspaces:
    """Those of one GPU, which must be the current one."""

    def __init__(self, driver: "Driver") -> None:
        self._driver, self._uses = driver, itertools.count(1)
        self._kept: dict[Hashable, Workspace] = {}
        self._trimming = threading.Lock()

    def of(self, stream: int) -> Workspace:
        capture = self._driver.capture_of(stream)
        # The thread tells apart the per-thread default streams, which all have one handle.
        key = (capture.number, stream, threading.get_ident()) if capture else self._driver.stream_identity(stream)
        workspace = self._kept.get(key)
        if workspace is None:
            workspace = self._kept.setdefault(key, Workspace(self._driver, capture.graph if capture else None))
        workspace.last_use = next(self._uses)
        return workspace

    def reserve(self, workspace: Workspace, zeros: int, dirty: int) -> None:
        """Make its blocks at least this many bytes."""
        if zeros <= workspace.zeros.size and dirty <= workspace.dirty.size:
            return
        self._trim(workspace)
        for name, size in (("zeros", zeros), ("dirty", dirty)):
            if size > getattr(workspace, name).size:
                if workspace.watch:
                    workspace.outgrown.append(getattr(workspace, name))
                setattr(workspace, name, Block(self._driver, 0, False))  # Free the old before the new is allocated.
                setattr(workspace, name, Block(self._driver, size, name == "zeros"))

    def _trim(self, in_use: Workspace) -> None:
        """Freeing waits for the GPU, so it is left until a launch has to allocate."""
        with self._trimming:
            streams = size = 0
            for key, each in sorted(self._kept.copy().items(), key=lambda item: -item[1].last_use):
                if each.watch:
                    is_dropped = each.watch.take_notice()
                elif is_dropped := each is not in_use:
                    streams, size = streams + 1, size + each.zeros.size + each.dirty.size
                    is_dropped = streams > STREAMS_KEPT or size > BYTES_KEPT
                if is_dropped:
                    del self._kept[key]
