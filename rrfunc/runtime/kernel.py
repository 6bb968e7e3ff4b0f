"""A compiled kernel. Making one loads neither NumPy nor a driver; calling it does."""

import os
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs

from rrfunc.codegen.manifest import CODE_OBJECT_VERSION, Manifest
from rrfunc.errors import ArgumentError
from rrfunc.ir.schedule import Schedule
from rrfunc.runtime.cache import cached
from rrfunc.targets import as_target

if TYPE_CHECKING:
    from rrfunc.emulator import Estimate, Profile
    from rrfunc.runtime.calling import Caller
    from rrfunc.runtime.devices.choice import DeviceName
    from rrfunc.runtime.report import Report


class Kernel:
    """The code object and the assembly are made from `llvm_ir` when first wanted, unless they are given.

    `seconds` is the time spent compiling so far, and `from_cache` whether the disk cache supplied everything.
    """

    def __init__(
        self,
        manifest: Manifest,
        llvm_ir: str,
        code_object: bytes | None = None,
        assembly: str | None = None,
        seconds: float = 0.0,
        from_cache: bool = False,
    ) -> None:
        if not (isinstance(manifest, Manifest) and isinstance(llvm_ir, str)):
            raise ArgumentError("a Kernel is made from a manifest and LLVM text; use rr.compile or rr.load")
        for each in (manifest.schedule, *manifest.parameters):
            _add_later_fields(each)
        if llvm_ir.startswith('target triple = "amdgcn') and CODE_OBJECT_VERSION not in llvm_ir:
            from rrfunc.runtime.mending import Code, mended

            llvm_ir, code_object, assembly = mended(Code(llvm_ir, code_object, assembly))
        self.manifest, self.llvm_ir, self.seconds, self.from_cache = manifest, llvm_ir, seconds, from_cache
        self._code_object, self._assembly = code_object, assembly

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def target(self) -> str:
        return self.manifest.target

    @property
    def schedule(self) -> Schedule:
        """With every field that the compiler chose."""
        return self.manifest.schedule

    @property
    def code_object(self) -> bytes:
        if self._code_object is None:
            self._code_object = self._through_llvm("code_object", timed=True)
        return self._code_object

    @property
    def assembly(self) -> str:
        if self._assembly is None:
            self._assembly = self._through_llvm("assembly", timed=self._code_object is None).decode()
        return self._assembly

    @cached_property
    def report(self) -> "Report":
        from rrfunc.runtime.report import report_of

        return report_of(self)

    @cached_property
    def caller(self) -> "Caller":
        from rrfunc.runtime.calling import Caller

        return Caller(self)

    def __call__(self, *arguments: Any, out: Any = None, device: "DeviceName" = None, stream: Any = None) -> Any:
        """Launch it, and return its output, or a tuple of them."""
        return self.caller.call(arguments, out, device, stream)

    def profile(self, *arguments: Any, out: Any = None) -> "Profile":
        """The emulator's counts and modelled cycles for this call, of any size. Nothing is run or changed."""
        return self.caller.to_model(arguments, out).profile()

    def estimate(self, *arguments: Any, out: Any = None) -> "Estimate":
        """What it would cost to emulate this call."""
        return self.caller.to_model(arguments, out).estimate()

    def time(self, *arguments: Any, out: Any = None, device: "DeviceName" = None, launches: int = 20) -> float:
        """The mean seconds of one call on a GPU, by its events, after a first that is not timed."""
        return self.caller.time(arguments, out, device, launches)

    def save(self, path: str | os.PathLike[str]) -> None:
        from rrfunc.runtime.bundle import Bundle, save_bundle

        save_bundle(Bundle(self.manifest, self.llvm_ir, self.code_object, self.assembly), path)

    def _through_llvm(self, product: str, timed: bool) -> bytes:
        def build() -> bytes:
            from rrfunc.codegen import llvm

            self.from_cache &= not timed
            target = as_target(self.target)
            if product == "assembly":
                return llvm.assembly(self.llvm_ir, target).encode()
            return llvm.code_object(self.llvm_ir, target)

        start = time.perf_counter()
        content = cached((product, self.target, self.llvm_ir), build)
        if timed and self._assembly is None:
            self.seconds += time.perf_counter() - start
        return content

    def __reduce__(self) -> tuple[Callable[..., "Kernel"], tuple[Any, ...]]:
        return Kernel, (self.manifest, self.llvm_ir, self._code_object, self._assembly, self.seconds, self.from_cache)

    def __repr__(self) -> str:
        labels = dict.fromkeys(
            each.label for each in self.manifest.parameters if each.role == "input" and each.part != "scales"
        )
        return f"<Kernel {self.name}({', '.join(labels)}) for {self.target}>"


def _add_later_fields(instance: Any) -> None:
    """A pickle restores only the fields that there were."""
    for field in attrs.fields(type(instance)):
        if not hasattr(instance, field.name):
            object.__setattr__(instance, field.name, field.default)


def load(path: str | os.PathLike[str]) -> Kernel:
    """A kernel that `Kernel.save` wrote. Trust the file as you would a program."""
    from rrfunc.runtime.bundle import load_bundle

    return Kernel(*load_bundle(path))
