"""Instructions that move values between lanes."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.isa.operands import Action, Operands, Reader, Unknown, Writer
from rrfunc.emulator.waves import Waves

# For each DPP control, the lane that each lane reads, or -1 for none.
_DPP: dict[str, Callable[[Array, int], Any]] = {
    "row_shl": lambda lane, n: np.where(lane % 16 + n < 16, lane + n, -1),
    "row_shr": lambda lane, n: np.where(lane % 16 >= n, lane - n, -1),
    "row_ror": lambda lane, n: lane & ~15 | lane - n & 15,
    "row_mirror": lambda lane, n: lane ^ 15,
    "row_half_mirror": lambda lane, n: lane ^ 7,
    "row_xmask": lambda lane, n: lane ^ n,
    "row_share": lambda lane, n: lane & ~15 | n,
    "row_newbcast": lambda lane, n: lane & ~15 | n,
    "row_bcast": lambda lane, n: (lane & ~n) - 1,
    "wave_shl": lambda lane, n: np.where(lane < 63, lane + 1, -1),
    "wave_shr": lambda lane, n: lane - 1,
    "wave_rol": lambda lane, n: lane + 1 & 63,
    "wave_ror": lambda lane, n: lane - 1 & 63,
}


def _from_lanes(waves: Waves, values: Array, lanes: Array) -> Array:
    count, width = waves.shape
    everywhere = values if values.shape == waves.shape else np.broadcast_to(values, waves.shape)
    return everywhere.take(np.arange(0, count * width, width)[:, None] + (lanes & width - 1))


def _quad_permutation(lane: Array, choices: list[int]) -> Any:
    return lane & ~3 | np.array(choices)[lane & 3]


def move_by_dpp(operands: Operands, read: Reader, write: Writer) -> tuple[Reader, Writer]:
    """The first source and the result of an instruction as its DPP modifiers, if any, change them."""
    if "row_mask" not in operands.modifiers:
        return read, write
    lane = np.arange(operands.gpu.lanes)
    if control := next((name for name in _DPP if name in operands.modifiers), None):
        sources = _DPP[control](lane, int(operands.modifiers.pop(control) or 0))
    else:
        sources = _quad_permutation(lane, operands.switches("quad_perm"))
    rows, banks = operands.number("row_mask"), operands.number("bank_mask", 15)
    enabled = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1) == 1
    reads_zero = operands.flag("bound_ctrl")
    operands.uses |= operands.defines

    def valid(waves: Waves) -> Any:
        return (sources >= 0) & waves.active_lanes()[:, sources]

    def write_enabled(waves: Waves, value: Array) -> None:
        active = waves.active
        waves.active = waves.active_lanes() & enabled & (valid(waves) | reads_zero)
        write(waves, value)
        waves.active = active

    return lambda waves: np.where(valid(waves), _from_lanes(waves, read(waves), sources), 0), write_enabled


def _read_lane(operands: Operands) -> Action:
    operands.expect(2 if "first" in operands.opcode else 3)
    value, *index = (operands.source(text, "u32") for text in operands.items[1:])
    write = operands.destination(operands.items[0], "u32")

    def run(waves: Waves) -> None:
        lane = index[0](waves) if index else waves.active_lanes().argmax(axis=1, keepdims=True)
        write(waves, _from_lanes(waves, value(waves), lane))

    return run


def _write_lane(operands: Operands) -> Action:
    operands.expect(3)
    old, value, index = (operands.source(text, "u32") for text in operands.items)
    write, lane = operands.words_destination(operands.items[0], 1, obeys_exec=False), np.arange(operands.gpu.lanes)
    return lambda waves: write(waves, np.where(lane == index(waves) % len(lane), value(waves), old(waves)))


def _count_lower_lanes(operands: Operands) -> Action:
    operands.expect(3)
    mask, start = (operands.source(text, "u32") for text in operands.items[1:])
    shift = 32 * ("_hi_" in operands.opcode)
    lower = np.array([((1 << lane) - 1) >> shift & 0xFFFFFFFF for lane in range(operands.gpu.lanes)], np.uint32)
    write = operands.destination(operands.items[0], "u32")
    return lambda waves: write(waves, np.bitwise_count(mask(waves) & lower) + start(waves))


def _swap_halves(operands: Operands) -> Action:
    operands.expect(2)
    operands.flag("bound_ctrl")
    operands.flag("fi")
    lane, distance = np.arange(operands.gpu.lanes), 16 if "16" in operands.opcode else 32
    read_x, read_y = (operands.source(text, "u32") for text in operands.items)
    write_x, write_y = (operands.destination(text, "u32") for text in operands.items)
    is_upper, partner = lane & distance != 0, lane ^ distance

    def run(waves: Waves) -> None:
        x, y = read_x(waves), read_y(waves)
        new_x, new_y = np.where(is_upper, y[:, partner], x), np.where(is_upper, y, x[:, partner])
        write_x(waves, new_x)
        write_y(waves, new_y)

    return run


def _permute_rows(operands: Operands) -> Action:
    operands.expect(4)
    operands.switches("op_sel")
    value, low, high = (operands.source(text, "u32") for text in operands.items[1:])
    write, lane = operands.destination(operands.items[0], "u32"), np.arange(operands.gpu.lanes)
    row = lane & ~15 ^ 16 * ("x16" in operands.opcode)

    def run(waves: Waves) -> None:
        choice = np.where(lane & 8, high(waves), low(waves)) >> 4 * (lane & 7) & 15
        write(waves, _from_lanes(waves, value(waves), row | choice))

    return run


def _through_crossbar(operands: Operands, value: Reader, sources: Reader) -> Action:
    """Uses the LDS hardware and its counter, but no LDS. A lane that is off supplies zero."""
    write = operands.destination(operands.items[0], "u32")
    operands.queue, operands.loads = "lds", operands.defines
    return lambda waves: write(waves, _from_lanes(waves, value(waves) * waves.active_lanes(), sources(waves)))


def _backward_permute(operands: Operands) -> Action:
    operands.expect(3)
    address, value = (operands.source(text, "u32") for text in operands.items[1:])
    offset = operands.number("offset")
    return _through_crossbar(operands, value, lambda waves: address(waves) + offset >> 2)


def _swizzle(operands: Operands) -> Action:
    operands.expect(2)
    lane, pattern = np.arange(operands.gpu.lanes), operands.modifiers.pop("offset", "")
    match re.findall(r"\w+", pattern):
        case ["swizzle", "SWAP", size]:
            sources = lane ^ int(size)
        case ["swizzle", "REVERSE", size]:
            sources = lane ^ int(size) - 1
        case ["swizzle", "BROADCAST", size, chosen]:
            sources = lane & -int(size) | int(chosen)
        case ["swizzle", "QUAD_PERM", *choices]:
            sources = _quad_permutation(lane, list(map(int, choices)))
        case ["swizzle", "BITMASK_PERM", rules]:
            keep, invert = (sum(16 >> n for n, rule in enumerate(rules) if rule in c) for c in ("pi", "1i"))
            sources = lane & (32 | keep) ^ invert
        case _:
            raise Unknown(f"unknown modifier offset:{pattern}")
    return _through_crossbar(operands, operands.source(operands.items[1], "u32"), lambda waves: sources)


_DECODERS = {
    "v_readfirstlane_b32": _read_lane,
    "v_readlane_b32": _read_lane,
    "v_writelane_b32": _write_lane,
    "v_mbcnt_lo_u32_b32": _count_lower_lanes,
    "v_mbcnt_hi_u32_b32": _count_lower_lanes,
    "v_permlane16_swap_b32": _swap_halves,
    "v_permlane32_swap_b32": _swap_halves,
    "v_permlane16_b32": _permute_rows,
    "v_permlanex16_b32": _permute_rows,
    "ds_bpermute_b32": _backward_permute,
    "ds_swizzle_b32": _swizzle,
}


def decode_lane_move(operands: Operands) -> Action | None:
    decoder = _DECODERS.get(operands.opcode)
    return decoder(operands) if decoder else None
