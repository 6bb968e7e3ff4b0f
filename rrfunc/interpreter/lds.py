"""Workgroup memory: one arena, in which buffers that are allocated together really overlap."""

from math import gcd

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.data import NO_POISON, Data, Origins
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.evaluate import Array
from rrfunc.ir.graph import KernelGraph


class Arena:
    """Each workgroup has `cells` cells of `cell_bits`, the largest power of two that divides every element."""

    def __init__(self, graph: KernelGraph, workgroups: int, origins: Origins) -> None:
        buffers = {tag: graph.coordinates.node(tag, LDS) for tag in graph.coordinates.tags_of(LDS)}
        self.offsets = {tag: lds.offset for tag, lds in buffers.items() if lds.offset is not None}
        end = max(
            (offset + buffers[tag].size * buffers[tag].buffers for tag, offset in self.offsets.items()), default=0
        )
        for tag in sorted(buffers.keys() - self.offsets.keys()):
            self.offsets[tag] = end + -end % (1024 if buffers[tag].asynchronous else 8)
            end = self.offsets[tag] + buffers[tag].size * buffers[tag].buffers
        self.cell_bits = gcd(64, *(lds.dtype.bits for lds in buffers.values()))
        self.cells = -(-end * 8 // self.cell_bits)
        self._data = Data(
            np.zeros(workgroups * self.cells, f"u{max(self.cell_bits // 8, 1)}"),
            np.full(workgroups * self.cells, origins.number("a read of LDS that nothing wrote"), NO_POISON.dtype),
        )

    def locate(self, workgroups: Array, places: Array, bits: int) -> Array:
        """The cells of the elements at these bits of the arena, as (cells of an element, elements)."""
        if (places & self.cell_bits - 1).any():
            raise InterpreterError("it starts inside an element in LDS")
        first = workgroups * self.cells + (places >> self.cell_bits.bit_length() - 1)
        return np.asarray(first + np.arange(bits // self.cell_bits)[:, None])

    def load(self, cells: Array) -> Data:
        parts, poison = self._data.take(cells)
        codes = parts[0].astype(f"u{-(-len(cells) * self.cell_bits // 8)}")
        for number in range(1, len(cells)):
            codes |= parts[number].astype(codes.dtype) << number * self.cell_bits
        return Data(codes, poison.max(0))

    def store(self, cells: Array, data: Data) -> Array:
        """Returns which cells now hold something else."""
        shifts = (np.arange(len(cells)) * self.cell_bits).astype(data.codes.dtype)[:, None]
        parts = (data.codes >> shifts & (1 << self.cell_bits) - 1).astype(self._data.codes.dtype)
        changed = self._data.codes[cells] != parts
        self._data.put(cells, Data(parts, np.broadcast_to(data.poison, parts.shape)))
        if (self._data.codes[cells] != parts).any():
            raise InterpreterError("two lanes store different values to one place in LDS")
        return np.asarray(changed)
