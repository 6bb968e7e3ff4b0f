"""Generates and validates rocRoller's own GEMM configurations, and checks that each kernel is the one asked for.

    python benchmarks/upstream_sweep.py CONFIGS.jsonl [ROW ...] [--workers N]

Each line of the file is an object of `rocroller-gemm` flags, with a `source`. Rows count from 0. Each runs at a
reduced size that still has several tiles, ragged edges and enough iterations of the K loop to reuse every buffer.
"""

import argparse
import json
import math
import os
import re
import resource
import statistics
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rrfunc.cli.flags import GemmParser
from rrfunc.emulator.listing import parse
from rrfunc.emulator.static import loops, main_loop_header
from rrfunc.errors import Error
from rrfunc.rocroller.job import plan
from rrfunc.rocroller.running import run
from rrfunc.tuning.workers import run_each

STREAM_K = {"None": None, "Standard": "standard", "TwoTile": "two_tile", "TwoTileDPFirst": "two_tile_dp_first"}
BITS = {"float": 32, "half": 16, "bf16": 16, "fp8": 8, "bf8": 8, "fp6": 6, "bf6": 6, "fp4": 4}


class Verdict(NamedTuple):
    faults: list[str]
    compile_seconds: float
    spills: int
    """Registers, vector or scalar, at the reduced size or the row's own."""


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines() if line.strip()]


def reduced(row):
    """The rows stay 16-byte aligned, as they are at full size."""
    edge = 64 if min(BITS[row["type_A"]], BITS[row["type_B"]]) < 8 else 16
    if "Separate" in (row["scale_A"], row["scale_B"]):
        edge = 128
    iterations = 2 * max(row["prefetchInFlight"], 1) + 1
    m, n, k = row["mac_m"] * (1 + (row["workgroupMappingDim"] >= 0)) + 1, row["mac_n"] + 1, row["mac_k"] * iterations
    sizes = {name: min(size + -size % edge, row[name]) for name, size in zip("MNK", (m, n, k), strict=True)}
    return row | sizes | ({"numWGs": 3} if row["streamK"] != "None" else {})


def _planned(row):
    flags = [f"--{name}={value}" for name, value in row.items() if name != "source"]
    return plan(GemmParser("sweep", None, "").parse([*flags, "--emulate_seconds=600"])[0])


def judge(row):
    job, start = _planned(reduced(row)), time.process_time()
    generated = job.generate()
    seconds = time.process_time() - start
    validation, kernel = run(generated, benchmark=False, profile=False).validation, generated.kernel
    faults = [] if validation.passed else [str(validation)]
    faults += [f"not as asked: {what}" for what, holds in honoured(row, kernel).items() if not holds]
    return Verdict(faults, seconds, max(kernel.report.spills, _planned(row).generate().kernel.report.spills))


def honoured(row, kernel):
    """Judged from the machine code wherever it shows."""
    schedule, listing = kernel.schedule, parse(kernel.assembly)
    loop = [
        each.text for block in loops(listing)[main_loop_header(listing)] for each in listing.blocks[block].statements
    ]

    def count(pattern, lines=loop):
        return sum(bool(re.search(pattern, line)) for line in lines)

    wave_size = listing.number("wavefront_size")
    threads = row["workgroup_size_x"] * row["workgroup_size_y"]
    in_a_tile = math.prod(row[f"mac_{axis}"] // row[f"wave_{axis}"] for axis in "mnk")
    scales = [row[f"loadScale_{side}"] for side in "AB" if row[f"scale_{side}"] == "Separate"]
    paths = [row["load_A"], row["load_B"], *scales]
    instruction = rf"^v_(mfma|wmma)\w*_{row['wave_m']}x{row['wave_n']}x{row['wave_k']}(?!\d)"
    to_lds, lds_writes = r"^buffer_load\w+ .*\blds\b", r"^ds_(write|store)"
    everything = [each.text for block in listing.blocks for each in block.statements]
    code = [[each.text for each in block.statements] for block in listing.blocks]
    stores_read_lds = any(count("^ds_", block) and count("^buffer_store", block) for block in code)
    is_swizzled = row["swizzleScale"] and bool(scales)
    return {
        "instruction": count(instruction) == count(r"^v_(mfma|wmma)") > 0,
        "tile": schedule.tile == (row["mac_m"], row["mac_n"], row["mac_k"]),
        "multiplies in an iteration": in_one_pass(listing, instruction) * threads
        == in_a_tile * schedule.unroll * wave_size,
        "workgroup size": listing.number("max_flat_workgroup_size") == threads,
        "direct loads": bool(count(to_lds)) == ("BufferToLDS" in paths),
        "loads through registers": bool(count(lds_writes)) == ("BufferToLDSViaVGPR" in paths),
        "loads into registers": (count("^buffer_load") > count(to_lds)) == any("VGPR" in path for path in paths),
        "stages": schedule.stages == (max(2, row["prefetchInFlight"]) if row["prefetch"] else 1),
        "store": schedule.store == row["store"] and (stores_read_lds or "ViaLDS" not in row["store"]),
        "whole dwords of scales": not (is_swizzled and count(r"_(ubyte|u8)\b")),
        "exchange of scales": bool(count("^v_permlane")) == (is_swizzled and row["scaleSkipPermlane"] == "None"),
        "bank swizzle": schedule.bank_swizzle == (row["ldsBankSwizzle"] == "Swizzle"),
        "Stream-K": schedule.stream_k == STREAM_K[row["streamK"]]
        and bool(count("atomic", everything)) == (row["streamK"] != "None"),
    }


def in_one_pass(listing, pattern):
    """The most matches on any one way round the main loop, since LLVM may copy code into both arms of a branch."""
    header = main_loop_header(listing)
    inside = loops(listing)[header] - {header}

    @cache
    def onwards(block):
        here = sum(bool(re.search(pattern, each.text)) for each in listing.blocks[block].statements)
        return here + max((onwards(each) for each in listing.successors(block) if each in inside), default=0)

    return onwards(header)


def _judge_numbered(numbered):
    return judge(numbered[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", type=Path)
    parser.add_argument("rows", nargs="*", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--memory", action="store_true", help="only compile, in this process, and print its peak")
    arguments = parser.parse_args()
    os.environ["RRFUNC_CACHE_BYTES"] = "0"
    rows = [each for each in enumerate(read_rows(arguments.configs)) if each[0] in arguments.rows or not arguments.rows]
    if arguments.memory:
        size = sum(len(_planned(row).generate().kernel.code_object) for _, row in rows)
        print(f"{size} bytes of code, at a peak of {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
        return False
    verdicts, failed = [], []
    for (number, row), verdict in run_each(_judge_numbered, rows, workers=arguments.workers):
        if isinstance(verdict, Error):
            faults = [f"{type(verdict).__name__}: {verdict}"]
        else:
            verdicts.append(verdict)
            faults = verdict.faults + [f"{verdict.spills} registers spilled"] * bool(verdict.spills)
        if faults:
            failed.append(number)
            print(f"{number} ({row['source']}, {row['arch']}): {'; '.join(faults)}", flush=True)
    print(f"{len(rows) - len(failed)} of {len(rows)} rows are right, as asked and free of spills")
    if seconds := [verdict.compile_seconds for verdict in verdicts]:
        print(f"CPU seconds to compile: median {statistics.median(seconds):.2f}, longest {max(seconds):.2f}")
    if failed:
        print("failed:", *sorted(failed))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
