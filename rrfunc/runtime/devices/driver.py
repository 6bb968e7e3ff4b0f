"""The little that is asked of a GPU's driver. Addresses and streams are integers; stream 0 is the default."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import DeviceError


class Driver(ABC):
    """One GPU. Every method but `enter` needs it to be the thread's current one, and raises `DeviceError`."""

    kind: ClassVar[str]
    target: str

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"{self.kind}:{index}"

    def check(self, doing: str, returned: tuple[Any, ...]) -> Any:
        """Both vendors' bindings return a status, and then any result."""
        if returned[0]:
            raise DeviceError(f"{self.kind.upper()} could not {doing}: {returned[0].name}")
        return returned[-1]

    @abstractmethod
    def enter(self) -> Callable[[], object] | None:
        """Make this GPU current. If another was, return what restores it."""

    @contextmanager
    def current(self) -> Iterator[None]:
        leave = self.enter()
        try:
            yield
        finally:
            if leave:
                leave()

    @abstractmethod
    def load(self, manifest: Manifest, code_object: bytes) -> Any:
        """A handle of the kernel. It is never unloaded, since a captured graph may outlive every reference to it."""

    @abstractmethod
    def launcher(self, function: Any, manifest: Manifest, grid: list[int], pointers: int) -> Callable[[int], None]:
        """What launches on a stream. At `pointers` is an array of the addresses of the arguments' values."""

    @abstractmethod
    def allocate(self, size: int, stream: int | None = None) -> int:
        """Given a stream, this is ordered on it and may be captured. Free it in the same way."""

    @abstractmethod
    def free(self, address: int, stream: int | None = None) -> None: ...

    @abstractmethod
    def zero(self, address: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, host_address: int, size: int) -> None:
        """On the default stream."""

    @abstractmethod
    def download(self, host_address: int, address: int, size: int) -> None:
        """On the default stream. The copy is complete on return."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work on this GPU."""

    @abstractmethod
    def time(self, work: Callable[[], object], stream: int) -> float:
        """The seconds that the GPU takes over what `work` puts on the stream."""
