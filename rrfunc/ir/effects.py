"""What each operation reads and writes: all that a pass needs to know before it moves one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.ir import operations as ops
from rrfunc.ir import tiles
from rrfunc.ir.expressions import DataFlowTag, Expr, Literal
from rrfunc.ir.graph import Links, Statement
from rrfunc.ir.traversal import expressions_in, leaves

Place: TypeAlias = tuple[int, tuple[int, ...] | range | None]
"""A coordinate tag, with the slots of a tile or the buffers of an LDS; None is all of it."""


class Effects(NamedTuple):
    """The slots given for a `VGPR`, or for anything not yet lowered, mean nothing: it is one value."""

    reads: tuple[Place, ...] = ()
    writes: tuple[Place, ...] = ()


class UnstatedEffects(Effects):
    """What it writes it may also read, or leave as it was."""


effects_of = Visitor[Effects]("effects")


def effects(statement: Statement) -> Effects:
    """Of the statement itself, not of those that it contains."""
    return effects_of(statement.operation, statement.links)


@lru_cache(maxsize=8)
def _as_dict(links: Links) -> dict[ops.Role, int]:
    """A loop's hundreds of multiplies share their links, and a dict is ten times faster to read."""
    return dict(links)


def _values_read(expressions: Iterable[Expr], count: int = 1) -> tuple[Place, ...]:
    found = {leaf for expr in expressions for leaf in leaves(expr) if isinstance(leaf, DataFlowTag)}
    if not found:
        return ()
    return tuple(
        (leaf.tag, range(leaf.slot, leaf.slot + count * leaf.step, leaf.step) if leaf.step else (leaf.slot,))
        for leaf in sorted(found, key=lambda leaf: (leaf.tag, leaf.slot, leaf.step))
    )


def _address_reads(access: ops.Access) -> tuple[Place, ...]:
    address = access.address
    place = (address.lane, address.uniform, address.bit) if address else [value for _, value in access.at]
    return _values_read((access.mask, *place))


def _buffer(access: ops.LDSAccess, links: Links) -> Place:
    return links["LDS"], (access.buffer.value,) if isinstance(access.buffer, Literal) else None


@effects_of.register(ops.Operation)
def _unstated(operation: ops.Operation, links: Links) -> Effects:
    """An operation with no rule of its own may read and change all that it is connected to."""
    places = {role: (tag, None) for role, tag in sorted(links.items()) if role not in ("COORDINATE", "ELEMENT")}
    return UnstatedEffects(_values_read(expressions_in(operation)), tuple(places.values()))


@effects_of.register((ops.Kernel, ops.ForLoopOp, ops.DoWhileOp, ops.Break, ops.ConditionalOp, ops.SetCoordinate))
@effects_of.register((ops.AssertOp, ops.Wait, ops.Barrier, ops.Fence, tiles.InBatches))
def _control(operation: ops.Operation, _: Links) -> Effects:
    return Effects(_values_read(expressions_in(operation)))


@effects_of.register((ops.Reduce, ops.Transpose, tiles.ChangeLayout, tiles.ReduceTile))
def _whole(_: ops.Operation, links: Links) -> Effects:
    return Effects(((links["TILE"], None),), ((links["DEST"], None),))


@effects_of.register(tiles.LoadTile)
def _load_tile(load: tiles.LoadTile, links: Links) -> Effects:
    return Effects(((links["USER"], None), *_values_read(expressions_in(load))), ((links["TILE"], None),))


@effects_of.register(tiles.StoreTile)
def _store_tile(store: tiles.StoreTile, links: Links) -> Effects:
    staging = ((links["LDS"], None),) if "LDS" in links else ()
    return Effects(((links["TILE"], None), *_values_read(expressions_in(store))), ((links["USER"], None), *staging))


@effects_of.register(tiles.MultiplyTiles)
def _multiply_tiles(_: ops.Operation, links: Links) -> Effects:
    return Effects(tuple((tag, None) for _, tag in sorted(links.items())), ((links["DEST"], None),))


@effects_of.register(ops.Shuffle)
def _shuffle(shuffle: ops.Shuffle, links: Links) -> Effects:
    return Effects(((links["TILE"], shuffle.slots),), ((links["DEST"], shuffle.slots),))


@effects_of.register((ops.LoadVGPR, ops.LoadLinear, ops.LoadTiled))
def _load(_: ops.Operation, links: Links) -> Effects:
    return Effects(((links["USER"], None),), ((links["TILE"], None),))


@effects_of.register((ops.StoreLinear, ops.StoreTiled))
def _store(_: ops.Operation, links: Links) -> Effects:
    return Effects(((links["TILE"], None),), ((links["USER"], None),))


@effects_of.register(ops.TensorContraction)
def _contraction(_: ops.Operation, links: Links) -> Effects:
    reads = tuple((tag, None) for role, tag in sorted(links.items()) if role != "DEST")
    return Effects(reads, ((links["DEST"], None),))


@effects_of.register(ops.Assign)
def _assign(assign: ops.Assign, links: Links) -> Effects:
    """Every pass asks this of every assignment, so what an expression reads is kept with it."""
    known = assign.expression.__dict__.setdefault("reads", {})
    if (reads := known.get(assign.count)) is None:
        reads = known[assign.count] = _values_read([assign.expression], assign.count)
    return Effects(reads, ((links["DEST"], range(assign.slot, assign.slot + assign.count)),))


@effects_of.register((ops.LoadGlobal, ops.LoadLDSTile))
def _read(access: ops.Access, links: Links) -> Effects:
    memory = _buffer(access, links) if isinstance(access, ops.LDSAccess) else (links["USER"], None)
    return Effects((memory, *_address_reads(access)), ((links["TILE"], access.slots),))


@effects_of.register((ops.StoreGlobal, ops.StoreLDSTile))
def _write(access: ops.Access, links: Links) -> Effects:
    memory = _buffer(access, links) if isinstance(access, ops.LDSAccess) else (links["USER"], None)
    return Effects(((links["TILE"], access.slots), *_address_reads(access)), (memory,))


@effects_of.register(ops.AtomicAdd)
def _atomic(access: ops.Access, links: Links) -> Effects:
    reads, writes = _write(access, links)
    return Effects(reads + writes, (*writes, (links["DEST"], access.slots)))


@effects_of.register(ops.LoadTileDirect2LDS)
def _direct(copy: ops.LoadTileDirect2LDS, links: Links) -> Effects:
    reads = (links["USER"], None), *_address_reads(copy.load), *_address_reads(copy.store)
    return Effects(reads, (_buffer(copy.store, links),))


@effects_of.register(ops.MatrixMultiply)
def _multiply(multiply: ops.MatrixMultiply, links: Links) -> Effects:
    shape, tags = multiply.instruction, _as_dict(links)
    dest = tags["DEST"], range(multiply.dest, multiply.dest + shape.result_slots)
    operands: tuple[tuple[ops.Role, int, int], ...] = (
        ("LHS", multiply.lhs, shape.operand_slots),
        ("RHS", multiply.rhs, shape.operand_slots),
        ("LHS_SCALE", multiply.lhs_scale, shape.scales_per_lane),
        ("RHS_SCALE", multiply.rhs_scale, shape.scales_per_lane),
    )
    reads = [(tags[role], range(slot, slot + count)) for role, slot, count in operands if role in tags]
    return Effects((*reads, dest), (dest,))


@effects_of.register(ops.Exchange)
def _exchange(exchange: ops.Exchange, links: Links) -> Effects:
    written = range(exchange.dest, exchange.dest + len(exchange.slots))
    return Effects(((links["TILE"], exchange.slots),), ((links["DEST"], written),))
