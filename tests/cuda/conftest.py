"""The double takes the driver's place as soon as this is imported, but has GPUs only for the tests that ask."""

import gc
import platform
import sys

import pytest

import ggjit as gg
from tests.cuda import double as doubles
from tests.cuda.double import cublas

CAN_RUN = (sys.platform, platform.machine()) == ("linux", "x86_64")
if CAN_RUN:
    doubles.install()


@pytest.fixture
def double():
    """A test takes from `failures` those that it expects."""
    if not CAN_RUN:
        pytest.skip("the double of the CUDA driver is x86-64 code in an ELF library")
    with doubles.install().present() as double:
        cublas.provide(double, None)
        for record in (double.failures, double.calls, double.sabotage, double.driver.launched):
            record.clear()
        yield double
        assert double.failures == []


@pytest.fixture
def gpu(double):
    return gg.device("cuda:0")


@pytest.fixture
def held(double):
    """Counts the driver's allocations and handles, but for the loaded code, which outlives plans."""

    def count():
        gc.collect()
        kinds = [type(each).__name__ for each in double.driver.handles.values()]
        return len(double.driver.allocations), sum(kind not in ("Module", "Function") for kind in kinds)

    return count
