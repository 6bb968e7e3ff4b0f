"""A graph as text: its signature, its program, and its coordinates with the edges between them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyrsistent import pmap

from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError
from rrfunc.ir import operations as ops
from rrfunc.ir import tiles
from rrfunc.ir.dimensions import Axis, Dimension, SubDimension
from rrfunc.ir.edges import Edge
from rrfunc.ir.expressions import TRUE, ZERO
from rrfunc.ir.forms.infix import Notation
from rrfunc.ir.signature import Parameter

if TYPE_CHECKING:
    from rrfunc.ir.graph import KernelGraph, Links, Program

describe = Visitor[str]("describe")
"""(operation, its links, a `Notation`) -> one line. An operation with no rule lists its links and fields."""


def to_text(graph: KernelGraph, *, tags: bool = True) -> str:
    """Each statement starts with its operation's tag, unless `tags` is false."""
    lines, launches = [f"kernel {graph.name} for {graph.target}"], graph.launches
    signature = [f"  {line}" for line in _signature(graph, Notation(graph.coordinates.nodes))]
    if len(launches) == 1:
        lines += _launch(graph, signature, tags)
    else:
        lines += signature
        for place, each in enumerate(launches):
            lines += [launch_title(graph, place), *_launch(each, [], tags)]
    return "\n".join(lines) + "\n"


def launch_title(graph: KernelGraph, place: int) -> str:
    return f"launch {place}{' (main)' * (place == len(graph.earlier))}"


def _launch(graph: KernelGraph, signature: list[str], tags: bool) -> list[str]:
    notation, lines = Notation(graph.coordinates.nodes), [f"  {graph.schedule!r}", *signature]
    if graph.workgroup_size:
        lines.append(f"  grid {notation.value(graph.grid)} of {graph.workgroup_size} lanes")
    lines.append("program")
    try:
        statements = list(listing(graph.program, notation))
    except GraphError as error:
        statements = [(None, f"# in the order of their tags, because {error}")]
        for tag, node in sorted(graph.control.nodes.items()):
            statements.append((tag, describe_operation(node, graph.mapper.get(tag, pmap()), notation)))
    lines += [f"{tag or '':>6}  {line}" if tags else f"  {line}" for tag, line in statements]
    return [*lines, "coordinates", *(f"  {line}" for line in _coordinates(graph, notation))]


def _signature(graph: KernelGraph, notation: Notation) -> Iterator[str]:
    yield from (_parameter(parameter, notation) for parameter in graph.parameters)
    yield from (f"assume {notation(assumption.condition)}" for assumption in graph.assumptions)


def _parameter(parameter: Parameter, notation: Notation) -> str:
    sizes = f"[{', '.join(map(notation, parameter.sizes))}]" if parameter.sizes else ""
    rest = notation.fields(parameter, "name", "label", "role", "dtype", "bits", "position", "sizes")
    return " ".join([f"{parameter.role} {parameter.name}: {parameter.dtype}{sizes}", *rest])


def describe_dimension(tag: int, node: Dimension, notation: Notation) -> str:
    if isinstance(node, SubDimension):
        block = f" block {node.block}" * (node.block != 1)
        return f"{notation.name(tag)}<{notation(node.size)} stride {notation(node.stride)}{block}>"
    if isinstance(node, Axis):
        return f"{notation.name(tag)}<{notation(node.size)}{f' dim {node.dim}' * bool(node.dim)}>"
    return f"{notation.name(tag)}: {notation.value(node)}"


def describe_edge(edge: Edge, notation: Notation) -> str:
    return " ".join([type(edge).__name__, *notation.fields(edge, "sources", "destinations")])


def _coordinates(graph: KernelGraph, notation: Notation) -> Iterator[str]:
    """Places are declared first. An axis shows its size in each edge that it is on."""
    nodes, edges = graph.coordinates.nodes, sorted(graph.coordinates.edges.items())
    inline = {
        tag
        for _, edge in edges
        for tag in edge.sources + edge.destinations
        if isinstance(nodes.get(tag), Axis | SubDimension)
    }
    yield from (describe_dimension(tag, node, notation) for tag, node in sorted(nodes.items()) if tag not in inline)
    for _, edge in edges:
        sources, destinations = (
            ", ".join(
                describe_dimension(tag, nodes[tag], notation) if tag in inline else notation.name(tag) for tag in side
            )
            for side in (edge.sources, edge.destinations)
        )
        yield f"{sources} -{describe_edge(edge, notation)}-> {destinations}"


