"""Validating and benchmarking a kernel wherever it can run, and the result file of that."""

from functools import cache
from typing import Any, NamedTuple

from rrfunc.emulator import Profile
from rrfunc.emulator.hardware import GPUS
from rrfunc.errors import DeviceError, TargetError
from rrfunc.rocroller.files import result_document
from rrfunc.rocroller.inputs import arguments_to_model, make_inputs
from rrfunc.rocroller.job import Generated, find_device
from rrfunc.rocroller.timing import Rounds, Timing, time_launches
from rrfunc.rocroller.validation import Validation, validate
from rrfunc.runtime.devices.choice import Device
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.devices.emulator import Emulator


class Outcome(NamedTuple):
    """A GPU gives a timing, and the emulator a profile."""

    device: Device | None
    validation: Validation | None
    timing: Timing | None
    profile: Profile | None


def run(generated: Generated, *, benchmark: bool, profile: bool = True) -> Outcome:
    job, kernel, device = generated.job, generated.kernel, _device(generated)
    if benchmark and device is None:
        raise TargetError(f"{kernel.target} is not emulated, so a benchmark needs its GPU; `validate` does not")
    inputs = cache(lambda: make_inputs(job, kernel.manifest.parameters))
    validation = None if job.options.noCheck else validate(job, kernel, inputs(), device)
    timing = modelled = None
    if isinstance(device, Driver) and benchmark:
        timing = time_launches(job, kernel, inputs(), device)
    elif isinstance(device, Emulator) and profile:
        modelled = kernel.profile(*arguments_to_model(job.problem, kernel.manifest.parameters))
    return Outcome(device, validation, timing, modelled)


def _device(generated: Generated) -> Device | None:
    """None where neither a GPU nor the emulator can run the machine code."""
    name, target = generated.job.options.device, generated.kernel.target
    is_free = name in (None, "0")
    try:
        device = find_device("emulator" if is_free and not generated.has_code_object else name, target)
    except DeviceError:
        if not is_free:
            raise
        device = None
    if isinstance(device, Driver):
        if not generated.has_code_object:
            raise DeviceError(
                "a GPU cannot run an edited listing; assemble it with "
                f"`clang -target amdgcn-amd-amdhsa -mcpu={target} NAME.s -o NAME.co`, and load that"
            )
        return device
    if target not in GPUS:
        if not (generated.has_listing and generated.has_code_object):
            raise TargetError(f"{target} is not emulated, so an edited kernel can be checked only on its GPU")
        return None
    if not generated.has_listing:
        raise DeviceError(
            "the emulator runs listings, and this code object is not the one that its solution generates; "
            "load its .s file, or run it on a GPU"
        )
    return device


def result_of(generated: Generated, outcome: Outcome) -> dict[str, Any]:
    """What a result file holds. Times are in nanoseconds, and are only ever measured ones."""
    kernel, validation, rounds = generated.kernel, outcome.validation, Rounds.of(generated.job.options)
    used = kernel.report.resources if generated.has_listing else None
    document = {
        "device": outcome.device.index if isinstance(outcome.device, Driver) else -1,
        "workgroupMappingValue": (kernel.schedule.workgroup_mapping or (0, 0))[1] or -1,
        "numWGs": kernel.schedule.workgroups or 0,
        "numWarmUp": rounds.warmup,
        "numOuter": rounds.outer,
        "numInner": rounds.inner,
        "kernelGenerate": round(generated.lowering_seconds * 1e9),
        "kernelAssemble": round(generated.llvm_seconds * 1e9),
        "kernelExecute": [round(seconds * 1e9) for seconds in outcome.timing.seconds] if outcome.timing else [],
        "checked": validation is not None,
        "correct": validation is not None and validation.passed,
        "rnorm": validation.comparison.rnorm if validation else 0.0,
        "sgprCount": used.sgprs if used else 0,
        "vgprCount": used.vgprs if used else 0,
        "agprCount": used.agprs if used else 0,
        "ldsBytes": kernel.manifest.lds_bytes,
        "ranOn": outcome.device.name if outcome.device else "interpreter",
    }
    if outcome.profile:
        document["modelledCycles"] = round(outcome.profile.cycles)
    return result_document(generated.job.solved_options(kernel.schedule), document)
