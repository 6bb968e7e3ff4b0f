"""Tuning the GEMM that a job describes."""

from typing import Any

from attrs import evolve

from rrfunc.emulator.hardware import GPUS
from rrfunc.errors import TargetError
from rrfunc.ir.schedule import Schedule
from rrfunc.rocroller.inputs import make_inputs
from rrfunc.rocroller.job import Job, find_device
from rrfunc.rocroller.problem import Matrix
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.variants import Variant, rounded_problem
from rrfunc.tuning.keeping import tune_for_matmul
from rrfunc.tuning.launching import on_gpu
from rrfunc.tuning.search import Judge, OnGpu, Tuning
from rrfunc.tuning.trials import Workload


def tune(job: Job, seconds: float, max_candidates: int | None, executor: Any, workers: int | None) -> Tuning:
    target, parameters = job.problem.target.name, job.graph().parameters
    device, call = find_device(job.options.device, target), None
    if isinstance(device, Driver):
        call = OnGpu(device, on_gpu(parameters, make_inputs(job, parameters).arguments, device))
    elif target not in GPUS:
        raise TargetError(f"{target} is not emulated, so tuning needs its GPU")
    inputs = [each for each in parameters if each.role == "input"]
    given = zip(inputs, job.problem.arguments(), strict=True)
    shapes = {parameter.name: each.shape if isinstance(each, Matrix) else () for parameter, each in given}
    workload = Workload(Variant(job.command, target, job.schedule), shapes)
    commands = [job.command]
    if call:  # `matmul` writes by rows, and a measured result cannot be carried over to that without measuring.
        commands.append(job.command.with_outputs([evolve(job.problem.d, unit_axis=1).tensor()]))
    unfixed = Schedule(problem=rounded_problem((1, *job.problem.sizes), target)[1:])
    later = [Workload(Variant(each, target, unfixed), shapes) for each in commands]
    return tune_for_matmul(workload, later, Judge(call, executor, workers), seconds, max_candidates)
