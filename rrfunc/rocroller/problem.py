"""The computation that the problem and type options describe."""

import math
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from rrfunc.arrays.stored import ROW_ALIGNMENT
from rrfunc.errors import ArgumentError
from rrfunc.frontend import Command, Scalar, Tensor, trace
from rrfunc.frontend.functions import block_scale, fma, where
from rrfunc.frontend.operations import Product
from rrfunc.frontend.traced import Traced
from rrfunc.ir.signature import SIZE_LIMIT, SPAN_LIMIT
from rrfunc.numerics import dtypes
from rrfunc.numerics.dtypes import DataType, e8m0, f32, f64, i32
from rrfunc.numerics.layouts import Layout, pre_swizzle_scale, pre_swizzle_scale_gfx950, pre_tile
from rrfunc.rocroller.options import Options
from rrfunc.targets import SCALE_BLOCK, Amd, Target, as_target

SCALES_IN_A_DWORD = 4
SCALE_UNIT_BYTES = 256
"""What a wave takes in one load of a dword for each lane."""

_OUR_NAMES = {"float": "f32", "half": "f16", "double": "f64", "int8": "i8", "int32": "i32"}


@frozen
class Matrix:
    """How one array is stored: dense, with `unit_axis` contiguous, or else in `layout`."""

    label: str
    dtype: DataType
    shape: tuple[int, int]
    unit_axis: int
    layout: Layout | None = None
    k_axis: int | None = None

    def tensor(self, k_multiple: int = 1) -> Tensor:
        """Assumes lines of whole 16-byte pieces, or as near to that as this shape allows."""
        lines, length = self.shape[1 - self.unit_axis], self.shape[self.unit_axis]
        if self.layout:
            lines, length = self.layout.stored_shape(*(self.shape if self.k_axis else self.shape[::-1]))
        align = max(math.gcd(length * self.dtype.bits, 8 * ROW_ALIGNMENT) // 8, 1)
        large = max(self.shape) > SIZE_LIMIT or lines * (length * self.dtype.bits // 8 + ROW_ALIGNMENT) > SPAN_LIMIT
        strides = (None, 1) if self.layout or self.unit_axis else (1, None)
        k_axis = self.k_axis if self.layout else None
        tensor = Tensor(self.dtype, 2, None, strides, align, None, large, self.layout, k_axis, self.label)
        multiples = [1, 1]
        # A later run pads the lines of its scales, so that any K will do.
        if self.dtype is not e8m0 and not self.layout:
            multiples[self.unit_axis] = math.gcd(tensor.stride_multiple(self.dtype.bits), length)
        if self.k_axis is not None:
            multiples[self.k_axis] = math.lcm(multiples[self.k_axis], k_multiple)
        return evolve(tensor, multiples=tuple(multiples))


@frozen
class Operand:
    """A or B, with a matrix of scales, one scale, or neither."""

    data: Matrix
    scales: Matrix | None
    single_scale: float | None

    @property
    def is_scaled(self) -> bool:
        return self.scales is not None or self.single_scale is not None


@frozen
class Problem:
    target: Target
    sizes: tuple[int, int, int]
    a: Operand
    b: Operand
    c: Matrix
    d: Matrix
    accumulator: DataType
    block: int
    alpha: float
    beta: float
    beta_in_fma: bool
    k_multiple: int

    @property
    def working_type(self) -> DataType:
        """Of alpha, beta and the arithmetic that they take part in."""
        if self.accumulator.is_integer and self.d.dtype.is_integer and self.c.dtype.is_integer:
            return i32
        return f64 if self.accumulator is f64 or self.accumulator.is_integer else f32

    @property
    def sum_precision(self) -> DataType:
        """A type no more precise than the sums are. NVIDIA's instructions for 8-bit floats keep only about 14 bits."""
        are_bytes = all(each.data.dtype.is_float and each.data.dtype.bits == 8 for each in (self.a, self.b))
        return (
            dtypes.f16
            if are_bytes and self.accumulator is f32 and not isinstance(self.target, Amd)
            else self.accumulator
        )

    def command(self) -> Command:
        def gemm(*arguments: Traced) -> Traced:
            waiting = iter(arguments)
            a, b = self._operand(self.a, waiting), self._operand(self.b, waiting)
            c, alpha, beta = waiting
            product = a.recording.add(Product(a.tag, b.tag, self.accumulator)).astype(self.working_type)
            c = where(beta == 0, 0, c.astype(self.working_type))
            if self.working_type is i32:
                d: Traced = alpha * product + beta * c
            else:
                d = fma(beta, c, alpha * product) if self.beta_in_fma else fma(alpha, product, beta * c)
            return d.astype(self.d.dtype)

        specs = [self._tensor(each) if isinstance(each, Matrix) else each for each in self.arguments()]
        return trace(gemm, *specs).with_outputs([self.d.tensor()])

    def _tensor(self, matrix: Matrix) -> Tensor:
        if matrix.dtype is not e8m0:
            return matrix.tensor(self.k_multiple)
        return matrix.tensor(1 if self.k_multiple % self.block else self.k_multiple // self.block)

    def _operand(self, operand: Operand, waiting: Iterator[Traced]) -> Traced:
        data = next(waiting)
        if not operand.is_scaled:
            return data
        return block_scale(data, next(waiting), operand.data.k_axis if operand.scales else None, self.block)

    def arguments(self) -> Iterator[Matrix | Scalar]:
        for operand in (self.a, self.b):
            yield operand.data
            if operand.is_scaled:
                yield operand.scales or Scalar(e8m0, label=f"scaleValue_{operand.data.label}")
        yield self.c
        yield from (Scalar(self.working_type, label=label) for label in ("alpha", "beta"))

    def __str__(self) -> str:
        def described(operand: Operand) -> str:
            scaling = "MX " if operand.scales else "scaled " * operand.is_scaled
            return f"{scaling}{operand.data.dtype}"

        transposes = "".join("NT"[operand.data.unit_axis] for operand in (self.a, self.b))
        sizes = " x ".join(map(str, self.sizes))
        return f"{sizes}, {described(self.a)} x {described(self.b)} -> {self.d.dtype}, {transposes}, {self.target}"


def with_defaults(options: Options) -> Options:
    """Fills in the problem and type options that follow from others, so that a file of them stands alone."""
    operand_types = {options.type_A, options.type_B}
    summed_in = "double" if "double" in operand_types else "int32" if operand_types <= {"int8", "int32"} else "float"
    accumulator = options.type_acc or summed_in
    filled: dict[str, Any] = {
        "K_multiple": options.K_multiple or 1,
        "type_acc": accumulator,
        "type_C": options.type_C or accumulator,
        "type_D": options.type_D or accumulator,
        "alpha": 2.0 if options.alpha is None else options.alpha,
        "beta": (1.0 if accumulator == "int32" else 0.5) if options.beta is None else options.beta,
    }
    for side, tile in zip("AB", options.swizzle_tiles, strict=True):
        mode = getattr(options, f"scale_{side}")
        filled[f"scaleType_{side}"] = "None" if mode == "None" else "E8M0"
        if mode != "Separate":
            continue
        filled["scaleBlockSize"] = options.scaleBlockSize or SCALE_BLOCK
        if options.swizzleScale:
            filled["K_multiple"] = options.K_multiple or math.lcm(
                SCALES_IN_A_DWORD * filled["scaleBlockSize"], options.mac_k or 1
            )
        rows, blocks = tile or ((32, 8) if options.scaleSkipPermlane == "PreSwizzleScaleGFX950" else (64, 4))
        if options.scaleSkipPermlane != "None" and not getattr(options, f"scaleShuffleTile{side}"):
            depth = 64 if options.wave_k == 64 or options.wave_m == 32 else 128
            filled[f"scaleShuffleTile{side}"] = rows, SCALE_UNIT_BYTES // rows, depth // SCALE_BLOCK
        if options.pretileScale and not getattr(options, f"scalePreTile{side}"):
            filled[f"scalePreTile{side}"] = (rows, blocks) if side == "A" else (blocks, rows)
    return evolve(options, **filled)


def problem_of(options: Options) -> Problem:
    """`options` have been through `with_defaults`, and name a target."""
    target = as_target(str(options.arch).partition(":")[0])
    m, n, k = sizes = options.M, options.N, options.K
    block = options.scaleBlockSize or SCALE_BLOCK
    problem = Problem(
        target,
        sizes,
        _operand(options, target, "A", (m, k), block),
        _operand(options, target, "B", (k, n), block),
        Matrix("C", element_type(options.type_C, target), (m, n), 0),
        Matrix("D", element_type(options.type_D, target), (m, n), 0),
        element_type(options.type_acc, target),
        block,
        options.alpha or 0.0,
        options.beta or 0.0,
        options.betaInFma,
        math.gcd(options.K_multiple or 1, k),
    )
    if problem.d.dtype.is_integer and problem.working_type is not i32:
        raise ArgumentError("D can hold integers only if A, B and C do; give --type_D float")
    if problem.working_type is i32:
        if not (problem.alpha.is_integer() and problem.beta.is_integer()):
            raise ArgumentError("alpha and beta must be whole numbers when D holds integers; or give --type_D float")
        return evolve(problem, alpha=int(problem.alpha), beta=int(problem.beta))
    return problem


def element_type(name: str | None, target: Target) -> DataType:
    """The target decides which encoding fp8 and bf8 have."""
    if name in ("fp8", "bf8") and target.fp8_types:
        return target.fp8_types[name == "bf8"]
    return dtypes.as_dtype(_OUR_NAMES.get(str(name), name))


def _operand(options: Options, target: Target, side: str, shape: tuple[int, int], block: int) -> Operand:
    def option(name: str) -> Any:
        return getattr(options, name.format(side))

    def tiled(tile: tuple[int, ...], inner: Layout | None = None) -> Layout | None:
        return pre_tile(tile[1 - k_axis], tile[k_axis], inner) if tile else inner

    k_axis, unit_axis = int(side == "A"), int(option("trans_{}") == "T")
    if option("pretile{}") and unit_axis != k_axis:
        raise ArgumentError(f"pretile{side} stores K contiguously, so it needs --trans_{side} {'NT'[k_axis]}")
    data = Matrix(side, element_type(option("type_{}"), target), shape, unit_axis, tiled(option("pretile{}")), k_axis)
    if option("scale_{}") == "None":
        return Operand(data, None, None)
    if option("scale_{}") == "SingleScale":
        return Operand(data, None, stored_scale(option("scaleValue_{}"), side))
    swizzled = None
    if options.scaleSkipPermlane == "PreSwizzleScale":
        swizzled = pre_swizzle_scale(*option("scaleShuffleTile{}"))
    elif options.scaleSkipPermlane == "PreSwizzleScaleGFX950":
        swizzled = pre_swizzle_scale_gfx950()
        if option("scaleShuffleTile{}")[:2] != swizzled.unit:
            raise ArgumentError("PreSwizzleScaleGFX950 has tiles of 32x8; give --sts 32x8/32x8, or leave it out")
    blocks = -(-shape[k_axis] // block)
    scale_shape = (shape[0], blocks) if side == "A" else (blocks, shape[1])
    layout = tiled(option("scalePreTile{}"), swizzled)
    return Operand(data, Matrix(f"the scales of {side}", e8m0, scale_shape, unit_axis, layout, k_axis), None)


def stored_scale(value: float, side: str) -> float:
    """E8M0 keeps only the exponent."""
    if not 2.0**-127 <= value < 2.0**128:
        raise ArgumentError(f"scaleValue_{side} must be from 2^-127 to 2^127, which is what E8M0 holds, not {value}")
    return math.ldexp(0.5, math.frexp(value)[1])
