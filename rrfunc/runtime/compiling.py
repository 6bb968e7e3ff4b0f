"""From a `Command` to a `Kernel`. The passes and LLVM are imported only if the cache lacks it."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import ArgumentError, CommandError, ScheduleError
from rrfunc.frontend import Command, translate
from rrfunc.ir.schedule import Schedule
from rrfunc.runtime.cache import cached
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.manifests import manifest_from_json, manifest_to_json
from rrfunc.targets import TARGETS, Target, as_target

if TYPE_CHECKING:
    from rrfunc.passes.pipeline import PassFunction


def compile(
    command: Command, target: Target | str, schedule: Schedule | None = None, pipeline: "PassFunction | None" = None
) -> Kernel:
    """The kernel that computes `command` on `target`. No GPU is needed."""
    kernel = lower(command, target, schedule, pipeline)
    kernel.code_object  # noqa: B018 - so that this call takes the time, and not the first launch.
    return kernel


def lower(
    command: Command, target: Target | str, schedule: Schedule | None = None, pipeline: "PassFunction | None" = None
) -> Kernel:
    """As `compile`, but LLVM runs only when the code object or the assembly is wanted."""
    start, target = time.perf_counter(), as_target(target)
    if not isinstance(command, Command):
        raise CommandError(f"compile needs a Command, not a {type(command).__name__}; use rr.trace, or rr.jit")
    if pipeline is not None and not callable(pipeline):
        raise ArgumentError(f"pipeline must be a Pipeline or one pass, not a {type(pipeline).__name__}")
    if not isinstance(schedule, Schedule | None):
        raise ScheduleError(f"schedule must be an rr.Schedule or None, not a {type(schedule).__name__}")
    generated: list[tuple[Manifest, str]] = []

    def build() -> bytes:
        generated.append(_generate(command, target, schedule, pipeline))
        manifest, llvm_ir = generated[0]
        return manifest_to_json(manifest) + b"\n" + llvm_ir.encode()

    if pipeline is None and TARGETS.get(target.name) is target:
        entry = cached(("module", repr(command), target.name, repr(schedule)), build)
        text, _, llvm_ir = entry.partition(b"\n")
        module = generated[0] if generated else (manifest_from_json(text), llvm_ir.decode())
    else:
        # A user's passes may depend on anything, so they always run. What LLVM makes of their result is still kept.
        module = _generate(command, target, schedule, pipeline)
        generated.append(module)
    return Kernel(*module, seconds=time.perf_counter() - start, from_cache=not generated)


_pauses: set[object] = set()


@contextmanager
def _without_collections() -> Iterator[None]:
    """The passes make many small objects that stay in use, which Python's collector would scan again and again.

    The thread that finds it on turns it on again, so compiles that overlap for ever cannot keep it off.
    """
    if not gc.isenabled():
        yield
        return
    _pauses.add(pause := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _end_pauses() -> None:
    """The threads that would have done so are not in a forked child."""
    if _pauses:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_pauses)


@_without_collections()
def _generate(
    command: Command, target: Target, schedule: Schedule | None, pipeline: "PassFunction | None"
) -> tuple[Manifest, str]:
    from rrfunc.codegen.module import generate
    from rrfunc.passes.default import as_it_was_lowered, default_pipeline
    from rrfunc.passes.pipeline import run_pass

    graph = translate(command, target, schedule)
    graph = run_pass(default_pipeline(), graph) if pipeline is None else as_it_was_lowered(run_pass(pipeline, graph))
    module = generate(graph)
    return module.manifest, module.llvm_ir
