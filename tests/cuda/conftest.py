"""The tests run on the machine's NVIDIA GPU if it has one, and otherwise on a double of the driver.

A process can hold only one driver, so with a GPU the tests that look into the double are skipped; set
CUDA_VISIBLE_DEVICES="" to run those. The double takes the driver's place as soon as this is imported, but has GPUs
only for the tests that ask.
"""

import gc
import platform
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

import ggjit as gg
from ggjit.backends.cuda import cublas, driver
from ggjit.kernels.cuda import ptx
from tests.cuda import double as doubles
from tests.cuda.double import cublas as cublas_double

COUNT_GPUS = """
import ctypes, sys
cuda, count = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_int()
print(0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""
GPUS = int(subprocess.run([sys.executable, "-S", "-c", COUNT_GPUS], capture_output=True).stdout or 0)
USES_DOUBLE = not GPUS and (sys.platform, platform.machine()) == ("linux", "x86_64")
if USES_DOUBLE:
    doubles.install()


@pytest.fixture
def double():
    """A test takes from `failures` those that it expects."""
    if GPUS:
        pytest.skip('it needs the double of the driver, which CUDA_VISIBLE_DEVICES="" selects')
    if not USES_DOUBLE:
        pytest.skip("there is no NVIDIA GPU, and the double of its driver is x86-64 code in an ELF library")
    with doubles.install().present() as double:
        cublas_double.provide(double, None)
        for record in (double.failures, double.calls, double.sabotage, double.driver.launched):
            record.clear()
        yield double
        assert double.failures == []


@pytest.fixture
def use_cublas(request, monkeypatch):
    """`use_cublas(major)` makes the library of that version available, or with None no library."""
    if not GPUS:
        double = request.getfixturevalue("double")
        return lambda major: cublas_double.provide(double, major)
    search = cublas._library

    def use(major):
        if major and (major > 20 or isinstance(search(), str)):
            pytest.skip(f"cuBLAS {major} is not installed")
        monkeypatch.setattr(cublas, "_library", search if major else lambda: "cuBLAS is left out of this test")

    use(None)
    return use


@pytest.fixture
def gpu(use_cublas):
    """cuda:0, with no cuBLAS until the test asks for it."""
    return gg.device("cuda:0")


@pytest.fixture
def needs_gpus(gpu):
    def require(*names):
        if GPUS and (lacking := {*names} - {"cpu", *(f"cuda:{number}" for number in range(GPUS))}):
            pytest.skip(f"this machine has no {min(lacking)}")

    return require


@pytest.fixture
def gpu_for(gpu):
    """Gives a device whose kernels are generated for an architecture. A later GPU runs an earlier one's PTX."""

    def device(architecture):
        if not GPUS:
            return gg.device({80: "cuda:0", 75: "cuda:1"}[architecture])
        if gpu.gpu.capability < architecture:
            pytest.skip(f"this GPU is older than sm_{architecture}")
        variant = gpu._variant(gpu.memory, {})
        variant.kernel_target = replace(ptx.target_for(architecture), device=variant)
        return variant

    return device


@pytest.fixture
def calls(gpu, monkeypatch):
    """Counts the calls to the driver and to cuBLAS, by function."""
    counts, attempt, call = Counter(), driver.attempt, cublas._call
    monkeypatch.setattr(driver, "attempt", lambda name, *rest: counts.update([name]) or attempt(name, *rest))
    monkeypatch.setattr(cublas, "_call", lambda who, name, *rest: counts.update([name]) or call(who, name, *rest))
    return counts


@pytest.fixture
def held(double):
    """Counts the driver's allocations and handles, but for the loaded code, which outlives plans."""

    def count():
        gc.collect()
        kinds = [type(each).__name__ for each in double.driver.handles.values()]
        return len(double.driver.allocations), sum(kind not in ("Module", "Function") for kind in kinds)

    return count
