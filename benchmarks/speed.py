"""Our kernels and our compiler beside Triton's, built in one run. It prints the tables of docs/performance.md.

    python -m benchmarks.speed [loops] [variants] [elementwise] [compiler] [shapes] [growth] [--plot FILE]

Instructions are counted in the listings, cycles come from the emulator's model, and times are CPU time.
Each of our kernels is also run on the emulator and compared with NumPy.
"""

import argparse
import compileall
import gc
import os
import resource
import subprocess
import sys
import time
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

import rrfunc as rr
from benchmarks import growth, model_shapes
from benchmarks.gemms import twin_of
from benchmarks.model_shapes import built
from benchmarks.peers import triton_amd
from rrfunc import emulator
from rrfunc.rocroller.suite import MODEL_LAYERS
from rrfunc.targets import as_target

LOOPS = {
    "gfx950 MXFP4, pre-swizzled scales": "mxfp4_256x256x256_shuffled_gfx950",
    "gfx950 MXFP4, plain scales": "mxfp4_256x256x256_gfx950",
    "gfx950 MXFP8": "mxfp8_256x256x128_gfx950",
    "gfx950 fp8": "fp8_256x256x128_gfx950",
    "gfx950 f16": "f16_256x256x64_gfx950",
    "gfx950 bf16 (Triton: f16)": "f16_256x256x64_gfx950",
    "gfx942 f16": "f16_256x256x64_gfx942",
}
SHAPE = 4096, 4096, 8192


def table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def ours(label):
    gemm = twin_of(LOOPS[label])
    return replace(gemm, kind="bf16") if "bf16" in label else gemm


def checked_profile(gemm):
    kernel = gemm.compile()
    gemm.check(kernel)
    return kernel, kernel.profile(*gemm.arguments(*(size - gemm.ragged * gemm.multiples[2] for size in SHAPE)))


def loops(figures):
    rows = []
    for label, name in LOOPS.items():
        (kernel, profile), peer = checked_profile(ours(label)), built(name)
        launch = triton_amd.empty_gemm_launch(triton_amd.CASES[name], *SHAPE)
        theirs = emulator.profile(peer.assembly, *launch, peer.dynamic_lds)
        overheads = kernel.report.main_loop.overhead, emulator.main_loop(peer.assembly).overhead
        occupancies = profile.loop.occupancy, theirs.loop.occupancy
        stores = {line.split()[0] for line in kernel.assembly.splitlines() if "buffer_store" in line}
        faults = [
            f"{kernel.report.spills} spills" * bool(kernel.report.spills),
            "accumulator copies" * bool(kernel.report.main_loop.accumulator_copy),
            "bank conflicts" * any(each.is_read for each in profile.bank_conflicts),
            "narrow stores" * (stores != {"buffer_store_dwordx4"}),
        ]
        figures.setdefault("overhead", {})[label], figures.setdefault("occupancy", {})[label] = overheads, occupancies
        cells = [f"{each:.2f}" for each in overheads] + [f"{overheads[1] / overheads[0]:.1f}x"]
        rows.append(
            [label, *cells, *(f"{each:.1%}" for each in occupancies), ", ".join(filter(None, faults)) or "none"]
        )
    table(["Kernel", "Overhead", "Triton's", "Ratio", "Modelled occupancy", "Triton's", "Faults"], rows)


def variants(_):
    changes = {name: {"transposes": name} for name in ("NN", "NT", "TT")}
    changes |= {"Ragged": {"ragged": True}, "Bias and SiLU": {"fused": True}}

    def row(label):
        plain = checked_profile(ours(label))[1].loop.cycles
        others = (checked_profile(replace(ours(label), **change))[1].loop.cycles for change in changes.values())
        return [label, *(f"{each / plain:.3f}" for each in others)]

    table(["Modelled loop cycles over TN's", *changes], (row(label) for label in LOOPS if "bf16" not in label))


