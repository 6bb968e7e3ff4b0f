"""Kernels of several launches: their code, the emulator, and saving."""

import pickle
import re
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from attrs import evolve

import rrfunc as rr
from rrfunc.errors import EmulatorError
from rrfunc.ir.graph import SPILLS
from rrfunc.ir.host_indices import HostIndices
from tests.codegen.objects import assemble, loaded, with_lld
from tests.hopper.test_compiling import PTXAS
from tests.launches import sequences
from tests.launches.sequences import arguments, assert_right, compiled, kernel_of, lowered

TARGET = "gfx942"


def with_assembly(kernel, assembly):
    return rr.Kernel(kernel.manifest, kernel.llvm_ir, assembly=assembly)


def alone(graph):
    """Each launch as a kernel with the same parameters."""
    return [kernel_of(each) for each in graph.launches]


@pytest.mark.parametrize("target", [TARGET, "gfx1201"])
def test_the_emulator_runs_the_launches_in_order(target):
    kernel = compiled(target)
    assert_right(partial(kernel, device=rr.Emulator(seed=1)))
    launches = kernel.manifest.launches
    assert [len(each.grid) for each in launches] == [2, 1, 1, 1]
    assert [rr.emulator.resources(kernel.assembly, each.symbol).lds_bytes for each in launches] == [
        each.lds_bytes for each in launches
    ]
    assert len({each.lds_bytes for each in launches}) == 3


@pytest.mark.parametrize("main", [0, 1])
def test_a_launch_with_no_workgroups_is_left_out(main):
    graph = sequences.with_an_idle_launch(TARGET, main)
    kernel, empty = kernel_of(graph), [np.empty((rows, 0), np.float16) for rows in (8, 16)]
    for run in (partial(rr.interpret, graph), partial(kernel, device="emulator")):
        assert not run(*empty, out=np.ones((8, 16), np.float16)).any()
    assert kernel.profile(*empty).bytes_stored == 8 * 16 * 2


def test_scratch_that_no_launch_stored_is_nan():
    kernel = compiled(TARGET)
    p, x, _ = kernel(*arguments(), device=rr.Emulator(workgroups=[]))  # Only the main launch, the clamp, is cut short.
    assert np.array_equal(p, sequences.expected(*arguments())[0]) and np.isnan(x).all()


def test_the_checks_reach_every_launch():
    kernel = compiled(TARGET)
    head, label, last = kernel.assembly.partition("\nrrfunc_steps_3:")
    with pytest.raises(EmulatorError, match="before the wait") as caught:
        with_assembly(kernel, head + label + re.sub(r"s_waitcnt.*", "", last))(*arguments(), device="emulator")
    assert int(re.match(r"line (\d+)", str(caught.value))[1]) > head.count("\n")
    damaged = f"{head}{label}\nv_exp_f32 v1, v1\nv_mul_f32 v1, v1, v1{last}"
    (hazard,) = rr.emulator.hazards(damaged)
    assert damaged.splitlines()[hazard.line - 1] == hazard.instruction == "v_mul_f32 v1, v1, v1"
    assert rr.emulator.hazards(damaged, "rrfunc_steps") == ()
    with pytest.raises(EmulatorError, match="hazard"):
        with_assembly(kernel, damaged)(*arguments(), device="emulator")


@pytest.mark.parametrize(("name", "message"), [(None, "choose one with kernel="), ("other", "none is 'other'")])
def test_one_of_several_kernels_must_be_named(name, message):
    with pytest.raises(rr.ArgumentError, match=f"'rrfunc_steps_3'; {message}"):
        rr.emulator.launch(compiled(TARGET).assembly, 1, [], kernel=name)


def test_the_profile_the_estimate_and_the_report_cover_every_launch():
    first, *others = (evolve(each, parameters=(), assumptions=()) for each in lowered(TARGET).launches)
    graph = evolve(lowered(TARGET).launches[0], later=tuple(others))
    kernel, parts, arrays = kernel_of(graph), alone(graph), arguments(k=256)
    profile, profiles = kernel.profile(*arrays), [each.profile(*arrays) for each in parts]
    # A launch's arguments lie elsewhere when it is alone, which changes how they are loaded.
    assert profile.cycles == pytest.approx(sum(each.cycles for each in profiles), rel=0.1)
    assert profile.instructions.mfma == sum(each.instructions.mfma for each in profiles)
    assert profile.bytes_stored == sum(each.bytes_stored for each in profiles)
    assert profile.loop.iterations == profiles[0].loop.iterations
    estimate = kernel.estimate(*arrays)
    assert estimate.work == pytest.approx(sum(each.estimate(*arrays).work for each in parts), rel=0.1)
    assert (estimate.workgroups_within(estimate.other_work), estimate.workgroups_within(estimate.work)) == (0, 6)
    report = with_assembly(kernel, kernel.assembly.replace(".sgpr_spill_count: 0", ".sgpr_spill_count: 2")).report
    assert (report.launches, report.spills, report.resources.sgpr_spills, parts[0].report.launches) == (4, 8, 2, 1)
    assert (report.schedule, report.main_loop.mfma) == (first.schedule, parts[0].report.main_loop.mfma)


