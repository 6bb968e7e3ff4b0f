"""Graphs that 0.1.0 saved. Each is maximum(a @ b.T + bias, 0)."""

from pathlib import Path

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.codegen.module import generate
from rrfunc.runtime.kernel import Kernel
from tests.passes.functions import values

RELEASED = Path(__file__).parents[3] / "shared" / "released"
REST = {
    "translated": rr.default_pipeline(),
    "tiled": rr.default_pipeline().after("lower_tiles"),
    "lowered": rr.Pipeline(),
}


@pytest.mark.skipif(not RELEASED.is_dir(), reason="the released samples are not beside the checkout")
@pytest.mark.parametrize("target", ["gfx942", "gfx950", "sm_90a"])
@pytest.mark.parametrize("stage", REST)
def test_it_loads_prints_interprets_and_compiles(target, stage, tmp_path):
    graph = rr.load_graph(RELEASED / f"{target}-{stage}.json")
    arguments = values(64, 128), values(128, 128), values(128, dtype=np.float32)
    expected = np.maximum(arguments[0].astype("f4") @ arguments[1].T + arguments[2], 0)
    rr.save_graph(graph, tmp_path / "again.json")
    lowered = REST[stage](graph)
    module = generate(lowered)
    kernel = Kernel(module.manifest, module.llvm_ir)

    assert rr.verify(graph) == () and "program" in str(graph) and rr.load_graph(tmp_path / "again.json") == graph
    np.testing.assert_array_equal(rr.interpret(graph, *arguments), expected)
    if target == "sm_90a":
        assert "wgmma" in kernel.assembly
        np.testing.assert_array_equal(rr.interpret(lowered, *arguments), expected)
    else:
        np.testing.assert_array_equal(kernel(*arguments, device="emulator"), expected)
