"""Invariants of the tile level: every value has a layout that covers it, and the operations' shapes agree."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod

import numpy as np

from rrfunc.dispatch import Visitor
from rrfunc.ir import dimensions as d
from rrfunc.ir import tiles as ops
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.graph import KernelGraph, walk
from rrfunc.ir.layouts import LDSLayout, TileLayout
from rrfunc.ir.operations import Assign, Operation
from rrfunc.ir.traversal import leaves
from rrfunc.ir.verify.connections import Connection, connections
from rrfunc.ir.verify.invariants import CONTROL, COORDINATES, Faults, invariant
from rrfunc.ir.verify.types import Demands, type_demands
from rrfunc.numerics.dtypes import DataType

_USER, _REGISTERS, _TILE = Connection((d.User,)), Connection((d.ThreadTile,)), Connection((d.ThreadTile, d.LDS))
_SCALES = dict.fromkeys(("LHS_SCALE", "RHS_SCALE"), Connection((d.ThreadTile, d.VGPR), required=False))

connections.register(ops.LoadTile)(lambda _: {"USER": _USER, "TILE": _TILE})
connections.register(ops.StoreTile)(lambda _: {"USER": _USER, "TILE": _REGISTERS, "LDS": Connection((d.LDS,), False)})
connections.register(ops.ChangeLayout)(lambda _: {"TILE": _TILE, "DEST": _TILE})
connections.register(ops.ReduceTile)(lambda _: {"TILE": _REGISTERS, "DEST": _REGISTERS})
connections.register(ops.MultiplyTiles)(lambda _: {"DEST": _REGISTERS, "LHS": _TILE, "RHS": _TILE, **_SCALES})


@type_demands.register(ops.MultiplyTiles)
def _multiplied(multiply: ops.MultiplyTiles, types: dict[str, DataType]) -> Demands:
    shape = multiply.instruction
    yield "its DEST", types["DEST"], shape.accumulator
    for role in ("LHS", "RHS"):
        yield f"its {role}", types[role], types[role] if types[role] in (shape.a, shape.b) else shape.a


Shape = tuple[int, ...]
_equal_shapes = Visitor[Iterator[tuple[Shape, Shape]]]("the shapes of a tile operation")
"""(operation, the shape at each role) -> pairs that must be equal"""
_equal_shapes.register(Operation)(lambda *_: iter(()))
_equal_shapes.register(ops.StoreTile)(lambda store, shapes: iter([(shapes["TILE"], store.box)]))
_equal_shapes.register(ops.ReduceTile)(lambda _, shapes: iter([(shapes["DEST"], shapes["TILE"][:-1])]))


@_equal_shapes.register(ops.LoadTile)
def _loaded(load: ops.LoadTile, shapes: dict[str, Shape]) -> Iterator[tuple[Shape, Shape]]:
    yield load.view.shape if load.view else shapes["TILE"], load.box


@_equal_shapes.register(ops.ChangeLayout)
def _changed(change: ops.ChangeLayout, shapes: dict[str, Shape]) -> Iterator[tuple[Shape, Shape]]:
    yield change.view.shape if change.view else shapes["DEST"], shapes["TILE"]


@_equal_shapes.register(ops.MultiplyTiles)
def _product(_: ops.MultiplyTiles, shapes: dict[str, Shape]) -> Iterator[tuple[Shape, Shape]]:
    yield shapes["DEST"], shapes["LHS"][:1] + shapes["RHS"][:1]
    yield shapes["LHS"][1:], shapes["RHS"][1:]


@invariant()
def layouts_cover_tiles(graph: KernelGraph) -> Faults:
    for tag in graph.coordinates.tags_of(d.ThreadTile):
        tile = graph.coordinates.node(tag, d.ThreadTile)
        if tile.layout and (missing := _missing(tile.layout, tile.slots, graph.workgroup_size, graph.target.wave_size)):
            yield COORDINATES, tag, f"its layout leaves {missing} elements in none of its {tile.slots} slots"


@lru_cache(256)
def _missing(layout: TileLayout, slots: int, lanes: int, wave_size: int) -> int:
    slot, workitem = np.indices((slots, lanes))
    places = {"slot": slot, "workitem": workitem, "wave": workitem // wave_size, "lane": workitem % wave_size}
    # Whatever is past the shape lands in one more row or column.
    held, sides = np.zeros([size + 1 for size in layout.shape], bool), zip(layout.at(places), layout.shape, strict=True)
    held[tuple(np.minimum(index, size) for index, size in sides)] = bool(slot.size)
    return prod(layout.shape) - int(held[(slice(-1),) * len(layout.shape)].sum())


@invariant()
def tiles_agree(graph: KernelGraph) -> Faults:
    """A tile operation's operands have layouts of the right shapes, and those of element-wise work have the same."""
    nodes = graph.coordinates.entries[0]
    layouts: dict[int, TileLayout | LDSLayout | None] = {
        tag: node.layout for tag, node in nodes.items() if isinstance(node, d.ThreadTile | d.LDS)
    }
    statements = list(walk(graph.program))
    if not any(isinstance(each.operation, ops.TileOperation) for each in statements):
        return
    for each in statements:
        operation, tag = each.operation, each.tag or 0
        own = {role: layouts[end] for role, end in each.links.items() if end in layouts}
        if isinstance(operation, Assign) and own.get("DEST"):
            read = {layouts.get(leaf.tag) for leaf in leaves(operation.expression) if isinstance(leaf, DataFlowTag)}
            if read - {None, own["DEST"]}:
                yield CONTROL, tag, "it reads a tile of another layout; put a ChangeLayout between"
        elif isinstance(operation, ops.TileOperation):
            if not graph.workgroup_size or None in own.values():
                yield CONTROL, tag, f"a {type(operation).__name__} needs a grid, and a layout for each of its tiles"
                continue
            for found, wanted in _equal_shapes(operation, {role: it.shape for role, it in own.items() if it}):
                if found != wanted:
                    yield CONTROL, tag, f"it has the shape {found} where it needs {wanted}"
