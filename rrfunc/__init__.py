"""A functional GPU kernel compiler. Each public name is imported when it is first used."""

import time
from importlib import import_module
from typing import TYPE_CHECKING

from rrfunc import forks  # First, since a fork must wait for any later import.

if TYPE_CHECKING:
    from rrfunc import emulator, ir, testing
    from rrfunc.arrays.arranging import apply_layout, pad_for_layout, undo_layout
    from rrfunc.arrays.block_scaled import BlockScaled
    from rrfunc.arrays.packing import pack, unpack
    from rrfunc.arrays.quantize import quantize
    from rrfunc.arrays.stored import Stored
    from rrfunc.errors import (
        ArgumentError,
        CommandError,
        DeviceError,
        EmulatorError,
        Error,
        FormatError,
        GraphError,
        InterpreterError,
        LimitError,
        ScheduleError,
        TargetError,
        UnsupportedError,
    )
    from rrfunc.frontend import Command, Scalar, ScaledTensor, Tensor, trace, translate
    from rrfunc.frontend import operations as ops
    from rrfunc.frontend.functions import (
        abs,
        block_scale,
        clip,
        exp,
        exp2,
        fma,
        gelu,
        isnan,
        log,
        logical_and,
        logical_not,
        logical_or,
        maximum,
        minimum,
        random_bits,
        random_number,
        random_state,
        relu,
        sigmoid,
        silu,
        sqrt,
        stochastic_round,
        tanh,
        where,
    )
    from rrfunc.interpreter import interpret
    from rrfunc.ir.forms.difference import diff
    from rrfunc.ir.forms.dot import to_dot
    from rrfunc.ir.forms.saving import load_graph, save_graph
    from rrfunc.ir.graph import KernelGraph
    from rrfunc.ir.schedule import Schedule
    from rrfunc.ir.verify import verify
    from rrfunc.library.matmul import matmul
    from rrfunc.numerics.dtypes import (
        DataType,
        bf6,
        bf8,
        bf8_fnuz,
        bf16,
        bool_,
        e8m0,
        f16,
        f32,
        f64,
        fp4,
        fp6,
        fp8,
        fp8_fnuz,
        i8,
        i16,
        i32,
        i64,
        u8,
        u16,
        u32,
        u64,
    )
    from rrfunc.numerics.layouts import Layout, pre_swizzle_scale, pre_swizzle_scale_gfx950, pre_tile
    from rrfunc.passes.declaration import declare_pass
    from rrfunc.passes.default import default_pipeline
    from rrfunc.passes.pipeline import Pipeline
    from rrfunc.runtime.compiling import compile
    from rrfunc.runtime.devices.arrays import DeviceArray, to_device
    from rrfunc.runtime.devices.emulator import Emulator
    from rrfunc.runtime.jit import Jit, jit
    from rrfunc.runtime.kernel import Kernel, load
    from rrfunc.torch.operator import torch_op
    from rrfunc.tuning.autotune import autotune
    from rrfunc.tuning.bulk import compile_many

__version__ = "0.1.0"
_IMPORTED_AT = time.time_ns()

_SUBMODULES = {"emulator": "emulator", "ir": "ir", "ops": "frontend.operations", "testing": "testing"}
_NAMES = {
    "errors": (
        "ArgumentError CommandError DeviceError EmulatorError Error FormatError GraphError InterpreterError"
        " LimitError ScheduleError TargetError UnsupportedError"
    ),
    "frontend": "Command Scalar ScaledTensor Tensor trace translate",
    "frontend.functions": (
        "abs block_scale clip exp exp2 fma gelu isnan log logical_and logical_not logical_or maximum minimum"
        " random_bits random_number random_state relu sigmoid silu sqrt stochastic_round tanh where"
    ),
    "library.matmul": "matmul",
    "tuning.autotune": "autotune",
    "tuning.bulk": "compile_many",
    "interpreter": "interpret",
    "ir.forms.difference": "diff",
    "ir.forms.dot": "to_dot",
    "ir.forms.saving": "load_graph save_graph",
    "ir.graph": "KernelGraph",
    "ir.schedule": "Schedule",
    "ir.verify": "verify",
    "arrays.arranging": "apply_layout pad_for_layout undo_layout",
    "arrays.block_scaled": "BlockScaled",
    "numerics.dtypes": (
        "DataType bf6 bf8 bf8_fnuz bf16 bool_ e8m0 f16 f32 f64 fp4 fp6 fp8 fp8_fnuz i8 i16 i32 i64 u8 u16 u32 u64"
    ),
    "numerics.layouts": "Layout pre_swizzle_scale pre_swizzle_scale_gfx950 pre_tile",
    "arrays.packing": "pack unpack",
    "arrays.quantize": "quantize",
    "arrays.stored": "Stored",
    "passes.declaration": "declare_pass",
    "passes.default": "default_pipeline",
    "passes.pipeline": "Pipeline",
    "runtime.compiling": "compile",
    "runtime.devices.arrays": "DeviceArray to_device",
    "runtime.devices.emulator": "Emulator",
    "runtime.jit": "Jit jit",
    "runtime.kernel": "Kernel load",
    "torch.operator": "torch_op",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        value: object = import_module(f"{__name__}.{_SUBMODULES[name]}")
    elif name in _HOMES:
        value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES, "__version__"])
