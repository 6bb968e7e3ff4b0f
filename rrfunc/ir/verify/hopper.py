"""What Hopper's operations must be connected to, and with which types."""

from rrfunc.ir import dimensions as d
from rrfunc.ir import hopper as ops
from rrfunc.ir.verify.connections import Connection, connections
from rrfunc.ir.verify.types import Demands, type_demands
from rrfunc.numerics.dtypes import DataType, f32, i32

_LDS, _TILE = Connection((d.LDS,)), Connection((d.ThreadTile,))
_BOX = {"USER": Connection((d.User,)), "LDS": _LDS}

connections.register((ops.OpenRing, ops.StageOperation))(lambda _: {"BARRIER": _LDS})
connections.register(ops.BulkLoad)(lambda _: {**_BOX, "BARRIER": Connection((d.LDS,), required=False)})
connections.register(ops.BulkStore)(lambda _: _BOX)
connections.register(ops.GroupMultiply)(lambda _: {"DEST": _TILE, "LHS": _LDS, "RHS": _LDS})
connections.register(ops.AwaitMultiplies)(lambda _: {"DEST": _TILE})
connections.register(ops.WaveMultiply)(lambda _: {"DEST": _TILE, "LHS": _TILE, "RHS": _TILE})


@type_demands.register((ops.GroupMultiply, ops.WaveMultiply))
def _multiplied(_: ops.GroupMultiply, types: dict[str, DataType]) -> Demands:
    lhs, rhs = types["LHS"], types["RHS"]
    yield "its DEST", types["DEST"], f32 if lhs.is_float else i32
    yield "its RHS", rhs, rhs if (lhs.bits, lhs.is_float) == (8, rhs.is_float) and rhs.bits == 8 else lhs
