"""What each kind of operation must be connected to."""

from typing import NamedTuple

from rrfunc.dispatch import Visitor
from rrfunc.ir import dimensions as d
from rrfunc.ir import operations as ops
from rrfunc.ir.graph import NO_LINKS, KernelGraph
from rrfunc.ir.verify.invariants import CONTROL, Faults, Level, invariant


class Connection(NamedTuple):
    kinds: tuple[type, ...]
    required: bool = True


connections = Visitor[dict[str, Connection]]("connections")
"""operation -> its roles. An operation with no rule may have any."""

_USER, _LDS = Connection((d.User,)), Connection((d.LDS,))
_TILE, _REGISTERS = Connection((d.ThreadTile,)), Connection((d.ThreadTile, d.VGPR))
_ELEMENT = Connection((d.ElementNumber,), required=False)
_WHOLE, _ANY = Connection((d.MacroTile, d.Linear)), Connection((d.Storage,))
_SCALES = dict.fromkeys(("LHS_SCALE", "RHS_SCALE"), Connection((d.Storage,), required=False))
_GLOBAL = {"USER": _USER, "TILE": _REGISTERS, "ELEMENT": _ELEMENT}

connections.register(ops.Operation)(lambda _: {})
connections.register(ops.LoadVGPR)(lambda _: {"USER": _USER, "TILE": Connection((d.VGPR,))})
connections.register((ops.LoadLinear, ops.LoadTiled))(lambda _: {"USER": _USER, "TILE": _WHOLE})
connections.register((ops.StoreLinear, ops.StoreTiled))(lambda _: {"USER": _USER, "TILE": _ANY})
connections.register(ops.TensorContraction)(lambda _: {"DEST": _WHOLE, "LHS": _WHOLE, "RHS": _WHOLE, **_SCALES})
connections.register(ops.Assign)(lambda _: {"DEST": _ANY})
connections.register(ops.ForLoopOp)(lambda _: {"COORDINATE": Connection((d.ForLoop,))})
connections.register(ops.SetCoordinate)(lambda _: {"COORDINATE": Connection((d.MacroTileNumber, d.Variable))})
connections.register(ops.GlobalAccess)(lambda _: _GLOBAL)
connections.register(ops.AtomicAdd)(lambda _: {**_GLOBAL, "DEST": _REGISTERS})
connections.register(ops.LDSAccess)(lambda _: {"LDS": _LDS, "TILE": _REGISTERS, "ELEMENT": _ELEMENT})
connections.register(ops.LoadTileDirect2LDS)(lambda _: {"USER": _USER, "LDS": _LDS, "ELEMENT": _ELEMENT})
connections.register(ops.MatrixMultiply)(lambda _: {"DEST": _TILE, "LHS": _TILE, "RHS": _TILE, **_SCALES})
connections.register((ops.Reduce, ops.Transpose))(lambda _: {"TILE": _ANY, "DEST": _WHOLE})
connections.register((ops.Exchange, ops.Shuffle))(lambda _: {"TILE": _TILE, "DEST": _TILE})


@invariant(Level.SHAPE)
def connections_fit(graph: KernelGraph) -> Faults:
    for tag, operation in sorted(graph.control.nodes.items()):
        links = dict[str, int](graph.mapper.get(tag, NO_LINKS).items())
        for role, (kinds, required) in connections(operation).items():
            if role not in links:
                if required:
                    yield CONTROL, tag, f"a {type(operation).__name__} needs a {role}"
            elif not isinstance(node := graph.coordinates.nodes[links[role]], kinds):
                wanted = " or ".join(kind.__name__ for kind in kinds)
                yield CONTROL, tag, f"its {role} is a {type(node).__name__}, and must be a {wanted}"


@invariant(Level.SHAPE)
def one_stage(graph: KernelGraph) -> Faults:
    """A graph works on whole tensors or, once it has a workgroup size, on the registers of lanes."""
    foreign = (d.MacroTile, d.Linear) if graph.workgroup_size else (d.ThreadTile, d.LDS)
    for tag, links in sorted(graph.mapper.items()):
        for role, end in sorted(links.items()):
            if isinstance(node := graph.coordinates.nodes[end], foreign):
                stage = "after" if graph.workgroup_size else "before"
                yield CONTROL, tag, f"its {role} is a {type(node).__name__}, which cannot be used {stage} lowering"
    if graph.workgroup_size % graph.target.wave_size or bool(graph.workgroup_size) != bool(graph.grid):
        yield CONTROL, graph.root, "a lowered graph needs a grid, and workgroups of whole waves"