def listing(program: Program, notation: Notation, indent: str = "") -> Iterator[tuple[int | None, str]]:
    for each in program:
        colon = ":" if each.body or each.orelse else ""
        yield each.tag, f"{indent}{describe_operation(each.operation, each.links, notation)}{colon}"
        yield from listing(each.body, notation, indent + "  ")
        if each.orelse:
            yield None, f"{indent}else:"
            yield from listing(each.orelse, notation, indent + "  ")


def describe_operation(operation: ops.Operation, links: Links, notation: Notation) -> str:
    try:
        return describe(operation, links, notation)
    except (KeyError, GraphError):  # A broken graph is the kind that most needs looking at.
        return _any_operation(operation, links, notation)


@describe.register(ops.Operation)
def _any_operation(operation: ops.Operation, links: Links, notation: Notation) -> str:
    connected = [f"{role}={notation.name(tag)}" for role, tag in sorted(links.items())]
    return " ".join([type(operation).__name__, *connected, *notation.fields(operation)])


@describe.register((ops.LoadVGPR, ops.LoadLinear, ops.LoadTiled))
def _load(operation: ops.Operation, links: Links, notation: Notation) -> str:
    return f"{notation.name(links['TILE'])} = {type(operation).__name__} {notation.name(links['USER'])}"


@describe.register((ops.StoreLinear, ops.StoreTiled))
def _store(operation: ops.Operation, links: Links, notation: Notation) -> str:
    return f"{notation.name(links['USER'])} = {type(operation).__name__} {notation.name(links['TILE'])}"


@describe.register(ops.TensorContraction)
def _contraction(operation: ops.TensorContraction, links: Links, notation: Notation) -> str:
    sides: tuple[tuple[ops.Role, ops.Role], ...] = (("LHS", "LHS_SCALE"), ("RHS", "RHS_SCALE"))
    factors = [
        f"scaled({notation.name(links[side])}, {notation.name(links[scale])}, block {block})"
        if scale in links
        else notation.name(links[side])
        for (side, scale), block in zip(sides, operation.blocks, strict=True)
    ]
    return f"{notation.name(links['DEST'])} = {' @ '.join(factors)}"


@describe.register(ops.Assign)
def _assign(assign: ops.Assign, links: Links, notation: Notation) -> str:
    written = notation.slots(links["DEST"], range(assign.slot, assign.slot + assign.count))
    return f"{written} = {notation(assign.expression)}"


@describe.register(ops.ForLoopOp)
def _for(loop: ops.ForLoopOp, links: Links, notation: Notation) -> str:
    bounds = ", ".join(map(notation, (loop.start, loop.stop, loop.step)))
    return f"for {notation.name(links['COORDINATE'])} in range({bounds}){f' as {loop.name!r}' * bool(loop.name)}"


@describe.register(ops.SetCoordinate)
def _set(operation: ops.SetCoordinate, links: Links, notation: Notation) -> str:
    return f"with {notation.name(links['COORDINATE'])} = {notation(operation.value)}"


describe.register(ops.DoWhileOp)(lambda loop, _, notation: f"do, and again while {notation(loop.condition)}")
describe.register(ops.Break)(lambda leave, _, notation: f"break if {notation(leave.condition)}")
describe.register(ops.AssertOp)(lambda check, _, notation: f"assert {notation(check.condition)}, {check.message!r}")
describe.register(ops.ConditionalOp)(
    lambda branch, _, notation: f"if {notation(branch.condition)}{'' if branch.uniform else ' (in each lane)'}"
)


def _memory(access: ops.Access, links: Links, notation: Notation) -> str:
    """The place that an access reads or writes, with all else that it says."""
    if isinstance(access, ops.LDSAccess):
        parts = [notation.name(links["LDS"]) + (f"[{notation(access.buffer)}]" if access.buffer is not ZERO else "")]
    else:
        parts = [notation.name(links["USER"])]
    bound = [f"{notation(axis)}={notation(value)}" for axis, value in access.at]
    if "ELEMENT" in links:
        bound.insert(0, f"{notation.name(links['ELEMENT'])}={access.first}:")
    parts[0] += f"({', '.join(bound)})"
    if access.address is not None:
        parts.append(f"at {notation.value(access.address)}")
    if access.mask is not TRUE:
        parts.append(f"if {notation(access.mask)}")
    return " ".join(parts + notation.fields(access, "slots", "first", "at", "mask", "address", "buffer"))


