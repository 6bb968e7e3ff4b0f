"""Default schedules beside the best of Triton's kernels, on the layers of real language models. Modelled time."""

from functools import cache
from math import prod

from benchmarks.gemms import Gemm
from benchmarks.peers import triton_amd
from rrfunc import emulator

FAMILIES = [("gfx942", "f16"), ("gfx950", "f16"), ("gfx950", "fp8"), ("gfx950", "mxfp8"), ("gfx950", "mxfp4")]
built = cache(lambda name: triton_amd.build(triton_amd.CASES[name]))


def triton_cycles(target, kind, shape):
    """The best of the kernels for this type that take plain scales, as ours here do."""
    names = [n for n in triton_amd.CASES if n.startswith(f"{kind}_") and n.endswith(target) and "shuffled" not in n]
    return min(
        emulator.profile(
            built(name).assembly, *triton_amd.empty_gemm_launch(triton_amd.CASES[name], *shape), built(name).dynamic_lds
        ).cycles
        for name in names
    )


def compare(target, kind, shape):
    """Our schedule, our modelled cycles and Triton's."""
    gemm = Gemm(target, kind, shape=shape)
    kernel = gemm.compile(problem=shape)
    gemm.check(kernel)
    profile = kernel.profile(*gemm.arguments(*shape))
    if profile.instructions.mfma * prod(kernel.schedule.instruction) < prod(shape):
        raise AssertionError(f"the model timed less than the whole product of {shape}")
    return kernel.schedule, profile.cycles, triton_cycles(target, kind, shape)
