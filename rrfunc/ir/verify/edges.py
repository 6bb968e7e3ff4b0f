"""Invariants of the coordinate graph's edges, and of the indices that follow from them."""

from collections.abc import Iterator
from math import prod

from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError
from rrfunc.ir import dimensions as d
from rrfunc.ir import edges as e
from rrfunc.ir import operations as ops
from rrfunc.ir.expressions import Coordinate, Expr, Literal
from rrfunc.ir.graph import KernelGraph, Links, Program
from rrfunc.ir.indexing import direction_of, index_of
from rrfunc.ir.tiles import TileAccess
from rrfunc.ir.traversal import expressions_in, leaves
from rrfunc.ir.verify.invariants import CONTROL, COORDINATES, Faults, Level, invariant

_HARDWARE = (d.Workgroup, d.Workitem, d.Wavefront, d.Lane)
_SIZED = (d.Axis, d.SubDimension)

_arity = Visitor[str | None]("arity")
"""(edge, its sources, its destinations) -> what it needs, if it lacks that."""


def _all(nodes: list[d.Dimension], kinds: type | tuple[type, ...]) -> bool:
    return all(isinstance(node, kinds) for node in nodes)


def _one_to_many(one: list[d.Dimension], many: list[d.Dimension], kinds: tuple[type, ...]) -> str | None:
    fits = len(one) == 1 and _all(many, kinds)
    return None if fits else f"one node on one side, and a list of {kinds[0].__name__} on the other"


_arity.register(e.Edge)(lambda *_: None)
_arity.register(e.Tile)(lambda _, sources, ends: _one_to_many(sources, ends, _SIZED))
_arity.register(e.Flatten)(lambda _, sources, ends: _one_to_many(ends, sources, _SIZED))
_arity.register((e.Split, e.DestructMacroTile))(lambda _, sources, ends: _one_to_many(sources, ends, (d.SubDimension,)))
_arity.register((e.Join, e.ConstructMacroTile))(lambda _, sources, ends: _one_to_many(ends, sources, (d.SubDimension,)))
_arity.register(e.PassThrough)(lambda _, sources, ends: None if len(sources) == len(ends) else "sides of one length")
_arity.register(e.Swizzle)(lambda _, sources, ends: None if len(sources) == len(ends) == 2 else "two nodes a side")


@invariant(Level.SHAPE)
def edge_arities(graph: KernelGraph) -> Faults:
    nodes = dict(graph.coordinates.nodes.items())
    for tag, edge in sorted(graph.coordinates.edges.items()):
        if needed := _arity(edge, [nodes[each] for each in edge.sources], [nodes[each] for each in edge.destinations]):
            yield COORDINATES, tag, f"a {type(edge).__name__} needs {needed}"


def _literal_size(node: d.Dimension) -> int | None:
    return node.size.value if isinstance(node, _SIZED) and isinstance(node.size, Literal) else None


@invariant()
def edge_sizes(graph: KernelGraph) -> Faults:
    """Digits cover the axis that they spell, and a swizzle stays inside its row."""
    nodes = dict(graph.coordinates.nodes.items())
    for tag, edge in sorted(graph.coordinates.edges.items()):
        sources, ends = ([_literal_size(nodes[each]) for each in side] for side in (edge.sources, edge.destinations))
        if isinstance(edge, e.Tile | e.Flatten):
            (whole,), digits = (sources, ends) if isinstance(edge, e.Tile) else (ends, sources)
            if whole is not None and None not in digits and prod(filter(None, digits)) < whole:
                yield COORDINATES, tag, f"digits of sizes {digits} do not cover an axis of {whole}"
        elif isinstance(edge, e.Swizzle):
            if sources != ends:
                yield COORDINATES, tag, f"a Swizzle cannot turn sizes {sources} into {ends}"
            elif ends[1] and max(edge.masks, default=0) >= ends[1] & -ends[1]:
                yield COORDINATES, tag, f"the masks {edge.masks} can leave a row of {ends[1]} columns"
        elif isinstance(edge, e.ConstructMacroTile):
            tile = nodes[edge.destinations[0]]
            if isinstance(tile, d.MacroTile) and tile.rank != len(sources):
                yield COORDINATES, tag, f"{len(sources)} axes cannot make a tile of rank {tile.rank}"


def _coordinates_in(expr: Expr) -> set[int]:
    return {leaf.tag for leaf in leaves(expr) if isinstance(leaf, Coordinate)}


def _accesses(operation: ops.Operation) -> tuple[ops.Access, ...]:
    if isinstance(operation, ops.LoadTileDirect2LDS):
        return operation.load, operation.store
    return (operation,) if isinstance(operation, ops.Access) else ()


def _needed(graph: KernelGraph, operation: ops.Operation, links: Links) -> set[int]:
    """The free axes that must be set around an operation."""
    if isinstance(operation, TileAccess):
        index = index_of(graph.coordinates, links["USER"], direction_of(operation))
        bound = {axis.tag for axis in (*operation.axes, *(axis for axis, _ in operation.at))}
        given = map(_coordinates_in, (operation.mask, *(value for _, value in operation.at)))
        return (_coordinates_in(index) - bound).union(*given)
    if not (accesses := _accesses(operation)):
        return {tag for expr in expressions_in(operation) for tag in _coordinates_in(expr)}
    needed: set[int] = set()
    for access in accesses:
        stated = [access.mask, *(value for _, value in access.at), *expressions_in(access.address)]
        stated += [access.buffer] if isinstance(access, ops.LDSAccess) else []
        needed.update(*map(_coordinates_in, stated))
        if access.address is None:
            memory = links["LDS" if isinstance(access, ops.LDSAccess) else "USER"]
            index = index_of(graph.coordinates, memory, direction_of(access))
            needed |= _coordinates_in(index) - {axis.tag for axis, _ in access.at}
    return needed - {links.get("ELEMENT")}


@invariant()
def indices_resolve(graph: KernelGraph) -> Faults:
    """The edges give each access one index, in free axes that the hardware or an enclosing operation sets."""

    def check(program: Program, known: frozenset[int]) -> Iterator[tuple[int | None, str]]:
        for each in program:
            try:
                for tag in sorted(_needed(graph, each.operation, each.links) - known):
                    yield each.tag, f"it needs the index of coordinate {tag}, which nothing around it sets"
            except GraphError as error:
                yield each.tag, str(error)
            except RecursionError:
                yield each.tag, "the edges that give its index form a cycle"
            if each.body or each.orelse:
                inside = known | {each.links["COORDINATE"]} if "COORDINATE" in each.links else known
                yield from check(each.body + each.orelse, inside)

    given = frozenset(graph.coordinates.tags_of(_HARDWARE) if graph.workgroup_size else ())
    yield from ((CONTROL, tag or 0, message) for tag, message in check(graph.program, given))
