"""Default schedules beside the best of Triton's kernels, on the layers of real language models. Modelled time."""

from functools import cache
from math import prod

from benchmarks.gemms import Gemm
from benchmarks.peers import triton_amd
from rrfunc import emulator

SHAPES = {
    "Llama 3 8B, QKV": (1, 6144, 4096),
    "Llama 3 8B, down": (4, 4096, 14336),
    "Llama 3 8B, gate and up": (16, 28672, 4096),
    "Llama 3 8B, output": (128, 4096, 4096),
    "Llama 3 8B, vocabulary": (32, 128256, 4096),
    "Llama 3 8B, down (prefill)": (2048, 4096, 14336),
    "Llama 3 70B, QKV": (64, 10240, 8192),
    "Llama 3 70B, down": (256, 8192, 28672),
    "Llama 3 70B, gate and up": (4096, 57344, 8192),
    "Llama 3 70B, output": (16384, 8192, 8192),
    "Llama 3.1 405B, down": (8, 16384, 53248),
    "Llama 3.1 405B, QKV": (8192, 18432, 16384),
    "Llama 2 7B, up": (512, 11008, 4096),
    "Llama 2 7B, down": (1000, 4096, 11008),
    "Qwen2.5 7B, up": (48, 18944, 3584),
    "Qwen2.5 72B, up": (3000, 29568, 8192),
    "DeepSeek-V3, expert up": (96, 4096, 7168),
    "DeepSeek-V3, expert down": (384, 7168, 2048),
    "DeepSeek-V3, query up": (1024, 24576, 1536),
    "Mixtral 8x7B, router": (4096, 8, 4096),
    "GPT-2, QKV": (1024, 2304, 768),
    "GPT-2, vocabulary": (8192, 50257, 768),
    "BERT large, down": (16384, 1024, 4096),
    "Gemma 2 9B, up": (2, 14336, 3584),
}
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