def test_products_survive_the_quick_allocator_of_a_launch_that_spills():
    graph = lowered(TARGET)
    assert_right(partial(kernel_of(evolve(graph, facts=graph.facts | {SPILLS})), device="emulator"))


@pytest.mark.parametrize("target", [TARGET, "gfx1250"])
def test_each_entry_is_linked_as_by_lld_and_has_no_hazard(target):
    def entries(code_object):
        image, found = loaded(code_object), []
        for each in kernel.manifest.launches:
            (code, size, *_), (at, *_) = (image.exports[f"{each.symbol}{end}".encode()] for end in ("", ".kd"))
            assert (at + int.from_bytes(image.memory[at + 16 : at + 24], "little", signed=True), code % 256) == (
                code,
                0,
            )
            found.append(
                (image.memory[code : code + size], image.memory[at : at + 16], image.memory[at + 24 : at + 64])
            )
        return image.metadata, found

    kernel = compiled(target)
    assert rr.emulator.hazards(kernel.assembly) == ()
    assert entries(kernel.code_object) == entries(with_lld(assemble(kernel.assembly, target)))


def test_on_hopper_every_entry_waits_for_the_one_before(tmp_path):
    kernel = compiled("sm_90a")
    entries = kernel.assembly.split(".entry ")[1:]
    for entry in entries:
        assert not re.search(r"\.global|\bbra\b|\bret\b", entry[entry.index("{") : entry.index("griddepcontrol.wait")])
        assert ".nc" not in entry  # The assembler may move such a load above the wait.
    assert ["cp.async.bulk.tensor" in each for each in entries] == [True, False, True, False]
    assert ["prefetch.tensormap" in each for each in entries] == [True, False, True, False]
    assert [".reqnctapercluster" in each for each in entries] == [True, False, False, False]
    assert [".minnctapersm" in each for each in entries] == [True, False, True, True]
    if PTXAS:
        (tmp_path / "k.ptx").write_text(kernel.assembly)
        subprocess.run([PTXAS, "-arch=sm_90a", "--warning-as-error", "k.ptx"], cwd=tmp_path, check=True)


def test_more_arguments_than_ptx_takes_are_refused():
    graph = lowered("sm_90a")
    more = tuple(evolve(graph.parameters[0], name=f"unused_{number}") for number in range(500))
    with pytest.raises(rr.LimitError, match="the limit is 4352"):
        kernel_of(evolve(graph, parameters=graph.parameters + more))


def test_a_saved_sequence_runs(tmp_path):
    kernel = compiled(TARGET)
    kernel.save(tmp_path / "kernel")
    again = rr.load(tmp_path / "kernel")
    assert again.manifest == pickle.loads(pickle.dumps(kernel)).manifest == kernel.manifest
    assert_right(partial(again, device="emulator"))


def test_the_launches_of_version_1_become_records(tmp_path):
    bundled = rr.load(Path(__file__).parents[1] / "runtime/samples/linear_sm_90a_v1.rrk")
    assert (bundled.manifest.earlier, bundled.manifest.later[0].symbol) == ((), "rrfunc__lambda__0")
    manifest = sequences.old_pickle().manifest
    assert [(each.symbol[-2:], each.workgroup_size) for each in manifest.launches] == [
        ("_0", 128),
        ("a_", 160),
        ("_1", 128),
    ]
    sizes = {"Tensor_0_size_0": 70, "Tensor_0_size_1": 200}
    assert HostIndices(manifest.earlier[0].grid)(sizes) == [4]  # 70 rows of 25 vectors, and 512 to a workgroup.
    sequences.old_pickle().save(tmp_path / "pickled")
    assert rr.load(tmp_path / "pickled").manifest == manifest
    bundled.save(tmp_path / "again")
    assert rr.load(tmp_path / "again").manifest == bundled.manifest
