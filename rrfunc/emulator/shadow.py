"""For each piece of a region of global memory, which accesses touched it last."""

import numpy as np

from rrfunc.emulator.bits import Array

_PAGE_BITS = 12
_WIDEST_ACCESS = 16


class Shadow:
    """A cell is as wide as every access so far allows, and only pages that were touched have any.

    Each layer holds an access's number for each cell, or 0. A layer is made when it is first written.
    """

    def __init__(self, start: int, end: int) -> None:
        self._first_page = start >> _PAGE_BITS
        self._shifts = np.full((end >> _PAGE_BITS) - self._first_page + 1, 1, np.int64)
        """By page, from an address to its place among the pages held; odd if it is not held."""
        self._pages_held = self._capacity = 0
        self.cell_bytes = _WIDEST_ACCESS
        self.layers: dict[str, Array] = {}

    def cells(self, addresses: Array, size: int) -> Array:
        """[access, cell]"""
        bits = int(np.bitwise_or.reduce(addresses)) | size | self.cell_bytes
        if (width := bits & -bits) < self.cell_bytes:
            self.layers = {name: layer.repeat(self.cell_bytes // width) for name, layer in self.layers.items()}
            self.cell_bytes = width
        starts = addresses[:, None] + np.arange(0, size, width) if size > width else addresses[:, None]
        pages = (starts >> _PAGE_BITS) - self._first_page
        shifts = self._shifts[pages]
        if np.bitwise_or.reduce(shifts, axis=None) & 1:
            self._hold(np.unique(pages[shifts == 1]))
            shifts = self._shifts[pages]
        return np.asarray(starts + shifts >> width.bit_length() - 1)

    def layer(self, name: str) -> Array:
        if name not in self.layers:
            self.layers[name] = np.zeros((self._capacity << _PAGE_BITS) // self.cell_bytes, np.uint32)
        return self.layers[name]

    def _hold(self, pages: Array) -> None:
        self._shifts[pages] = self._pages_held + np.arange(len(pages)) - pages - self._first_page << _PAGE_BITS
        self._pages_held += len(pages)
        if self._pages_held > self._capacity:
            self._capacity = min(2 * self._pages_held, len(self._shifts))
            smaller, self.layers = self.layers, {}
            for name, layer in smaller.items():
                self.layer(name)[: len(layer)] = layer
