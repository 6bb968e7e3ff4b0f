"""Computes D = alpha A B + beta C, with the flags and files of rocroller-gemm.

subcommands, which may be chained (with none, it generates and then benchmarks):
  generate              compile the kernel; --asm and --co save it
  validate              run it once, on a GPU or the emulator, and compare with NumPy
  benchmark             validate, then time it on a GPU, or model its cycles on the emulator
  info FILE             describe a code object
  example FILE          write the solution as YAML
  exampleProblem FILE   write the problem as YAML

exit codes: 0 success, 1 failure, 2 wrong result, 3 not supported on this architecture
"""

import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from rrfunc.cli import Exit
from rrfunc.cli.flags import GemmParser, files_named
from rrfunc.cli.outputs import Outputs, say_written
from rrfunc.cli.printing import say, say_notes
from rrfunc.errors import ArgumentError, EmulatorError, InterpreterError
from rrfunc.files import is_same_file, write_atomically
from rrfunc.rocroller.options import Settings

if TYPE_CHECKING:
    from rrfunc.rocroller.job import Generated, Job

ACTIONS = ("generate", "validate", "benchmark")
TAKING_A_FILE = ("info", "example", "exampleProblem")
_EXAMPLES = {"example": "the example solution", "exampleProblem": "the example problem"}
_KERNEL_FORMS = {".s": "the listing", ".co": "the code object"}
_SUBCOMMANDS = {name.lower(): name for name in ACTIONS + TAKING_A_FILE}


def run(words: Sequence[str]) -> Exit:
    parser = GemmParser("rrfunc gemm", __doc__, "rrfunc gemm [flags] [SUBCOMMAND [flags]] ...")
    parser.add_flag("asm", "FILE", "save the listing; by default, under the kernel's name", nargs="?", const="")
    parser.add_flag("co", "FILE", "save the code object, likewise", nargs="?", const="")
    parser.add_flag("load", "FILE", "run a saved listing, which may be edited, or a code object", type=Path)
    flags, arguments, rest = parser.parse(words, _SUBCOMMANDS)
    steps = _steps(rest) or dict.fromkeys(["benchmark"] if arguments.load else ["generate", "benchmark"], Path())

    from rrfunc.rocroller.job import merge_files, plan

    settings, file_notes = merge_files(flags, files_named(arguments))
    is_run = "validate" in steps or "benchmark" in steps
    if not is_run and (arguments.load or "yaml" in settings):
        raise ArgumentError("--load and --yaml are for `validate` and `benchmark`; add one of those")
    kernels = {suffix: name for suffix, name in ((".s", arguments.asm), (".co", arguments.co)) if name is not None}
    outputs = _claim_named_files(arguments, settings, steps, kernels)
    generates = "generate" in steps or bool(kernels)
    generates |= not arguments.load and (is_run or settings.get("visualize", False))
    generated = None
    if generates or "example" in steps or "exampleProblem" in steps:
        job = plan(settings, file_notes)
        if generates:
            generated = _generate(job, kernels, outputs)
        _write_examples(job, steps)
    if "info" in steps:
        _describe(steps["info"])
    if arguments.load:
        from rrfunc.rocroller.saved import load_kernel

        generated = load_kernel(arguments.load, settings)
        say("loaded", arguments.load)
        _report(generated)
    return Exit.SUCCESS if generated is None else _finish(generated, is_run, "benchmark" in steps, outputs)


def _steps(words: list[str]) -> dict[str, Path]:
    """Each subcommand, with its file if it takes one."""
    steps, waiting = dict[str, Path](), iter(words)
    for word in waiting:
        if (name := _SUBCOMMANDS.get(word.lower())) is None:
            raise ArgumentError(f"{word!r} is not a subcommand; they are {', '.join(_SUBCOMMANDS.values())}")
        if (file := next(waiting, None) if name in TAKING_A_FILE else "") is None:
            raise ArgumentError(f"{name} needs a file name")
        if steps.setdefault(name, Path(file)) != Path(file):
            raise ArgumentError(f"{name} takes one file; run it once for each")
    return steps


