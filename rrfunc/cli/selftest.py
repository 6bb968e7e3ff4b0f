"""Validates a suite of GEMMs on this machine's GPU, then times large ones. It takes a few minutes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rrfunc
from rrfunc.cli import Exit, Parser
from rrfunc.errors import ArgumentError, DeviceError, Error, ScheduleError, TargetError

if TYPE_CHECKING:
    from rrfunc.rocroller.job import Generated
    from rrfunc.rocroller.suite import Case


def run(words: Sequence[str]) -> Exit:
    parser = Parser("rrfunc selftest", __doc__)
    parser.add_argument("--device", help="hip, cuda, either with :NUMBER, or emulator:TARGET (default: the first GPU)")
    parser.add_argument("--only", metavar="TEXT", default="", help="run just the cases with this in their name")
    parser.add_argument("--yaml", metavar="FILE", type=Path, help="a file for every case's solution and result")
    arguments = parser.parse_args(words)

    from rrfunc.rocroller.files import write_document
    from rrfunc.rocroller.job import find_device
    from rrfunc.rocroller.suite import cases

    device = find_device(arguments.device, None)
    if arguments.device is None and device.name.startswith("emulator"):
        raise DeviceError("no GPU was found; install rrfunc[hip] or rrfunc[cuda], or give --device emulator:gfx950")
    if not (chosen := [case for case in cases() if arguments.only in case.name]):
        raise ArgumentError(f"no case has {arguments.only!r} in its name")
    print(f"rrfunc {rrfunc.__version__} on {device.name} ({device.target})")
    records: dict[str, dict[str, Any]] = {}
    kernels: dict[bytes, str] = {}
    for case in chosen:
        # The name comes first, so that it shows even if the driver takes the process down.
        print(f"{case.name:44}", end="", flush=True)
        record = records[case.name] = _try(case, device.name, str(device.target), kernels)
        print(f"{record['verdict']:9}{record['detail']}".rstrip())
        if arguments.yaml:
            write_document(arguments.yaml, records)
    verdicts = Counter(record["verdict"] for record in records.values())
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return Exit.WRONG_RESULT if verdicts["WRONG"] else Exit.FAILED if verdicts["FAILED"] else Exit.SUCCESS


def _try(case: "Case", device: str, target: str, kernels: dict[bytes, str]) -> dict[str, Any]:
    """`kernels` names the first layer that chose each code object."""
    from rrfunc.rocroller import running
    from rrfunc.rocroller.job import plan
    from rrfunc.rocroller.suite import on_smaller_problem

    try:
        seconds = 1 if case.is_layer else 5
        generated = plan(case.settings | {"arch": target, "device": device, "emulate_seconds": seconds}).generate()
        if case.is_layer:
            if (first := kernels.setdefault(generated.kernel.code_object, case.name)) != case.name:
                return {"verdict": "repeated", "detail": f"the kernel of {first}"}
            generated = on_smaller_problem(generated, device.startswith("emulator"))
        outcome = running.run(generated, benchmark=case.is_benchmark, profile=case.is_benchmark)
    except (ScheduleError, TargetError) as refusal:
        return {"verdict": "refused", "detail": str(refusal)}
    except Error as fault:
        return {"verdict": "FAILED", "detail": str(fault)}
    record = running.result_of(generated, outcome)
    if outcome.validation and not outcome.validation.passed:
        return {"verdict": "WRONG", "detail": str(outcome.validation), **record}
    modelled = f"{outcome.profile.cycles:,.0f} modelled cycles" if outcome.profile else ""
    return {
        "verdict": "correct",
        "detail": str(outcome.timing or modelled or _choice(generated) * case.is_layer),
        **record,
    }


def _choice(generated: "Generated") -> str:
    schedule = generated.kernel.schedule
    sharing = ", Stream-K" if schedule.stream_k else ", split K" if (schedule.split_k or 1) > 1 else ""
    tile, sizes = (" x ".join(map(str, each)) for each in (schedule.tile or (), generated.job.problem.sizes))
    return f"tile {tile}{sharing}, run at {sizes}"
