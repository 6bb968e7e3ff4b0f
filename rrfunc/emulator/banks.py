"""LDS bank conflicts. Lanes are served in groups; a group takes a cycle for each dword it wants of one bank."""

from functools import cache

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.memory import Access

# The groups of a 16-byte read among lanes 0 to 31, as runs of four lanes. Lanes 32 to 63 repeat them.
_QUADS_OF_WIDE_READ = {32: [[0, 5], [1, 4], [2, 7], [3, 6]], 64: [[0, 3, 5, 6], [1, 2, 4, 7]]}


@cache
def _lane_groups(gpu: Gpu, dwords: int, opcode: str) -> tuple[Array, int]:
    """The lanes of each group, and the number of banks that serve them."""
    is_read = "read" in opcode or "load" in opcode
    banks = 64 if gpu.name == "gfx950" and is_read and dwords > 1 and "read2" not in opcode else 32
    if dwords > 2 and is_read and not gpu.is_rdna and "_tr_" not in opcode:
        half = (4 * np.array(_QUADS_OF_WIDE_READ[banks])[..., None] + np.arange(4)).reshape(-1, banks // 4)
        return np.concatenate([half, half + 32]), banks
    return np.arange(gpu.lanes).reshape(-1, banks // (4 if dwords > 2 else dwords)), banks


def bank_cycles(gpu: Gpu, opcode: str, access: Access) -> tuple[Array, Array]:
    """For each wave, the cycles that the access holds the LDS, and those it would without conflicts."""
    width = -(-access.size // 4)
    groups, banks = _lane_groups(gpu, width, opcode)
    dwords = access.addresses[..., None] // 4 + np.arange(width)
    if access.active is not None:
        dwords = np.where(access.active[..., None], dwords, -1)
    # One row for each wave, piece and group.
    rows = np.sort(dwords.transpose(0, 2, 1, 3)[:, :, groups].reshape(-1, groups.shape[1] * width))
    is_new = np.diff(rows, prepend=-1) != 0
    slots = np.arange(len(rows))[:, None] * banks + rows % banks
    cycles = np.bincount(slots[is_new], minlength=len(rows) * banks).reshape(len(dwords), -1, banks).max(axis=2)
    return cycles.sum(axis=1), (cycles > 0).sum(axis=1)
