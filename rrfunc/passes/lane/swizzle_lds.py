"""Chooses the permutation of each tile's columns in LDS that spares its reads from bank conflicts.

lds[row, chunk]   ->   lds[row, chunk ^ some bits of row]
"""

from collections import Counter
from collections.abc import Sequence
from math import gcd

from attrs import evolve

from rrfunc.analysis.contiguity import stride_within
from rrfunc.ir.chains import chain_edges, hardware, replace_edge
from rrfunc.ir.dimensions import LDS, Axis, Lane
from rrfunc.ir.edges import Swizzle
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ZERO, Argument, Coordinate, Expr
from rrfunc.ir.graph import KernelGraph, Statement, walk
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.indexing import FORWARD, REVERSE, index_of
from rrfunc.ir.operations import LoadGlobal, LoadLDSTile, StoreLDSTile
from rrfunc.ir.ranges import value_range
from rrfunc.ir.simplify import Substitution, simplify
from rrfunc.ir.traversal import leaves
from rrfunc.passes.declaration import declare_pass
from rrfunc.schedule.left_out import without_bank_swizzle
from rrfunc.schedule.tiling import wide_elements

Read = tuple[int, int, int]
"""A lane's line, its chunk in that line, and its byte in LDS."""


@declare_pass(needs=("lower_lanes",), precedes=("mask_edges", "swizzle_lds"), left_out=without_bank_swizzle)
def swizzle_lds(graph: KernelGraph) -> KernelGraph:
    """Give the same masks to the `Swizzle` edge of a tile's reads and to that of its copy."""
    if not graph.schedule.bank_swizzle:
        return graph
    editor, coordinates = Editor(graph), graph.coordinates
    statements = list(walk(graph.program))
    reads = {each.links["LDS"]: each for each in reversed(statements) if type(each.operation) is LoadLDSTile}
    loads = {each.links["TILE"]: each for each in statements if type(each.operation) is LoadGlobal}
    for store in statements:
        if isinstance(store.operation, StoreLDSTile) and (read := reads.pop(lds := store.links["LDS"], None)):
            # A direct load's swizzle is among the edges of what it fetches.
            copy = (loads[store.links["TILE"]].links["USER"], REVERSE) if store.operation.direct else (lds, FORWARD)
            edges = [
                edge
                for tag, direction in ((lds, REVERSE), copy)
                for edge in chain_edges(coordinates, tag, direction)
                if isinstance(edge, Swizzle) and not edge.masks
            ]
            masks = _masks(editor, read, edges[0]) if edges else ()
            for edge in edges:
                replace_edge(editor, edge, evolve(edge, masks=masks))
    return editor.finish()


def _masks(editor: Editor, read: Statement, edge: Swizzle) -> tuple[int, ...]:
    coordinates, target = editor.graph.coordinates, editor.graph.target
    assert isinstance(read.operation, LoadLDSTile)
    lds, lane = read.links["LDS"], editor.coordinate(hardware(editor, Lane))
    bits, element = editor.node(lds, LDS).dtype.bits, editor.coordinate(read.links["ELEMENT"])
    indices = [simplify(index_of(coordinates, tag, REVERSE)) for tag in (*edge.destinations, lds)]
    width = gcd(wide_elements(bits), len(read.operation.slots))
    while stride_within(indices[2], element, width)[0] != bits and width > 1:
        width //= 2
    read_bytes, bank_bytes = max(width * bits // 8, 1), 4 * target.lds_banks
    lanes = target.lds_read_groups(read_bytes)[0]
    if read_bytes == 24:  # LLVM reads these in pairs of 8 bytes, which go 16 lanes at a time to 32 banks.
        read_bytes, bank_bytes, lanes = 8, 128, tuple(range(16))
    origin: dict[Expr, Expr] = {leaf: ZERO for each in indices for leaf in leaves(each) if isinstance(leaf, Coordinate)}
    place_of = HostIndices(map(Substitution(origin | {lane: Argument("lane", 0, lane.high, 1)}), indices))
    places = (place_of({"lane": each}) for each in lanes)
    groups = [(line, chunk, bit // 8) for line, chunk, bit in places]
    chunks = value_range(editor.node(edge.destinations[1], Axis).size)[1]
    chunk_bytes = 24 if bits == 6 and not read.operation.transposed else 16
    return _search(groups, chunks & -chunks, chunk_bytes, max(read_bytes, 4), bank_bytes)


def _search(reads: Sequence[Read], chunks: int, chunk_bytes: int, read_bytes: int, bank_bytes: int) -> tuple[int, ...]:
    """Improve one bit's mask at a time. Lanes that LDS serves together differ in few bits, so this is enough."""

    def collisions(flips: Sequence[int]) -> int:
        moved = {
            (byte + ((chunk ^ flip) - chunk) * chunk_bytes) // read_bytes
            for (_, chunk, byte), flip in zip(reads, flips, strict=True)
        }
        banks = Counter(place % max(bank_bytes // read_bytes, 1) for place in moved)
        return sum(count * (count - 1) for count in banks.values())

    masks = [0] * max(line for line, _, _ in reads).bit_length()
    flips = [0] * len(reads)
    best = collisions(flips)
    for bit in 2 * list(range(len(masks)))[::-1]:
        for change in range(1, min(chunks, bank_bytes // 16)):
            if best:
                tried = [flip ^ change * (line >> bit & 1) for (line, _, _), flip in zip(reads, flips, strict=True)]
                if (cost := collisions(tried)) < best:
                    best, flips = cost, tried
                    masks[bit] ^= change
    return tuple(masks)
