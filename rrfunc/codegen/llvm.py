"""Runs LLVM's back end, through llvmlite."""

from functools import cache
from typing import Any

from rrfunc.codegen.linker import link
from rrfunc.errors import GraphError
from rrfunc.targets import Target, as_target

OPTIONS = (
    # Without this, each accumulator is carried round the loop element by element, through copies.
    "-amdgpu-codegenprepare-break-large-phis=0",
    # A loop with two exits would otherwise be rebuilt around flags, with copies of every accumulator.
    "-structurizecfg-skip-uniform-regions",
    # The passes have already shared and hoisted what these would, and they take a third of the time.
    "-amdgpu-scalar-ir-passes=0",
    # It would move prefetches down past a branch, to their first use.
    "-disable-machine-sink",
    "-amdgpu-atomic-optimizer-strategy=None",
    # LLVM 22 drops a zero extension that follows a sign extension when it folds both into one operand.
    "-amdgpu-sdwa-peephole=0",
)


@cache
def _binding() -> Any:
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for option in OPTIONS:
        binding.set_option("rrfunc", option)
    return binding


@cache
def _machine(target: Target) -> Any:
    triple = _binding().Target.from_triple("amdgcn-amd-amdhsa")
    return triple.create_target_machine(cpu=target.name, opt=3, reloc="pic", codemodel="small")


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


def relocatable(llvm_ir: str, target: Target | str) -> bytes:
    machine = _machine(as_target(target))
    return bytes(machine.emit_object(_parsed(llvm_ir, machine)))


def code_object(llvm_ir: str, target: Target | str) -> bytes:
    return link(relocatable(llvm_ir, target))


def assembly(llvm_ir: str, target: Target | str) -> str:
    machine = _machine(as_target(target))
    return str(machine.emit_assembly(_parsed(llvm_ir, machine)))
