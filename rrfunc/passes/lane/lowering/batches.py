"""Element-wise work a few slots at a time, each batch's loads being issued a batch early."""

from collections.abc import Iterator
from itertools import compress
from math import gcd

from rrfunc.dispatch import deferred
from rrfunc.ir.dimensions import ThreadTile
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import Program, Statement
from rrfunc.ir.tiles import EARLY_LOADS, ChangeLayout, InBatches, LoadTile, StoreTile
from rrfunc.passes.lane.lowering.arithmetic import is_whole
from rrfunc.passes.lane.lowering.layout_changes import in_batch
from rrfunc.passes.lane.lowering.state import Lowering, lower

in_a_loop = deferred("rrfunc.passes.lane.lowering.rolling", "in_a_loop")


def in_batches(batches: InBatches, body: Program, lowering: Lowering) -> list[Statement] | None:
    """None if a pass has put in something that needs whole tiles."""
    count = next((i for i, each in enumerate(body) if not isinstance(each.operation, ChangeLayout)), len(body))
    slots, ranges = len(batches.firsts) * batches.size, [range(it, it + batches.size) for it in batches.firsts]
    if not all(_is_element_wise(each, lowering, slots, place < count) for place, each in enumerate(body)):
        return None
    moves = [[in_batch(each.operation, each, lowering, batch) for each in body[:count]] for batch in ranges]  # type: ignore[arg-type]
    if any(None in each for each in moves):
        return None
    if batches.rolled and (looped := in_a_loop(body[count:], lowering, ranges, _turn(slots, batches.at_once))):
        return [*(each for changes in moves for change in changes for each in change or ()), *looped]
    early = set(_early_loads(body))
    loads = tuple(body[place] for place in sorted(early))
    rest = tuple(each for place, each in enumerate(body) if place >= count and place not in early)
    lowered = _for_slots(loads, lowering, ranges[0])
    for batch, following, changes in zip(ranges, [*ranges[1:], None], moves, strict=True):
        lowered += _for_slots(loads, lowering, following) if following else ()
        lowered += (each for change in changes for each in change or ())
        lowered += _in_turns(rest, lowering, batch, batches.at_once)
    return lowered


def _is_element_wise(each: Statement, lowering: Lowering, slots: int, is_leading: bool) -> bool:
    if is_leading or isinstance(each.operation, LoadTile | StoreTile):
        tiles = [lowering.editor.nodes[tag] for role, tag in each.links.items() if role in ("TILE", "DEST")]
        return all(isinstance(tile, ThreadTile) and tile.slots == slots for tile in tiles)
    return is_whole(each, lowering) and each.operation.count == slots  # type: ignore[attr-defined]


def _early_loads(body: Program) -> Iterator[int]:
    used, count = set[int](), 0
    for place, each in enumerate(body):
        tags = {tag for places in effects(each) for tag, _ in places}
        if isinstance(each.operation, LoadTile) and each.links["TILE"] not in used:
            yield place
            count += 1
        if count == EARLY_LOADS or isinstance(each.operation, StoreTile):
            return
        used |= tags


def _for_slots(program: Program, lowering: Lowering, slots: range) -> list[Statement]:
    return [new for each in program for new in lower(each.operation, each, lowering, slots)]


def _turn(slots: int, at_once: int) -> int:
    return gcd(slots, 1 << max(at_once.bit_length() - 1, 0))


def _in_turns(program: Program, lowering: Lowering, slots: range, at_once: int) -> list[Statement]:
    """Only the stores cover more than `at_once` slots."""
    if at_once >= len(slots):
        return _for_slots(program, lowering, slots)
    last_writes = {tag: place for place, each in enumerate(program) for tag, _ in effects(each).writes}
    can_wait = [
        isinstance(each.operation, StoreTile) and last_writes.get(each.links["TILE"], 0) <= place
        for place, each in enumerate(program)
    ]
    early = tuple(each for each, waits in zip(program, can_wait, strict=True) if not waits)
    size = _turn(len(slots), at_once)
    turns = [_for_slots(early, lowering, slots[first : first + size]) for first in range(0, len(slots), size)]
    return [
        *(each for turn in turns for each in turn),
        *_for_slots(tuple(compress(program, can_wait)), lowering, slots),
    ]
