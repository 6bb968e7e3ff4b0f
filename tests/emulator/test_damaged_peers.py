"""The checks and the cycle model on Triton's GEMMs."""

import re

import pytest

from rrfunc import emulator
from rrfunc.errors import EmulatorError
from tests.emulator.listings import DELETIONS
from tests.emulator.padding import excuse, pads, shortened, spare_pads
from tests.emulator.triton_kernels import CASES, built, gemm_problem, triton_amd

PING_PONG = "f16_256x256x64_gfx942"
GEMMS = [name for name in CASES if not name.startswith("axpy")]


@pytest.mark.parametrize(
    "name", [PING_PONG, "f16_128x128x64_gfx950", "mxfp8_256x256x128_gfx950", "f16_128x128x64_gfx1201"]
)
@pytest.mark.parametrize("deletion", DELETIONS)
def test_deleted_synchronisation_is_caught(name, deletion):
    grid, arguments, _, _ = gemm_problem(name)
    damage, message = DELETIONS[deletion]

    with pytest.raises(EmulatorError, match=message):
        emulator.launch(damage(built(name).assembly), grid, arguments, built(name).dynamic_lds)


def test_unbalanced_ping_pong_barriers_are_caught():
    grid, arguments, _, _ = gemm_problem(PING_PONG)
    damaged, count = re.subn(r"(\.LBB0_6:\s+)s_barrier", r"\1", built(PING_PONG).assembly)

    assert count == 1
    with pytest.raises(EmulatorError, match="never reaches this barrier"):
        emulator.launch(damaged, grid, arguments, built(PING_PONG).dynamic_lds)


OTHER_TARGETS = dict(
    [
        triton_amd.gemm_case("gfx90a", "f16", (64, 64, 32), warps=4),
        triton_amd.gemm_case("gfx1250", "f16", (64, 64, 64), warps=4),
        triton_amd.gemm_case("gfx1250", "mxfp4", (64, 64, 256), warps=4),
    ]
)


@pytest.mark.parametrize("name", [*CASES, *OTHER_TARGETS])
def test_tritons_listings_pass_and_need_each_wait_state_of_their_padding(name):
    assembly = (built(name) if name in CASES else triton_amd.build(OTHER_TARGETS[name])).assembly
    spare = spare_pads(assembly)

    assert emulator.hazards(assembly) == ()
    assert len(spare) <= 1
    assert all(excuse(assembly, pad) for pad in spare)


def test_a_launch_misses_each_wait_state_too():
    grid, arguments, _, _ = gemm_problem(PING_PONG)
    kernel = built(PING_PONG)

    assert pads(kernel.assembly)
    for pad in pads(kernel.assembly):
        with pytest.raises(EmulatorError, match="hazard"):
            emulator.launch(shortened(kernel.assembly, [pad]), grid, arguments, kernel.dynamic_lds)


def profile(name, m, n, k):
    return emulator.profile(
        built(name).assembly, *triton_amd.empty_gemm_launch(CASES[name], m, n, k), built(name).dynamic_lds
    )


def test_the_ping_pong_loop_is_within_15_percent_of_its_published_cycles():
    loop = profile(PING_PONG, 4096, 4864, 8256).loop

    assert loop.matrix_cycles == 4096
    assert loop.cycles == pytest.approx(4274, rel=0.15)


@pytest.mark.parametrize("name", GEMMS)
def test_the_model_stays_above_the_matrix_pipe(name):
    size, constants = 8192, CASES[name].constants
    products_a_cycle = {"f16": 512, "fp8": 1024, "mxfp8": 1024, "mxfp4": 2048}[name.split("_")[0]]
    products_a_cycle //= 1 if name.endswith("gfx950") else 2
    units = {"gfx942": 304, "gfx950": 256, "gfx1201": 32}[CASES[name].arch]
    floor = constants["BM"] * constants["BN"] * constants["BK"] / products_a_cycle / 4

    result = profile(name, size, size, size)

    assert result.loop.cycles > result.loop.matrix_cycles == floor
    assert result.loop.occupancy == pytest.approx(floor / result.loop.cycles)
    assert result.cycles > size**3 / products_a_cycle / 4 / units
    assert result.bytes_stored == 2 * size * size


def test_static_figures_match_the_published_ones():
    assembly = built(PING_PONG).assembly

    assert emulator.main_loop(assembly) == emulator.Mix(
        mfma=128, valu=16, salu=12, lds=32, vmem=8, wait=8, nop=5, barrier=8
    )
    assert emulator.resources(assembly) == emulator.Resources(245, 0, 34, 0, 0, 0, 0)
