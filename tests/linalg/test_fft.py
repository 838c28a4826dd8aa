"""`gg.fft` gives the sums that define it, and takes NumPy's options."""

import itertools

import numpy as np
import pytest

import ggjit as gg
from ggjit import fft
from tests.linalg.running import IN_NUMPY, assert_close, draw, plan_for, run

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
NORMS = "backward", "ortho", "forward"


def check(x, calls):
    calls = [call for call in calls if x.dtype.kind == "f" or call[0] not in ("rfft", "rfftn", "ihfft")]
    results = run(lambda x: [getattr(fft, name)(x, **options) for name, options in calls], x, devices=IN_NUMPY)
    for got, (name, options) in zip(results, calls, strict=True):
        assert_close(got, getattr(np.fft, name)(x, **options))


def test_the_transform_is_the_sum_that_defines_it_and_needs_no_slow_device():
    x = draw((3, 13), "complex128")
    plan = plan_for(fft.fft, x, strict=True)
    assert [(step.device.name, step.kernel) for step in plan.steps] == [("blas", "pocketfft")]
    assert_close(plan(x0=x), x @ np.exp(-2j * np.pi / 13 * np.outer(range(13), range(13))))


@DTYPES
def test_transforms_along_one_axis_match_numpy(dtype):
    ways = itertools.product(("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"), (None, 1, 2, 9), (0, -1), NORMS)
    check(draw((6, 2, 5), dtype), [(name, {"n": n, "axis": axis, "norm": norm}) for name, n, axis, norm in ways])


@DTYPES
def test_transforms_along_several_axes_match_numpy(dtype):
    choices = [{}, {"axes": (2, 0)}, {"s": (3, 7), "axes": (0, 1), "norm": "ortho"}, {"s": (4, -1), "axes": (1, 2)}]
    check(draw((6, 2, 5), dtype), [*itertools.product(("fftn", "ifftn", "rfftn", "irfftn"), choices)])


def test_shifts_match_numpy():
    check(draw((6, 1, 5)), [*itertools.product(("fftshift", "ifftshift"), [{}, {"axes": -1}, {"axes": (0, 1)}])])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_large_batch_is_the_same_whatever_the_threads(axis):
    x = draw((31, 64, 50), "float32")
    one, three = (run(lambda x: fft.fft(x[::-1], axis=axis), x, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert_close(one, np.fft.fft(x[::-1], axis=axis))


def test_the_length_may_be_a_dim():
    n = gg.Dim("n", max=20)
    x = gg.input("x", (2, n))
    results = fft.irfft(fft.rfft(x), n=n), fft.fftshift(x), fft.fftfreq(n, d=0.5), fft.rfftfreq(n)
    plan = gg.compile(results, strict=True)
    for size in (20, 1, 2, 7):
        rows = draw((2, size), "float32")
        wanted = rows, np.fft.fftshift(rows), np.fft.fftfreq(size, 0.5), np.fft.rfftfreq(size)
        for got, want in zip(plan(x=rows), wanted, strict=True):
            assert_close(got, want.astype("float32"))
    with pytest.raises(gg.ShapeError, match=r"rfft: .* no elements"):
        plan(x=np.zeros((2, 0)))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies_in_float64_are_numpys(name):
    for n in (1, 6, 7):
        got = gg.compile(getattr(fft, name)(n, d=0.3, dtype="float64"), devices=IN_NUMPY)()
        np.testing.assert_array_equal(got, getattr(np.fft, name)(n, 0.3), strict=True)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: fft.fft(x, n=0), gg.ShapeError, "at least 1 point, not 0"),
        (lambda x: fft.irfft(x[:, :1]), gg.ShapeError, "at least 1 point, not 0"),
        (lambda x: fft.fft(x, axis=2), gg.ShapeError, "axis 2 is out of range"),
        (lambda x: fft.fftn(x, s=(2,), axes=(0, 1)), gg.ShapeError, "one length for each"),
        (lambda x: fft.rfftn(x, axes=()), gg.ShapeError, "no axis to transform"),
        (lambda x: fft.fft(x, norm="both"), gg.ArgumentError, "norm must be"),
        (lambda x: fft.rfft(x * 1j), gg.DTypeError, "use fft"),
        (lambda x: fft.fftfreq(4, dtype="int32"), gg.DTypeError, "real floats"),
    ],
)
def test_bad_arguments_are_refused_where_the_op_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build(gg.input("x", (2, 3)))
