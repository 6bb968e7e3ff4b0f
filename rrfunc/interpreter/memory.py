"""The global memory behind one parameter."""

from math import prod

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.data import NO_POISON, Data
from rrfunc.ir.evaluate import Array
from rrfunc.ir.signature import Parameter

NOBODY = -1


class Memory:
    """The bytes that a tensor spans. Places count bits from its first element, which is at byte `origin`."""

    def __init__(self, parameter: Parameter, span: Array, origin: int) -> None:
        self.parameter = parameter
        self.label = f"{parameter.role.replace('_', ' ')} {parameter.label!r}"
        self._origin = origin * 8
        self._bits = span.size * 8
        self._packed = parameter.bits < 8
        self._codes = span if self._packed else span.view(f"u{parameter.bits // 8}")

    def load(self, places: Array, bits: int, workgroups: Array | None = None) -> Data:
        if not self._packed:
            return Data(self._codes[self._cells(places, bits)])
        places = self._inside(places, bits)
        low, high = (self._codes.take((places >> 3) + byte, mode="clip").astype(np.uint16) for byte in (0, 1))
        return Data(((low | high << 8) >> (places & 7) & (1 << bits) - 1).astype(np.uint8))

    def store(self, places: Array, bits: int, data: Data, workgroups: Array | None = None) -> None:
        raise InterpreterError(f"it writes to the {self.label}")

    def publish(self, workgroups: Array) -> None:
        """These workgroups have passed a `Fence`."""

    def _inside(self, places: Array, bits: int) -> Array:
        places = places + self._origin
        if bits != self.parameter.bits:
            raise InterpreterError(f"it takes the {self.parameter.bits}-bit elements of the {self.label} as {bits}")
        if places.size and (places.min() < 0 or places.max() + bits > self._bits):
            stray = (places.min() if places.min() < 0 else places.max()) - self._origin
            span = f"{-self._origin // 8} to {(self._bits - self._origin) // 8}"
            raise InterpreterError(f"it reaches byte {stray // 8} of the {self.label}, which spans bytes {span}")
        return places

    def _cells(self, places: Array, bits: int) -> Array:
        places = self._inside(places, bits)
        if (places & bits - 1).any():
            raise InterpreterError(f"it starts inside an element of the {self.label}")
        return places >> bits.bit_length() - 1


class WritableMemory(Memory):
    """An output or scratch. One workgroup sees what another stores only after the writer's `Fence`."""

    def __init__(self, parameter: Parameter, span: Array, origin: int, unwritten: int) -> None:
        super().__init__(parameter, span, origin)
        self._unwritten = unwritten
        self._data = Data(self._codes, np.full(self._codes.size, unwritten, NO_POISON.dtype))
        self._unpublished = np.full(self._codes.size, NOBODY, np.int64)

    def load(self, places: Array, bits: int, workgroups: Array | None = None) -> Data:
        cells = self._cells(places, bits)
        if workgroups is not None:
            writers = self._unpublished[cells]
            if ((writers != NOBODY) & (writers != workgroups)).any():
                raise InterpreterError(f"it reads what another workgroup stored in the {self.label}, with no Fence")
        return self._data.take(cells)

    def store(self, places: Array, bits: int, data: Data, workgroups: Array | None = None) -> None:
        cells = self._cells(places, bits)
        self._data.put(cells, data)
        if (self._codes[cells] != data.codes).any():
            raise InterpreterError(f"two lanes store different values to one element of the {self.label}")
        if workgroups is not None:
            self._unpublished[cells] = workgroups

    def publish(self, workgroups: Array) -> None:
        if self.parameter.role != "output":
            self._unpublished[np.isin(self._unpublished, workgroups)] = NOBODY

    def end_launch(self) -> None:
        """All that was stored is then seen by every workgroup, with no `Fence`."""
        self._unpublished.fill(NOBODY)

    def poison(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        """Of the finished tensor. Nothing may have been stored between its elements."""
        indices = np.indices(shape, sparse=True)
        offsets = sum((index * stride for index, stride in zip(indices, strides, strict=True)), np.zeros(shape, int))
        cells = self._cells(offsets * self.parameter.bits, self.parameter.bits)
        if prod(shape) < self._codes.size and (np.delete(self._data.poison, cells.ravel()) != self._unwritten).any():
            raise InterpreterError(f"the kernel stores to the gaps between the elements of the {self.label}")
        return np.asarray(self._data.poison[cells])
