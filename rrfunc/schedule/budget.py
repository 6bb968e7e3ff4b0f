"""How many registers a wave can have."""

from rrfunc.targets import Target

_ADDRESSABLE = 256
_FOR_ADDRESSES = 24


def wave_registers(target: Target, waves: int) -> int:
    """For each lane, when a workgroup of `waves` has a compute unit's four SIMDs to itself."""
    return min(target.registers // -(-waves // 4), target.most_registers)


def operand_registers(target: Target, waves: int, results: int) -> int:
    """What is left for operands once `results` registers hold the accumulators."""
    return min(wave_registers(target, waves) - results, _ADDRESSABLE) - _FOR_ADDRESSES
