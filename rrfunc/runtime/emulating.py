"""A call's launches on the emulator, which knows of only one at a time."""

from typing import TYPE_CHECKING

from rrfunc import emulator
from rrfunc.arrays.binding.binder import Binding
from rrfunc.errors import LimitError
from rrfunc.runtime.argument_block import LaunchIndices
from rrfunc.runtime.devices.emulator import Emulator

if TYPE_CHECKING:
    from rrfunc.runtime.kernel import Kernel

_UNWRITTEN = 0xFF
"""Floats of these bytes are NaN, so a read of scratch that no launch has stored shows in the result."""


class EmulatedCall:
    """`call` has every array, scratch included, and all the launches work on those."""

    def __init__(self, kernel: "Kernel", indices: LaunchIndices, call: Binding) -> None:
        manifest, computed = kernel.manifest, indices.arguments(call.values)
        given: dict[object, object] = {name: view.raw() for name, view in call.views.items()}
        given |= {name: scalar[()] for name, scalar in call.scalars.items()}
        self._arguments = [
            computed[at] if at in computed else given[each.source] for at, each in enumerate(manifest.arguments)
        ]
        self._assembly, self._main = kernel.assembly, len(manifest.earlier)
        self._grids = [(launch.symbol, grid) for launch, grid in indices.grids(call.values)]
        self._scratch = [call.views[each.name] for each in manifest.parameters if each.role == "scratch"]

    def run(self, device: Emulator) -> None:
        for view in self._scratch:
            view.memory()[0][:] = _UNWRITTEN
        try:
            for place, (symbol, grid) in enumerate(self._grids):
                emulator.launch(
                    self._assembly,
                    grid,
                    self._arguments,
                    kernel=symbol,
                    max_work=device.max_work,
                    checks=device.checks,
                    seed=device.seed,
                    workgroups=device.workgroups if place == self._main else None,
                )
        except LimitError as error:
            if "max_work" not in str(error):
                raise
            raise LimitError(f"{error}, as in device=rr.Emulator({device.target!r}, max_work=None)") from None

    def profile(self) -> "emulator.Profile":
        parts = [emulator.profile(self._assembly, grid, self._arguments, kernel=each) for each, grid in self._grids]
        return parts.pop(self._main).with_others(parts)

    def estimate(self) -> "emulator.Estimate":
        parts = [emulator.estimate(self._assembly, grid, self._arguments, kernel=each) for each, grid in self._grids]
        return parts.pop(self._main).with_others(parts)
