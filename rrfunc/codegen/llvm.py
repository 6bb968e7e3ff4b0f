"""Runs LLVM's back end, through llvmlite."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rrfunc.codegen import far_jumps, gfx950, gfx1250
from rrfunc.codegen.linker import link
from rrfunc.errors import GraphError
from rrfunc.forks import held_across_forks
from rrfunc.targets import Nvidia, Target, as_target

OPTIONS = (
    # Without this, each accumulator is carried round the loop element by element, through copies.
    "-amdgpu-codegenprepare-break-large-phis=0",
    # A loop with two exits would otherwise be rebuilt around flags, with copies of every accumulator.
    "-structurizecfg-skip-uniform-regions",
    # The passes have already shared and hoisted what these would, and they take a third of the time.
    "-amdgpu-scalar-ir-passes=0",
    "-amdgpu-atomic-optimizer-strategy=None",
    # LLVM 22 drops a zero extension that follows a sign extension when it folds both into one operand.
    "-amdgpu-sdwa-peephole=0",
    "-enable-post-misched=0",
)
_KEEP_ORDER = {"-enable-misched": 0, "-disable-machine-sink": 1}
"""The passes choose the order, and LLVM only takes time to undo it. Other users of llvmlite get these back."""
_KEEP_PLACE = {"-disable-machine-licm": 1}
"""On amdgcn it would hoist half-made descriptors out of a Stream-K loop, and spill them."""
_NO_POISON = {"-enable-poison-reuse-guard": 0}
"""No index here is ever poison. NVPTX's strength reduction would take minutes to prove that of a long kernel."""
QUICK_ALLOCATION = '"rrfunc-quick-allocation"'
"""A kernel's attribute, for one that is sure to spill. LLVM's usual allocator would take minutes over it.

LLVM has one allocator for a whole module, so the other launches get the quick one too.
"""
_MIXED_BYTES = re.compile(r"wgmma\.mma_async\S*\.(s8\.u8|u8\.s8)")
_emitting = held_across_forks(threading.RLock())


@cache
def _binding() -> Any:
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for option in OPTIONS:
        binding.set_option("rrfunc", option)
    return binding


@cache
def _machine(target: Target, features: str) -> Any:
    if isinstance(target, Nvidia):
        nvptx = _binding().Target.from_triple("nvptx64-nvidia-cuda")
        return nvptx.create_target_machine(cpu=target.name, features=features, opt=1)
    triple = _binding().Target.from_triple("amdgcn-amd-amdhsa")
    return triple.create_target_machine(cpu=target.name, features=features, opt=3, reloc="pic", codemodel="small")


def _features(llvm_ir: str, target: Target) -> str:
    if isinstance(target, Nvidia):
        # A driver refuses PTX that is newer than itself. 8.0 is the first to have sm_90a.
        return "+ptx84" if _MIXED_BYTES.search(llvm_ir) else "+ptx80"
    # LLVM 22 mistakes some sums of a product of bytes for a dot product, and counts the product twice.
    return "-dot1-insts,-dot8-insts"


def _parsed(llvm_ir: str, machine: Any) -> Any:
    """Emitting changes a module, so each use parses its own, in a context that is freed with it."""
    binding = _binding()
    try:
        module = binding.parse_assembly(llvm_ir, binding.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise GraphError(
            f"LLVM refuses the code made from this graph; see what rr.verify says of it: {error}"
        ) from None
    return module


@contextmanager
def _switched(options: dict[str, int]) -> Iterator[None]:
    with _emitting:
        for name, value in options.items():
            _binding().set_option("rrfunc", f"{name}={value}")
        try:
            yield
        finally:
            for name, value in options.items():
                _binding().set_option("rrfunc", f"{name}={1 - value}")


def _emit(llvm_ir: str, target: Target, method: str) -> Any:
    machine = _machine(target, _features(llvm_ir, target))

    def emitted(text: str, options: dict[str, int]) -> Any:
        with _switched(options):
            return getattr(machine, method)(_parsed(text, machine))

    if isinstance(target, Nvidia):
        return emitted(llvm_ir, _KEEP_ORDER | _NO_POISON)
    options = _KEEP_ORDER | _KEEP_PLACE | ({"-optimize-regalloc": 0} if QUICK_ALLOCATION in llvm_ir else {})
    if target.name == "gfx1250":
        far_jumps.refuse_added_pc(code := emitted(gfx1250.prepare_module(llvm_ir), options | gfx1250.options(llvm_ir)))
        return code
    text = gfx950.prepare_module(llvm_ir)
    if far_jumps.is_likely(text) or far_jumps.has_far_jump(code := emitted(text, options)):
        code = emitted(text, options | far_jumps.NO_CONDITION_ACROSS_BRANCHES)
    return code if text == llvm_ir else gfx950.finish(code)


def relocatable(llvm_ir: str, target: Target | str) -> bytes:
    target = as_target(target)
    made = bytes(_emit(llvm_ir, target, "emit_object"))
    return gfx1250.finish_object(made) if target.name == "gfx1250" else made


def code_object(llvm_ir: str, target: Target | str) -> bytes:
    """For NVIDIA it is PTX, which the driver assembles."""
    if isinstance(as_target(target), Nvidia):
        return assembly(llvm_ir, target).encode()
    return link(relocatable(llvm_ir, target))


def assembly(llvm_ir: str, target: Target | str) -> str:
    target = as_target(target)
    made = str(_emit(llvm_ir, target, "emit_assembly"))
    return gfx1250.finish_listing(made) if target.name == "gfx1250" else made
