"""A typical call of a kernel, made up from its manifest, so that it can be profiled with no arrays at hand."""

from rrfunc.arrays.binding.allocation import aligned_bytes, fitting_strides
from rrfunc.arrays.binding.binder import Binder, Binding
from rrfunc.arrays.views import HOST, Geometry, Shape, View
from rrfunc.codegen.manifest import Manifest
from rrfunc.ir.expressions import Argument, Equal, Expr
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.signature import Parameter

SIDE, LENGTH = 4096, 1 << 24
"""The size of a matrix's axes and of a lone vector, where the schedule names no problem."""


def example_call(manifest: Manifest, binder: Binder) -> Binding:
    """Its memory is zeros that are never touched, so it costs nothing. The kernel's assumptions may refuse it."""
    values = _sizes(manifest, binder.outputs[0].shape if binder.outputs else ())
    given = [_geometry(each, values) if each.role == "input" else None for each in binder.pointers]
    shapes = binder.solve(tuple(given))
    views = {}
    for name, geometry in shapes.geometries.items():
        low, high = geometry.span
        memory = aligned_bytes(high - low, zeroed=True)
        views[name] = View(geometry, memory.ctypes.data - low, HOST, True, memory)
    numbers = (each for each in manifest.parameters if each.by_value)
    scalars = {
        each.name: aligned_bytes(each.bits // 8, zeroed=True).view(f"u{each.bits // 8}").reshape(()) for each in numbers
    }
    return Binding(shapes, views, scalars, (), is_empty=False)


def _sizes(manifest: Manifest, result: tuple[Expr, ...]) -> dict[str, int]:
    """The result's axes are the batch, M and N. Any other that is free is a K, and the rest follow from those."""
    m, n, k = manifest.schedule.problem or (SIDE, SIDE if len(result) > 1 else LENGTH, SIDE)
    wanted = [*[1] * len(result), manifest.schedule.batch or 1, m, n][::-1]
    of_result = {
        size.name: value for size, value in zip(result[::-1], wanted, strict=False) if isinstance(size, Argument)
    }
    sizes = [size for each in manifest.parameters for size in each.sizes if isinstance(size, Argument)]
    values = {size.name: of_result.get(size.name, k) for size in sizes}
    for assumption in manifest.assumptions:
        match assumption.condition:
            case Equal(Argument() as size, other) | Equal(other, Argument() as size) if size.name in values:
                values[size.name] = HostIndices([other])(values)[0]
    return values


def _geometry(parameter: Parameter, values: dict[str, int]) -> Geometry:
    shape: Shape = tuple(HostIndices(parameter.sizes)(values))
    geometry = Geometry(parameter.dtype, parameter.bits, shape, (), parameter.layout, parameter.k_axis)
    return geometry._replace(strides=fitting_strides(parameter, geometry.stored_shape))
