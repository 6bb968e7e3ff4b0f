"""From settings to a kernel."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from rrfunc.errors import ArgumentError, DeviceError
from rrfunc.frontend import Command, translate
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.rocroller.notes import notes
from rrfunc.rocroller.options import SPECS, Options, Settings
from rrfunc.rocroller.problem import Problem, problem_of, with_defaults
from rrfunc.rocroller.solution import completed, requested_schedule, settle_partial_shapes, solution_settings
from rrfunc.runtime.compiling import lower
from rrfunc.runtime.kernel import Kernel

if TYPE_CHECKING:
    from rrfunc.runtime.devices.choice import Device


@frozen
class Job:
    """One GEMM as the options describe it. `schedule` has None wherever they leave the choice to the compiler."""

    options: Options
    problem: Problem
    command: Command
    schedule: Schedule
    notes: tuple[str, ...]

    def graph(self) -> KernelGraph:
        return translate(self.command, self.problem.target, self.schedule)

    def generate(self) -> "Generated":
        kernel = lower(self.command, self.problem.target, self.schedule)
        lowering_seconds = kernel.seconds
        kernel.code_object  # noqa: B018 - made on first use.
        return Generated(self, kernel, lowering_seconds, kernel.seconds - lowering_seconds)

    def solved_options(self, schedule: Schedule | None = None) -> Options:
        """With every solution option as this complete schedule has it, or else as the compiler would choose it."""
        schedule = schedule or completed(self.command, self.problem.target, self.schedule)
        return evolve(self.options, **solution_settings(schedule, self.problem.target))

    def kernel_name(self, schedule: Schedule) -> str:
        options, tile = self.options, "x".join(map(str, schedule.tile or ()))
        types = f"{options.type_A}_{options.type_B}_{options.type_D}"
        return f"GEMM_{types}_{options.trans_A}{options.trans_B}_{tile}_{self.problem.target}"


@frozen
class Generated:
    """A job's kernel. Only the emulator can run one with no code object, and only a GPU one with no listing."""

    job: Job
    kernel: Kernel
    lowering_seconds: float = 0.0
    llvm_seconds: float = 0.0
    has_listing: bool = True
    has_code_object: bool = True


def plan(settings: Mapping[str, Any], earlier_notes: tuple[str, ...] = ()) -> Job:
    given = Options(**settings)
    given = evolve(given, arch=given.arch or str(find_device(given.device, None).target))
    options = with_defaults(given)
    problem = problem_of(options)
    command = problem.command()
    schedule = settle_partial_shapes(options, problem, command, requested_schedule(options, problem))
    if not options.tailLoops:
        tile = schedule.tile or completed(command, problem.target, schedule).tile
        assert tile
        if options.K % tile[2]:
            raise ArgumentError(f"without tailLoops, mac_k ({tile[2]}) must divide K ({options.K}); turn them on")
        problem = evolve(problem, k_multiple=math.lcm(problem.k_multiple, tile[2]))
        command, schedule = problem.command(), evolve(schedule, tile=tile)
    return Job(options, problem, command, schedule, (*earlier_notes, *notes(given)))


def merge_files(flags: Settings, paths: list[Path]) -> tuple[Settings, tuple[str, ...]]:
    """Flags override the files, except that the files' types stand, as in rocRoller. The notes say where."""
    if not paths:
        return flags, ()
    from rrfunc.rocroller.files import read_document

    from_files: Settings = {}
    for path in paths:
        for name, value in read_document(path).settings.items():
            if from_files.setdefault(name, value) != value and SPECS[name].group == "types":
                raise ArgumentError(f"{name} is {value} in {path}, and {from_files[name]} in {paths[0]}; give one")
            from_files[name] = value
    kept = {name: value for name, value in from_files.items() if SPECS[name].group == "types"}
    overruled = [name for name, value in kept.items() if flags.get(name, value) != value]
    said = tuple(f"--{name} has no effect: the file's types stand, and it has {kept[name]}" for name in overruled)
    return from_files | flags | kept, said


def find_device(name: str | None, target: str | None) -> "Device":
    """A number is that of a GPU of either make. rocRoller's default of 0 stands for the emulator too."""
    from rrfunc.runtime.devices.choice import choose_device

    if name is not None and not re.fullmatch(r"[0-9]{1,4}", name):
        return choose_device(name, target=target)
    number, refusals = int(name or 0), []
    for each in (f"hip:{number}", f"cuda:{number}", *["emulator"] * (number == 0)):
        try:
            return choose_device(each, target=target)
        except DeviceError as refusal:
            refusals.append(f"{each}: {refusal}")
    raise DeviceError(f"no device can run this ({'; '.join(refusals)})")
