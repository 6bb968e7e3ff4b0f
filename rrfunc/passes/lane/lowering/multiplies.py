"""A product of tiles, as the matrix instructions of one wave or warpgroup."""

from collections.abc import Iterator
from itertools import product as combinations
from math import gcd

from pyrsistent import pmap

from rrfunc.analysis.products import ROLES
from rrfunc.dispatch import Visitor, deferred
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.graph import Links, Statement
from rrfunc.ir.operations import MatrixMultiply, Operation, Role
from rrfunc.ir.tiles import MultiplyTiles
from rrfunc.passes.lane.lowering.state import Lowering, lower
from rrfunc.targets import Instruction, Mma

_instructions = Visitor[Iterator[Operation]]("the instructions of a product")
"""(instruction, the links in the instruction's order, the side of its first operand, the `Lowering`)"""


@lower.register(MultiplyTiles)
def _multiply(multiply: MultiplyTiles, each: Statement, lowering: Lowering, _: None) -> list[Statement]:
    links: dict[Role, int] = {"DEST": each.links["DEST"]}
    for roles, own in zip(ROLES, ROLES[:: -1 if multiply.swapped else 1], strict=True):
        links |= {role: each.links[old] for role, old in zip(roles, own, strict=True) if old in each.links}
    if any(isinstance(lowering.editor.nodes[links[role]], LDS) != multiply.instruction.reads_lds for role, _ in ROLES):
        where = (
            "LDS, where add_lds puts what is loaded and not changed" if multiply.instruction.reads_lds else "registers"
        )
        raise GraphError(f"{multiply.instruction} needs the operands of MultiplyTiles {each.tag} in {where}")
    operations = _instructions(multiply.instruction, pmap(links), int(multiply.swapped), lowering)
    shared: Links = pmap({role: lowering.aliases.get(tag, (tag,))[0] for role, tag in links.items()})
    return [Statement(operation, shared) for operation in operations]


def pieces_for(multiply: MultiplyTiles, links: Links, lowering: Lowering) -> dict[int, int]:
    """Work on its tiles goes a fragment at a time, so that it can be spread among the instructions."""
    instruction, found = multiply.instruction, dict[int, int]()
    if not isinstance(instruction, Mma):
        found[links["DEST"]] = instruction.result_slots
    for role, _ in ROLES:
        if isinstance(tile := lowering.editor.nodes[links[role]], ThreadTile) and tile.layout:
            found[links[role]] = gcd(tile.layout.shape[1] // instruction.groups, max(instruction.operand_slots, 8))
    return found


def fragments(instruction: Instruction, links: Links, lowering: Lowering) -> tuple[int, list[int]]:
    """A lane's slots for one row of an operand, and how many fragments a wave has of each."""
    layouts = [lowering.layout(links[role]) for role, _ in ROLES]
    row_slots = layouts[0].shape[1] // instruction.groups
    return row_slots, [layout.slots // row_slots for layout in layouts]


@_instructions.register(Instruction)
def _of_one_wave(instruction: Instruction, links: Links, _: int, lowering: Lowering) -> Iterator[Operation]:
    """To and fro along the shorter side, so that neighbours share an operand and few are live at once."""
    (row_slots, counts), slots = fragments(instruction, links, lowering), instruction.operand_slots
    steps = row_slots // slots
    pairs = [
        (inner, outer) if counts[0] <= counts[1] else (outer, inner)
        for outer in range(max(counts))
        for inner in range(min(counts))[:: -1 if outer % 2 else 1]
    ]
    scales = []
    for (_, role), count in zip(ROLES, counts, strict=True):  # type: ignore[assignment]
        tag = links.get(role, 0)
        step = instruction.scales_per_lane * isinstance(lowering.editor.nodes.get(tag), ThreadTile)
        own = [fragment * step for fragment in range(count * steps)]
        scales.append([lowering.aliases[tag].slots[slot] for slot in own] if tag in lowering.aliases else own)
    for step, (i, j) in combinations(range(steps), pairs):
        lhs, rhs, dest = i * steps + step, j * steps + step, (j * counts[0] + i) * instruction.result_slots
        yield MatrixMultiply(instruction, dest, lhs * slots, rhs * slots, scales[0][lhs], scales[1][rhs])


_instructions.register(Mma)(deferred("rrfunc.passes.lane.lowering.tensor_cores", "instructions"))
