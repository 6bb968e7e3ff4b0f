import gc
import os

import pytest

import rrfunc as rr
from rrfunc.runtime.devices import choice
from tests.runtime.stand_in import Library, StandIn


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """hip-python keeps the library loaded, so outside the tests that use it, it answers that there is no GPU."""
    pytest.importorskip("hip")
    if os.path.exists("/dev/kfd"):
        pytest.skip("a real driver would be loaded, not the stand-in")
    pytest.stand_in_library = Library(tmp_path_factory.mktemp("rocm"))
    return pytest.stand_in_library


@pytest.fixture
def hip(library, monkeypatch):
    def forget_gpus():
        choice.open_gpu.cache_clear()
        choice._default.cache_clear()

    def recorded(kernel):
        driver.listings[code_object(kernel)] = kernel.assembly
        return code_object(kernel)

    code_object, driver = rr.Kernel.code_object.fget, StandIn(["gfx950", "gfx942", "gfx803"])
    monkeypatch.setattr(rr.Kernel, "code_object", property(recorded))
    forget_gpus()
    library.driver = driver
    yield driver
    forget_gpus()
    gc.collect()
    library.driver = StandIn([])
    assert not driver.faults