def _claim_named_files(
    arguments: Namespace, settings: Settings, steps: dict[str, Path], kernels: dict[str, str]
) -> Outputs:
    """`kernels` has the name given for each suffix that is to be saved, which may be empty."""
    named = {suffix: Path(name) for suffix, name in kernels.items() if name}

    def is_read_as_found(path: Path | None) -> bool:
        """A chain may look at what its own `generate` saved."""
        return path is not None and not ("generate" in steps and any(is_same_file(path, k) for k in named.values()))

    inputs = files_named(arguments)
    if is_read_as_found(steps.get("info")):
        inputs.append(steps["info"])
    if is_read_as_found(arguments.load):
        from rrfunc.rocroller.saved import description_of

        inputs += [arguments.load, description_of(arguments.load)]
    outputs = Outputs(inputs)
    others = {content: steps.get(name) for name, content in _EXAMPLES.items()}
    others |= {"the result": settings.get("yaml"), "the timers": settings.get("timers")}
    for content, name in others.items():
        if name:
            outputs.claim(Path(name), content)
    _claim_kernels(outputs, named)
    return outputs


def _claim_kernels(outputs: Outputs, paths: dict[str, Path]) -> None:
    for suffix, path in paths.items():
        from rrfunc.rocroller.saved import check_replaceable, files_of

        outputs.claim(path, _KERNEL_FORMS[suffix])
        for description in files_of(path)[1:]:
            outputs.claim(description, "the kernel's .yaml")
            check_replaceable(description)


def _write_examples(job: "Job", steps: dict[str, Path]) -> None:
    for name in _EXAMPLES:
        if name in steps:
            from rrfunc.rocroller.files import problem_document, solution_document, write_document

            document = solution_document if name == "example" else problem_document
            write_document(steps[name], document(job.solved_options()))
            say_written(steps[name])


def _describe(path: Path) -> None:
    from rrfunc.rocroller.saved import code_object_metadata

    print(code_object_metadata(path), end="")


def _generate(job: "Job", kernels: dict[str, str], outputs: Outputs) -> "Generated":
    generated = job.generate()
    _report(generated)
    kernel = generated.kernel
    paths = {suffix: Path(name or job.kernel_name(kernel.schedule) + suffix) for suffix, name in kernels.items()}
    _claim_kernels(outputs, paths)
    for suffix, path in paths.items():
        from rrfunc.rocroller.saved import files_of, save_kernel

        save_kernel(job, kernel, path, kernel.assembly.encode() if suffix == ".s" else kernel.code_object)
        say_written(*files_of(path))
    return generated


def _report(generated: "Generated") -> None:
    say_notes(generated.job.notes)
    say("problem", generated.job.problem)
    if generated.has_listing:
        # Its hints are about a Tensor's assumptions, which here follow from the sizes.
        print(evolve(generated.kernel.report, hints=(), to_profile=None), flush=True)


def _finish(generated: "Generated", is_run: bool, benchmark: bool, outputs: Outputs) -> Exit:
    job, start = generated.job, time.perf_counter()
    page = Path(f"{job.kernel_name(generated.kernel.schedule)}.html")
    if job.options.visualize:
        outputs.claim(page, "the page")
    status = _run(generated, benchmark) if is_run else Exit.SUCCESS
    if job.options.timers:
        seconds = generated.lowering_seconds, generated.llvm_seconds, time.perf_counter() - start
        rows = zip(("kernelGenerate", "kernelAssemble", "run"), (round(each * 1e9) for each in seconds), strict=True)
        table = "".join(f"{step},{taken}\r\n" for step, taken in [("step", "nanoseconds"), *rows])
        write_atomically(job.options.timers, table.encode())
        say_written(Path(job.options.timers))
    if job.options.visualize:
        from rrfunc.explain import explain

        explain(job.graph()).save(page)
        say_written(page)
    return status


def _run(generated: "Generated", benchmark: bool) -> Exit:
    from rrfunc.rocroller import running
    from rrfunc.rocroller.files import write_document
    from rrfunc.rocroller.notes import timing_notes

    job = generated.job
    try:
        outcome = running.run(generated, benchmark=benchmark)
    except (EmulatorError, InterpreterError) as fault:
        say("result", f"WRONG: {fault}")
        return Exit.WRONG_RESULT
    if outcome.timing:
        say("measured", outcome.timing)
    else:
        say_notes(timing_notes(job.options))
    if outcome.profile:
        say("profile", outcome.profile)
    if validation := outcome.validation:
        say("ran on", validation.ran_on)
        say("error", f"largest {validation.comparison.largest_error:.3g}, rnorm {validation.comparison.rnorm:.3g}")
    say("result", validation or "not checked")
    if job.options.yaml:
        write_document(Path(job.options.yaml), running.result_of(generated, outcome))
        say_written(Path(job.options.yaml))
    return Exit.WRONG_RESULT if validation and not validation.passed else Exit.SUCCESS
