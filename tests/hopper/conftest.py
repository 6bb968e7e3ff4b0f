import pytest

import rrfunc as rr
from rrfunc.runtime.devices.choice import open_gpu
from tests.hopper.cases import TARGET


@pytest.fixture
def hopper():
    try:
        gpu = open_gpu("cuda:0")
    except rr.Error as error:
        pytest.skip(str(error))
    if gpu.target != TARGET:
        pytest.skip(f"the GPU is a {gpu.target}")
    return gpu