def elementwise(_):
    def row(target):
        vector = rr.Tensor(rr.f32, 1, align=16, multiples=(16,))
        kernel = rr.compile(rr.trace(lambda x, y, a: rr.fma(a, x, y), vector, vector, rr.Scalar(rr.f32)), target)
        x, y = np.arange(2 * 2064, dtype="f4").reshape(2, -1)
        np.testing.assert_array_equal(kernel(x, y, 3.0, device=f"emulator:{target}"), 3 * x + y)
        lanes = triton_amd.CASES[f"axpy_{target}"].options["num_warps"] * as_target(target).wave_size
        counts = (emulator.whole_kernel(each.assembly).total for each in (kernel, built(f"axpy_{target}")))
        return [target, *counts, kernel.schedule.vector, 1024 // lanes]

    table(
        ["f32 axpy", "Instructions", "Triton's", "Elements a lane", "Triton's"],
        map(row, ("gfx942", "gfx950", "gfx1201")),
    )


def warm_seconds(gemm):
    gc.collect()  # Interned expressions, and all that was worked out about them, go with the last graph.
    start = time.process_time()
    gemm.compile()
    return time.process_time() - start


def cold_seconds(name):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-c", f"from benchmarks.gemms import twin_of; twin_of({name!r}).compile()"], check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compiler(figures):
    def row(name):
        gemm = twin_of(name)
        gemm.check(gemm.compile())
        turns = [(warm_seconds(gemm), triton_amd.build(triton_amd.CASES[name]).cpu_seconds) for _ in range(5)]
        warm, peer_warm = map(min, zip(*turns, strict=True))
        cold, peer_cold = (min(timer(name) for _ in range(3)) for timer in (cold_seconds, triton_amd.cold_seconds))
        figures.setdefault("seconds", {})[name] = warm, peer_warm
        pairs = ((warm, peer_warm), (cold, peer_cold))
        return [name, *(cell for we, they in pairs for cell in (f"{we:.3f}", f"{they:.3f}", f"{they / we:.1f}x"))]

    compileall.compile_dir(rr.__path__[0], quiet=1)  # As pip does, and has done for Triton.
    names = [name for name in triton_amd.CASES if not name.startswith("axpy")]
    table(["Kernel", "Warm, s", "Triton's", "Ratio", "Cold, s", "Triton's", "Ratio"], map(row, names))


def shapes(_):
    def row(label):
        shape = MODEL_LAYERS[label]
        found = [model_shapes.compare(*family, shape) for family in model_shapes.FAMILIES]
        ratios.append([theirs / cycles for _, cycles, theirs in found])
        return [label, " x ".join(map(str, shape)), *(f"{each:.2f}" for each in ratios[-1])]

    def rows():
        yield from map(row, MODEL_LAYERS)
        yield ["Geometric mean", "", *(f"{geometric_mean(each):.2f}" for each in zip(*ratios, strict=True))]

    ratios = []
    table(["Triton's modelled time over ours", "M x N x K", *map(" ".join, model_shapes.FAMILIES)], rows())


def plot(figures, path):
    from matplotlib.figure import Figure

    titles = {
        "overhead": "Overhead in the main loop\n(counted; lower is better)",
        "occupancy": "Matrix-pipe occupancy\n(modelled; higher is better)",
        "seconds": "Warm compile, CPU seconds\n(measured; lower is better)",
    }
    figures["seconds"] = {label: figures["seconds"][name] for label, name in LOOPS.items() if "bf16" not in label}
    labels, figure = list(figures["seconds"]), Figure(figsize=(12, 3.6), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for side, (name, colour) in enumerate((("rrfunc", "#c2410c"), ("Triton", "#94a3b8"))):
            places, values = np.arange(len(labels)) + 0.4 * side - 0.2, [figures[key][each][side] for each in labels]
            axes.bar_label(
                axes.barh(places, values, 0.4, label=name, color=colour),
                fmt="%.3f" if key == "occupancy" else "%.2f",
                padding=2,
                size=8,
            )
        axes.set(title=title, yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parts = {each.__name__: each for each in (loops, variants, elementwise, compiler, shapes)}
    parts["growth"] = lambda _: table(growth.HEADER, growth.rows())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them, if none is named")
    parser.add_argument("--plot", metavar="FILE", help="draw the loops and the compile times; it needs both parts")
    options, figures = parser.parse_args(), {}
    os.environ["RRFUNC_CACHE_BYTES"] = "0"
    for name in options.parts or parts:
        parts[name](figures)
    if options.plot:
        plot(figures, options.plot)


if __name__ == "__main__":
    main()
