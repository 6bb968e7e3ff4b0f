"""All that a launch needs to know of a kernel."""

from typing import Any, TypeAlias

from attrs import asdict, frozen

from rrfunc.errors import FormatError
from rrfunc.ir.expressions import Expr
from rrfunc.ir.hopper_layouts import TensorMap
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Assumption, Parameter
from rrfunc.numerics.dtypes import DataType

CODE_OBJECT_VERSION = '!llvm.module.flags = !{!99}\n!99 = !{i32 1, !"amdhsa_code_object_version", i32 500}\n'
"""It ends an AMD kernel's LLVM text, unless rrfunc 0.1.0 wrote that. Version 6 would need ROCm 6.3."""


@frozen
class KernelArgument:
    """One of the kernel's arguments, at `offset` bytes into their block.

    `source` is an index for the host to compute, or names the parameter whose pointer (as u64) or value it is.
    """

    source: str | Expr
    dtype: DataType
    offset: int


@frozen
class Launch:
    """One entry point of the code object. `grid` counts workgroups, and a launch with none is left out."""

    symbol: str
    grid: tuple[Expr, ...]
    workgroup_size: int
    lds_bytes: int


@frozen
class Manifest:
    """`symbol`, `grid`, `workgroup_size` and `lds_bytes` are the main launch's. Every launch takes all the `arguments`.

    If an output has no elements, there is nothing to launch.
    """

    name: str
    symbol: str
    target: str
    schedule: Schedule
    parameters: tuple[Parameter, ...]
    assumptions: tuple[Assumption, ...]
    arguments: tuple[KernelArgument, ...]
    grid: tuple[Expr, ...]
    workgroup_size: int
    lds_bytes: int
    tensor_maps: tuple[TensorMap, ...] = ()
    """The driver passes these after `arguments`, among whose sources are all their sizes and strides."""
    earlier: tuple[Launch, ...] = ()
    later: tuple[Launch, ...] = ()

    @property
    def launches(self) -> tuple[Launch, ...]:
        """All of them, in order."""
        return *self.earlier, Launch(self.symbol, self.grid, self.workgroup_size, self.lds_bytes), *self.later

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self, recurse=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older pickle lacks the later fields, and has `launches`."""
        fields = dict(state)
        others = other_launches(fields["symbol"], fields.pop("launches", ()))
        Manifest.__init__(self, **others | fields)


Version1Launches: TypeAlias = tuple[tuple[str, Expr, int], ...]
"""Each launch's symbol, workgroups and their size, or nothing if there was only one. Only the main one had LDS."""


def other_launches(symbol: str, launches: Version1Launches) -> dict[str, Any]:
    """The `earlier` and `later` of a manifest of version 1."""
    symbols = [each for each, _, _ in launches] or [symbol]
    if symbol not in symbols:
        raise FormatError(f"the manifest's launches lack its symbol, {symbol!r:.80}")
    main, records = symbols.index(symbol), tuple(Launch(each, (count,), size, 0) for each, count, size in launches)
    return {"earlier": records[:main], "later": records[main + 1 :]}
