"""The little that is asked of a GPU's driver. Addresses and streams are integers; stream 0 is the default."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, TypeAlias

from rrfunc.codegen.manifest import Launch, Manifest
from rrfunc.errors import DeviceError
from rrfunc.runtime.devices.workspaces import Workspaces

# Both vendors give these the same values.
CAPTURE_ACTIVE, RELAXED_CAPTURE, NON_BLOCKING, NO_DESTRUCTOR_SYNC, MOVE_REFERENCE = 1, 2, 1, 1, 1

Functions: TypeAlias = Mapping[str, Any]
"""The driver's handle of each entry point, by its symbol."""
Grids: TypeAlias = Sequence[tuple[Launch, list[int]]]
"""The launches that have any workgroups, in order, each with their numbers along three axes."""


class Capture(NamedTuple):
    """No other capture in the process has this `number`."""

    number: int
    graph: int


class Bindings:
    """A vendor's module. Its functions look for the driver's when first called, and an older driver lacks some."""

    def __init__(self, module: Any, advice: str) -> None:
        self._module, self._advice = module, advice

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            try:
                return found(*arguments)
            except RuntimeError as error:
                raise DeviceError(f"the driver cannot {name} ({error}); {self._advice}") from None

        found: Any = getattr(self._module, name, None)
        if found is None:
            raise DeviceError(f"the driver or its bindings lack {name}; {self._advice}")
        setattr(self, name, found if isinstance(found, type) else call)
        return getattr(self, name)


class Driver(ABC):
    """One GPU. Every method but `enter` needs it to be the thread's current one, and raises `DeviceError`."""

    kind: ClassVar[str]
    target: str

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"{self.kind}:{index}"
        self.workspaces = Workspaces(self)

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
    def load(self, manifest: Manifest, code_object: bytes) -> Functions:
        """They are never unloaded, since a captured graph may outlive every reference to them."""

    @abstractmethod
    def launcher(self, functions: Functions, manifest: Manifest, grids: Grids, pointers: int) -> Callable[[int], None]:
        """What puts the launches on a stream. At `pointers` is an array of the addresses of the arguments' values."""

    @abstractmethod
    def stream_identity(self, stream: int) -> Hashable:
        """Launches with one identity run in turn. The stream must not be capturing."""

    @abstractmethod
    def capture_of(self, stream: int) -> Capture | None: ...

    @abstractmethod
    def call_when_destroyed(self, graph: int, function: int, argument: int) -> None:
        """Have the driver call this C function once the graph and all that were made from it are gone, if it can."""

    @abstractmethod
    def exchange_capture_mode(self, mode: int) -> int:
        """Set the thread's mode, and return the one that it had."""

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        """Allows `allocate`, `free` and `clear` while a stream of any thread is capturing, which they would spoil."""
        mode = self.exchange_capture_mode(RELAXED_CAPTURE)
        try:
            yield
        finally:
            self.exchange_capture_mode(mode)

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None:
        """It first waits for all work on this GPU."""

    @abstractmethod
    def clear(self, address: int, size: int) -> None:
        """It is complete on return. It has a stream of its own, since the default one is ordered with captures."""

    @abstractmethod
    def copy(self, address: int, source: int, size: int, stream: int) -> None: ...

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
