"""What the compiler made of a kernel, and what would let it do better."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import field, frozen

from rrfunc.emulator.static import Mix, Resources, main_loop, resources
from rrfunc.errors import Error
from rrfunc.ir.expressions import ONE, Argument, Literal
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import WIDEST_ACCESS, Parameter
from rrfunc.targets import Amd, as_target

if TYPE_CHECKING:
    from rrfunc.emulator import Profile
    from rrfunc.runtime.kernel import Kernel


@frozen(slots=False)
class Report:
    """`resources`, `spills` and `main_loop` are read from amdgcn assembly, and are None on other targets.

    `spills` and `profile` cover all the launches. The other figures are the main one's.
    """

    name: str
    target: str
    schedule: Schedule
    launches: int
    workgroup_size: int
    lds_bytes: int
    resources: Resources | None
    spills: int | None
    """Registers spilled, vector and scalar."""
    main_loop: Mix | None
    compile_seconds: float
    from_cache: bool
    hints: tuple[str, ...]
    to_profile: "Kernel | None" = field(eq=False, repr=False)

    @property
    def profile(self) -> "Profile | None":
        """The emulator's, for the schedule's problem or else sizes of 4096. None if no such call can be modelled."""
        return self._modelled[1] if self._modelled else None

    @cached_property
    def _modelled(self) -> "tuple[tuple[int, ...], Profile] | None":
        try:
            return self.to_profile.caller.example_profile() if self.to_profile else None
        except (Error, MemoryError, ValueError):  # The last two are NumPy's refusals of a size.
            return None

    def __str__(self) -> str:
        rows = [("kernel", f"{self.name} for {self.target}"), ("schedule", repr(self.schedule))]
        if self.launches > 1:
            rows.append(("launches", str(self.launches)))
        rows.append(("workgroup", f"{self.workgroup_size} threads, {self.lds_bytes} bytes of LDS"))
        if used := self.resources:
            rows.append(
                ("registers", f"{used.vgprs} VGPR, {used.agprs} AGPR, {used.sgprs} SGPR, {self.spills} spilled")
            )
        if self.main_loop:
            rows.append(("main loop", str(self.main_loop)))
        if self._modelled:
            rows.append(("modelled", _summary(*self._modelled)))
        if self.compile_seconds:
            rows.append(("compiled", f"in {self.compile_seconds * 1e3:.0f} ms{', from the cache' * self.from_cache}"))
        rows += [("hint", hint) for hint in self.hints]
        return "\n".join(f"{title + ':':<11}{text}" for title, text in rows)


def report_of(kernel: "Kernel") -> Report:
    manifest, is_amd = kernel.manifest, isinstance(as_target(kernel.target), Amd)
    used = [resources(kernel.assembly, each.symbol) for each in manifest.launches] if is_amd else []
    return Report(
        manifest.name,
        manifest.target,
        manifest.schedule,
        len(manifest.launches),
        manifest.workgroup_size,
        manifest.lds_bytes,
        used[len(manifest.earlier)] if is_amd else None,
        sum(each.vgpr_spills + each.sgpr_spills for each in used) if is_amd else None,
        main_loop(kernel.assembly, manifest.symbol) if is_amd else None,
        kernel.seconds,
        kernel.from_cache,
        tuple(hint for each in manifest.parameters if each.role in ("input", "output") for hint in _hints(each)),
        kernel if is_amd else None,
    )


def _summary(shape: tuple[int, ...], profile: "Profile") -> str:
    parts = [f"{profile.cycles:,.0f} cycles for a result of shape {shape}"]
    if profile.loop and profile.loop.occupancy:
        parts.append(f"main loop {profile.loop.cycles:,.0f} cycles/iteration, matrix pipe {profile.loop.occupancy:.1%}")
    return "; ".join([*parts, f"{len(profile.bank_conflicts) or 'no'} instructions with LDS bank conflicts"])


def _hints(parameter: Parameter) -> Iterator[str]:
    label = f"{parameter.label} (see Command.with_outputs)" if parameter.role == "output" else parameter.label
    sizes = parameter.sizes
    if all(size is ONE for size in sizes):
        return
    if parameter.large:
        yield f"{label}: without large=True, addresses would take 32 bits"
    if ONE not in parameter.strides:
        yield f"{label}: with a stride of 1, neighbouring elements would move together"
        return
    axis = parameter.strides.index(ONE)
    wanted = 4 if parameter.part == "scales" else WIDEST_ACCESS
    size, elements = sizes[axis], wanted * 8 // (4 if parameter.bits < 8 else parameter.bits)
    multiple = size.multiple if isinstance(size, Argument) else size.value if isinstance(size, Literal) else elements
    if parameter.align < wanted:
        yield f"{label}: with align={wanted}, each access would move {wanted} bytes"
    elif multiple % elements and not parameter.layout:
        yield f"{label}: with a multiple of {elements} along axis {axis}, the edge would need no narrow accesses"
