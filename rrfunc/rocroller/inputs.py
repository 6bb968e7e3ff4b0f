"""The arrays that a job runs on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rrfunc.arrays.binding.allocation import fitting_strides, numpy_array
from rrfunc.arrays.binding.samples import placed
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import Array, Geometry
from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import LimitError
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.dtypes import DataType, e8m0
from rrfunc.rocroller.job import Job
from rrfunc.rocroller.problem import Matrix, Operand, Problem
from rrfunc.rocroller.values import normal_parameters
from rrfunc.tuning.samples import UNIT_SCALE, exact_elements, exact_operand, limits_of, real_values, uninitialised

SEED = 31415
ELEMENT_LIMIT = 1 << 31
UNWRITTEN = 0x7B
"""Every byte of D before a launch. In each type of 16 bits or more it is a finite value far from any result."""


class Side(NamedTuple):
    """An operand as rows x K, where a row is one of A's rows or B's columns."""

    elements: Array
    codes: Array | None
    block: int
    single_scale: float

    def values(self, rows: slice) -> Array:
        codes = None if self.codes is None else self.codes[rows]
        return real_values(self.elements[rows], codes, self.block) * self.single_scale


class Inputs(NamedTuple):
    a: Side
    b: Side
    c: Array
    arguments: tuple[Any, ...]
    """The same values, stored as the kernel reads them."""


def make_inputs(job: Job, parameters: tuple[Parameter, ...]) -> Inputs:
    problem, options, random = job.problem, job.options, np.random.default_rng(SEED)
    m, n, k = problem.sizes
    if (elements := m * k + k * n + m * n) > ELEMENT_LIMIT:
        raise LimitError(
            f"A, B and C have {elements:,} elements, and data is made for at most {ELEMENT_LIMIT:,}; use smaller sizes"
        )
    a = _side(random, problem, problem.a, m, options.initMode_A)
    b = _side(random, problem, problem.b, n, options.initMode_B)
    c = exact_elements(random, (n, m), problem.c.dtype)
    if options.initMode_C:
        c = _initialised(random, (n, m), problem.c.dtype, options.initMode_C)
    elif problem.beta == 0 and problem.c.dtype.specials != "none":
        c[...] = np.nan
    values: list[Any] = [*_values(problem.a, a), *_values(problem.b, b), c.T, problem.alpha, problem.beta]
    inputs, arguments = [each for each in parameters if each.role == "input"], list[Any]()
    for parameter, value, matrix in zip(inputs, values, problem.arguments(), strict=True):
        if isinstance(matrix, Matrix) and matrix.dtype.bits < 8 and not matrix.layout:
            arguments.append(Stored.of(value, matrix.unit_axis))
        else:
            arguments.append(placed(parameter, value, 0) if isinstance(matrix, Matrix) else value)
    return Inputs(a, b, c.T, tuple(arguments))


def arguments_to_model(problem: Problem, parameters: tuple[Parameter, ...]) -> list[Any]:
    """The cycle model reads no array, so these cost nothing to make."""
    numbers = iter([*filter(None, (problem.a.single_scale, problem.b.single_scale)), problem.alpha, problem.beta])
    given = zip((each for each in parameters if each.role == "input"), problem.arguments(), strict=True)
    return [
        uninitialised(parameter, each.shape) if isinstance(each, Matrix) else next(numbers) for parameter, each in given
    ]


def unwritten_result(problem: Problem, manifest: Manifest) -> Array:
    (parameter,) = (each for each in manifest.parameters if each.role == "output")
    strides = fitting_strides(parameter, problem.d.shape)
    result = numpy_array(Geometry(parameter.dtype, parameter.bits, problem.d.shape, strides), zeroed=False)
    result.view(f"u{result.itemsize}")[...] = unwritten_code(result)
    return result


def unwritten_code(result: Array) -> int:
    return int.from_bytes(bytes([UNWRITTEN]) * result.itemsize)


def _values(operand: Operand, side: Side) -> Iterator[Any]:
    for rows in (side.elements, None if side.codes is None else side.codes.view(e8m0.numpy)):
        if rows is not None:
            yield rows if operand.data.k_axis else rows.T
    if operand.single_scale is not None:
        yield operand.single_scale


def _side(random: np.random.Generator, problem: Problem, operand: Operand, rows: int, mode: str | None) -> Side:
    shape, dtype = (rows, problem.sizes[2]), operand.data.dtype
    elements, codes = exact_operand(
        random, shape, dtype, problem.sum_precision, problem.block if operand.scales else None
    )
    if mode:
        elements = _initialised(random, shape, dtype, mode)
        if codes is not None and mode in ("Identity", "Ones", "Zeros"):
            codes[...] = UNIT_SCALE
    return Side(elements, codes, problem.block, operand.single_scale or 1.0)


def _initialised(random: np.random.Generator, shape: tuple[int, int], dtype: DataType, mode: str) -> Array:
    largest = limits_of(dtype).largest
    values: Array
    match mode:
        case "Ones" | "Zeros":
            values = np.full(shape, mode == "Ones", np.float32)
        case "Identity":
            values = np.eye(*shape, dtype=np.float32)
        case _ if normal := normal_parameters(mode):
            values = random.normal(*normal, shape)
        case "TrigonometricFromFloat":
            values = np.cos(random.uniform(0, 2 * np.pi, shape))
        case "BoundedAlternatingSign":
            values = random.random(shape) * (-1) ** np.arange(shape[1])
        case "Unbounded":
            # Any wider, and sums of products would leave single precision.
            values = random.uniform(-1, 1, shape) * min(largest, 2.0**16)
        case _:
            values = random.uniform(-1, 1, shape)
    return np.clip(values if dtype.is_float else np.rint(values), -largest, largest).astype(dtype.numpy)
