"""A child that is forked while another thread is stopped inside the package. Each case has a process of its own."""

import gc
import os
import subprocess
import sys
import threading

import pytest

import rrfunc as rr

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
SCRIPT = """
import gc, os, signal, sys, threading
import rrfunc as rr
from rrfunc import forks

inside, may_go_on = threading.Event(), threading.Event()

def stop(*given):
    if threading.current_thread() is not threading.main_thread():
        inside.set()
        may_go_on.wait()
    return given and given[0]

def build(**options):
    return rr.compile(rr.trace(lambda x: x + 1, rr.Tensor(rr.f32, 1)), "gfx950", **options)

{}

thread = threading.Thread(target=work)
thread.start()
inside.wait()
if fork_waits:  # This runs first. The thread then needs the interpreter's lock, which only a fork that waits gives up.
    sys.setswitchinterval(1e3)
    os.register_at_fork(before=may_go_on.set)
if not (child := os.fork()):
    signal.alarm(60)
    build().report.profile
    os._exit(0 if gc.isenabled() else 1)
may_go_on.set()
sys.exit(os.waitpid(child, 0)[1] != 0)
"""
CASES = {
    "a pass": "fork_waits, work = False, lambda: build(pipeline=lambda graph: rr.default_pipeline()(stop(graph)))",
    "a cached property": """
from rrfunc.runtime import report
report_of, kernel, fork_waits = report.report_of, build(), False
report.report_of, work = lambda kernel: report_of(stop(kernel)), lambda: kernel.report
""",
    "LLVM": """
from rrfunc.codegen import llvm
build()
parsed, fork_waits, work = llvm._parsed, True, build
llvm._parsed = lambda text, machine: parsed(stop(text), machine)
""",
    "another user of llvmlite": """
import llvmlite.binding as binding
binding.ffi.register_lock_callback(stop, lambda: None)
fork_waits, work = True, binding.get_default_triple
""",
    "the first import of the passes": """
sys.addaudithook(lambda event, details: event == "import" and details[0] == "rrfunc.passes.tile.add_lds" and stop())
fork_waits, work = True, build
""",
}


@pytest.mark.parametrize("name", CASES)
def test_the_child_can_compile(name):
    environment = os.environ | {"RRFUNC_CACHE_BYTES": "0"}
    subprocess.run([sys.executable, "-c", SCRIPT.format(CASES[name])], env=environment, check=True)


@pytest.mark.parametrize("was_on", [True, False])
def test_compiles_that_overlap_leave_the_collector_as_it_was(was_on):
    command, both_inside = rr.trace(lambda x: x + 1, rr.Tensor(rr.f32, 1)), threading.Barrier(2)

    def meet(graph):
        both_inside.wait()
        return rr.default_pipeline()(graph)

    threads = [threading.Thread(target=rr.compile, args=(command, "gfx950", None, meet)) for _ in range(2)]
    gc.enable() if was_on else gc.disable()
    try:
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        assert gc.isenabled() == was_on
    finally:
        gc.enable()
