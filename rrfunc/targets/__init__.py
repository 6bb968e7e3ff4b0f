"""One frozen description for each GPU."""

import copyreg

from rrfunc.errors import TargetError
from rrfunc.targets.amd import AMD_TARGETS, Amd, Cdna, Gfx12
from rrfunc.targets.instructions import SCALE_BLOCK, Instruction
from rrfunc.targets.nvidia import NVIDIA_TARGETS, Mma, Nvidia
from rrfunc.targets.target import Target

__all__ = ["SCALE_BLOCK", "TARGETS", "Amd", "Cdna", "Gfx12", "Instruction", "Mma", "Nvidia", "Target", "as_target"]

TARGETS: dict[str, Target] = {target.name: target for target in AMD_TARGETS + NVIDIA_TARGETS}


def as_target(target: Target | str) -> Target:
    if isinstance(target, Target):
        return target
    if not isinstance(target, str) or target not in TARGETS:
        raise TargetError(f"unknown target {target!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[target]


# Targets are compared by identity, so a copy or a pickle must give the same object.
for _kind in {type(each) for each in TARGETS.values()}:
    copyreg.pickle(_kind, lambda target: (as_target, (target.name,)))
