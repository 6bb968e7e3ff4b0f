"""Branches, waits, barriers, fences and hints. The machine acts on those that end a block."""

import re
from collections.abc import Callable

from rrfunc.emulator.bits import Array
from rrfunc.emulator.hardware import DEVICE_SCOPES
from rrfunc.emulator.isa.operands import Action, Operands, Reader, Unknown
from rrfunc.emulator.waves import Waves

_HINTS = re.compile(
    r"[sv]_nop|s_(setprio|sleep|clause|delay_alu|wait_alu|waitcnt_depctr|wait_(exp|sample|bvh)cnt|code_end"
    r"|set_inst_prefetch_distance|inst_prefetch|dcache_(inv|wb)(_vol)?|icache_inv|sethalt|ttracedata)"
)
_FLOW = re.compile(r"s_(branch|setpc_b64|endpgm|cbranch_(scc[01]|(vcc|exec)n?z))")
_FENCES = dict.fromkeys(("buffer_wbl2", "buffer_inv", "buffer_invl2", "global_inv"), "load")
_FENCES |= dict.fromkeys(("buffer_wbinvl1", "buffer_wbinvl1_vol"), "load")
_FENCES |= dict.fromkeys(("global_wb", "global_wbinv"), "store")
_GFX12_QUEUES = {"loadcnt": "load", "storecnt": "store", "dscnt": "lds", "kmcnt": "scalar"}


def _nothing(waves: Waves) -> None:
    pass


def _trap(waves: Waves) -> None:
    raise waves.fault("the kernel trapped, as it does when an assertion fails")


def _arrive(waves: Waves) -> None:
    if waves.memory.ordering:
        waves.memory.ordering.arrive(waves)


def _signal(waves: Waves) -> None:
    _arrive(waves)
    waves.has_signalled = True


def _await_signals(waves: Waves) -> None:
    if not waves.has_signalled:
        raise waves.fault("the wave waits at a barrier that it has not signalled, so the wait never ends")
    waves.has_signalled = False


_ACTIONS: dict[str, Action] = {
    "s_trap": _trap,
    "s_barrier": _arrive,
    "s_barrier_signal": _signal,
    "s_barrier_wait": _await_signals,
}


def decode_control(operands: Operands) -> Action | None:
    opcode = operands.opcode
    if opcode.startswith("s_barrier_") and operands.items != ["-1"]:
        return None
    if opcode == "s_setreg_imm32_b32":
        return _set_mode(operands)
    if opcode in _FENCES:
        return _fence(operands)
    if opcode == "s_waitcnt":
        operands.waits = _cdna_waits(operands.rest)
    elif (names := opcode.removeprefix("s_wait_").split("_")) and set(names) <= _GFX12_QUEUES.keys():
        value = int(operands.rest, 0)
        counts = (value >> 8 & 63, value & 63) if len(names) == 2 else (value,)
        operands.waits = {_GFX12_QUEUES[name]: count for name, count in zip(names, counts, strict=True)}
    elif opcode in _ACTIONS:
        operands.runs_on_twin = False
        return _ACTIONS[opcode]
    elif not (_HINTS.fullmatch(opcode) or _FLOW.fullmatch(opcode) or "MSG_DEALLOC_VGPRS" in operands.rest):
        return None
    if opcode in ("s_nop", "s_setprio") and not 0 <= int(operands.rest, 0) < 2**16:
        raise Unknown(f"unknown operand {operands.rest}")
    operands.modifiers.clear()
    waits = tuple(operands.waits.items())

    def wait(waves: Waves) -> None:
        for queue, allowed in waits:
            waves.wait(queue, allowed)

    return wait if waits else _nothing


def _fence(operands: Operands) -> Action:
    """Memory here is always up to date, so a fence matters only to the race check and to its counter."""
    opcode, modifiers, operands.modifiers = operands.opcode, operands.modifiers, {}
    operands.queue, operands.runs_on_twin = _FENCES[opcode], False
    is_device_wide = "sc1" in modifiers or modifiers.get("scope") in DEVICE_SCOPES or "wbinvl1" in opcode
    is_group_wide = "sc0" in modifiers or modifiers.get("scope") == "SCOPE_SE"
    # gfx90a's buffer_invl2 leaves the cache of the compute unit as it is.
    invalidates = "inv" in opcode and opcode != "buffer_invl2" and (is_device_wide or is_group_wide)

    def run(waves: Waves) -> None:
        if (ordering := waves.memory.ordering) and invalidates:
            ordering.invalidate(waves, is_device_wide)
        elif ordering and opcode == "buffer_wbl2" and is_device_wide:
            ordering.write_back(waves)

    return run


def _set_mode(operands: Operands) -> Action:
    operands.expect(2)
    if not re.fullmatch(r"hwreg\(HW_REG_(WAVE_)?MODE, 23, 1\)", operands.items[0]):
        raise Unknown(f"unknown operand {operands.items[0]}; of the modes, only FP16_OVFL can be set")
    saturates = int(operands.items[1], 0) & 1 == 1

    def run(waves: Waves) -> None:
        waves.saturates = saturates

    return run


def _cdna_waits(text: str) -> dict[str, int]:
    if text[:1].isdigit():
        value = int(text, 0)
        counts = {"vmcnt": value & 15 | value >> 14 << 4, "lgkmcnt": value >> 8 & 15}
    else:
        counts = {name: int(count) for name, count in re.findall(r"(\w+)\((\d+)\)", text)}
    if not counts or counts.keys() - {"vmcnt", "lgkmcnt", "expcnt"}:
        raise Unknown(f"unknown counter in {text!r}")
    waits = {"load": counts["vmcnt"]} if counts.get("vmcnt", 63) < 63 else {}
    if counts.get("lgkmcnt", 15) < 15:
        waits |= dict.fromkeys(("lds", "scalar"), counts["lgkmcnt"])
    return waits


def branch_condition(operands: Operands) -> Reader | None:
    """For a conditional branch, which waves take it."""
    if not operands.opcode.startswith("s_cbranch_"):
        return None
    test = operands.opcode.removeprefix("s_cbranch_")
    if test.startswith("scc"):
        read = operands.source("scc", "u32")
    else:
        read = operands.source(test.rstrip("nz") + "_lo" * operands.gpu.is_rdna, f"u{operands.gpu.lanes}")
    holds: Callable[[Array], Array] = (lambda v: v != 0) if test.endswith(("1", "nz")) else (lambda v: v == 0)
    return lambda waves: holds(read(waves)[:, 0])