@describe.register((ops.LoadGlobal, ops.LoadLDSTile))
def _read(access: ops.Access, links: Links, notation: Notation) -> str:
    return f"{notation.slots(links['TILE'], access.slots)} = {type(access).__name__} {_memory(access, links, notation)}"


@describe.register(ops.Access)
def _write(access: ops.Access, links: Links, notation: Notation) -> str:
    old = f"{notation.slots(links['DEST'], access.slots)} = " if "DEST" in links else ""
    values = notation.slots(links["TILE"], access.slots)
    return f"{old}{type(access).__name__} {values} to {_memory(access, links, notation)}"


@describe.register(ops.LoadTileDirect2LDS)
def _direct(copy: ops.LoadTileDirect2LDS, links: Links, notation: Notation) -> str:
    source, destination = (_memory(access, links, notation) for access in (copy.load, copy.store))
    return f"LoadTileDirect2LDS {len(copy.load.slots)} of {source} to {destination}"


@describe.register(ops.MatrixMultiply)
def _multiply(multiply: ops.MatrixMultiply, links: Links, notation: Notation) -> str:
    shape = multiply.instruction

    def part(role: ops.Role, first: int, count: int) -> str:
        return notation.slots(links[role], range(first, first + count))

    lhs, rhs = part("LHS", multiply.lhs, shape.operand_slots), part("RHS", multiply.rhs, shape.operand_slots)
    if "LHS_SCALE" in links:
        lhs = f"scaled({lhs}, {part('LHS_SCALE', multiply.lhs_scale, shape.scales_per_lane)})"
    if "RHS_SCALE" in links:
        rhs = f"scaled({rhs}, {part('RHS_SCALE', multiply.rhs_scale, shape.scales_per_lane)})"
    return f"{part('DEST', multiply.dest, shape.result_slots)} += {lhs} @ {rhs} by {shape}"


@describe.register(ops.Exchange)
def _exchange(exchange: ops.Exchange, links: Links, notation: Notation) -> str:
    written = notation.slots(links["DEST"], range(exchange.dest, exchange.dest + len(exchange.slots)))
    return f"{written} = Exchange {notation.slots(links['TILE'], exchange.slots)} swaps={exchange.swaps}"


@describe.register((ops.Reduce, ops.Transpose, tiles.ChangeLayout, tiles.ReduceTile))
def _of_one_value(operation: ops.Operation, links: Links, notation: Notation) -> str:
    source, dest = notation.name(links["TILE"]), notation.name(links["DEST"])
    return " ".join([dest, "=", type(operation).__name__, source, *notation.fields(operation)])


@describe.register(tiles.TileAccess)
def _tile_access(access: tiles.TileAccess, links: Links, notation: Notation) -> str:
    bound = [*map(notation, access.axes), *(f"{notation(axis)}={notation(value)}" for axis, value in access.at)]
    box, tile = f"{notation.name(links['USER'])}({', '.join(bound)})", notation.name(links["TILE"])
    moved = f"{tile} = LoadTile {box}" if isinstance(access, tiles.LoadTile) else f"StoreTile {tile} to {box}"
    through = [f"through {notation.name(links['LDS'])}"] if "LDS" in links else []
    return " ".join([moved, *through, *notation.fields(access, "axes", "at")])


@describe.register(tiles.MultiplyTiles)
def _multiply_tiles(multiply: tiles.MultiplyTiles, links: Links, notation: Notation) -> str:
    names = dict[str, str]((role, notation.name(tag)) for role, tag in links.items())
    lhs, rhs = (
        f"scaled({names[it]}, {names[f'{it}_SCALE']})" if f"{it}_SCALE" in names else names[it] for it in ("LHS", "RHS")
    )
    return f"{names['DEST']} += {lhs} @ {rhs}.T by {multiply.instruction}"


@describe.register(ops.Shuffle)
def _shuffle(shuffle: ops.Shuffle, links: Links, notation: Notation) -> str:
    source, dest = notation.slots(links["TILE"], shuffle.slots), notation.slots(links["DEST"], shuffle.slots)
    return f"{dest} = Shuffle {source} from lane ^ {shuffle.distance}"
