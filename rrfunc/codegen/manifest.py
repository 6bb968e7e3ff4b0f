"""All that a launch needs to know of a kernel."""

from attrs import frozen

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
class Manifest:
    """`grid` counts workgroups. If an output has no elements, there is nothing to launch."""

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
    launches: tuple[tuple[str, Expr, int], ...] = ()
    """If there are several, in order: the symbol, the workgroups (the source of an argument) and their size.

    The one with the kernel's own `symbol` takes `grid` and `lds_bytes`.
    """
