"""A listing made runnable."""

from functools import cached_property, lru_cache

from rrfunc.emulator.hardware import gpu_named
from rrfunc.emulator.isa.decoding import Step, decode, decode_for_both_modes
from rrfunc.emulator.isa.operands import Unknown
from rrfunc.emulator.listing import Listing, Statement
from rrfunc.emulator.registers import VECTOR_BIT, members
from rrfunc.emulator.slicing import Slice, Slicer
from rrfunc.emulator.static import loops
from rrfunc.errors import EmulatorError

_MODES = {"float_round_mode_32": 0, "float_round_mode_16_64": 0}
_MODES |= {"float_denorm_mode_32": 3, "float_denorm_mode_16_64": 3}
_COMPLAINTS_SHOWN = 8


class Program:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.gpu = gpu_named(listing.architecture)
        if listing.number("wavefront_size") not in (0, self.gpu.lanes):
            raise EmulatorError(f"the emulator runs {self.gpu.name} only with waves of {self.gpu.lanes} lanes")
        for mode, value in _MODES.items():
            if listing.directives.get(mode, value) != value:
                raise EmulatorError(f"the emulator knows only .amdhsa_{mode} {value}, which is LLVM's default")
        self.steps = self._decode_all()
        self.work = [sum(instruction.work for _, instruction in steps) for steps in self.steps]
        self.loops = loops(listing)
        self.registers = 0
        for steps in self.steps:
            for _, instruction in steps:
                self.registers |= instruction.uses | instruction.defines
        self.vector_rows = max(self.registers.bit_length() - VECTOR_BIT, 1)
        self.used_vector_rows = [register.row for register in members(self.registers) if register.is_vector]

    def _decode_all(self) -> tuple[tuple[Step, ...], ...]:
        complaints: dict[str, Statement] = {}
        blocks = []
        opcodes = {statement.opcode for block in self.listing.blocks for statement in block.statements}
        has_two_modes = "s_setreg_imm32_b32" in opcodes or self.listing.directives.get("fp16_overflow")
        decoder = decode_for_both_modes if has_two_modes else decode
        for block in self.listing.blocks:
            steps = []
            for statement in block.statements:
                try:
                    steps.append((statement, decoder(statement.text, self.gpu)))
                except Unknown as unknown:
                    complaints.setdefault(str(unknown), statement)
                except (ValueError, IndexError, ZeroDivisionError) as error:
                    complaints.setdefault(f"its operands cannot be read ({error})", statement)
            blocks.append(tuple(steps))
        if complaints:
            lines = [f"{statement}: {complaint}" for complaint, statement in complaints.items()]
            raise EmulatorError("\n".join(lines[:_COMPLAINTS_SHOWN]))
        return tuple(blocks)

    @cached_property
    def slicer(self) -> Slicer:
        return Slicer(self.listing, self.steps)

    @cached_property
    def steering(self) -> Slice:
        """What decides the branches."""
        return self.slicer.slice(range(len(self.steps)))

    @cached_property
    def addressing(self) -> Slice:
        """What decides the branches and the addresses."""
        return self.slicer.slice(range(len(self.steps)), lambda instruction: True)

    @cached_property
    def store_addressing(self) -> Slice:
        """What decides where global memory is written."""
        return self.slicer.slice((), lambda instruction: bool(instruction.manner and instruction.manner.writes))


@lru_cache(maxsize=8)
def load_program(listing: Listing) -> Program:
    return Program(listing)
