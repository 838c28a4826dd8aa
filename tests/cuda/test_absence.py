"""With no extra, no driver or no usable GPU there are no devices, and `ggjit devices` says why."""

from unittest import mock

import pytest

import ggjit as gg
from ggjit.backends.registry import problems

LISTING = """
import contextlib, io, sys
from ggjit.cli import main
{}
with contextlib.redirect_stdout(io.StringIO()) as table, contextlib.redirect_stderr(sys.__stdout__):
    with contextlib.suppress(SystemExit):
        main(["devices"])
assert "cuda" not in table.getvalue()
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("setup", "reason"), [("sys.modules['cuda'] = None", 'pip install "cuda-bindings>=12.9.1"'), ("", "NVIDIA driver")]
)
def test_the_command_says_what_is_missing(run_python, setup, reason):
    lines = run_python(LISTING.format(setup), CUDA_VISIBLE_DEVICES="").splitlines()
    assert [line for line in lines if line.startswith("cuda did not load: ") and reason in line]


def test_a_plan_that_does_not_name_the_gpu_imports_nothing_for_it(run_python):
    script = """
    import sys
    gg.compile(gg.input("x", (3,)) + 1)(x=[1, 2, 3])
    print([name for name in sys.modules if "cuda" in name])
    """
    assert run_python(script) == "['ggjit.backends.cuda']\n"


@pytest.mark.parametrize(
    ("attribute", "value", "reason"),
    [
        ("is_present", False, "CUDA_ERROR_NO_DEVICE"),
        ("version", 11_080, "has CUDA 11.8, and 12.0 is needed"),
        ("gpus", [], "finds no GPU"),
    ],
)
def test_an_unusable_driver_gives_no_devices(double, attribute, value, reason):
    with mock.patch.object(double.driver, attribute, value):
        assert reason in problems()["cuda"]
        with pytest.raises(gg.DeviceError, match=reason):
            gg.device("cuda:0")
    double.failures.clear()


def test_bindings_that_are_newer_than_the_driver_name_the_ones_to_install(double):
    with mock.patch.object(double.driver, "version", 12_040), mock.patch("cuda.bindings.driver.CUDA_VERSION", 13_000):
        assert problems()["cuda"] == 'the driver has CUDA 12.4, which needs: pip install "cuda-bindings<13"'


def test_a_gpu_before_turing_is_named_as_the_reason(double):
    from ggjit.backends.cuda import device

    uncached = mock.patch.object(device, "_device", device._device.__wrapped__)
    with mock.patch.object(double.driver, "gpus", double.driver.gpus[-1:]), uncached:
        assert problems()["cuda"] == "Pascal double is sm_61, and sm_75 is needed"
