"""What cannot be traced is a clear error at the user's line, and what NumPy refuses is refused too."""

import math
import traceback

import numpy as np
import pytest

import ggjit as gg
from ggjit.frontends.traced import trace

TABLE = np.arange(9.0)


def function_of(source):
    exec(compile(f"def function(x, k):\n    {source}", "users_file.py", "exec"), scope := dict(globals(), math=math))
    return scope["function"]


def call(function):
    return function(np.arange(6.0).reshape(2, 3), np.array([2, 0, 7]))


@pytest.mark.parametrize(
    ("source", "way_out"),
    [
        ("return x if x.sum() > 0 else -x", "np.where"),
        ("return max(x[0, 0], 1)", "np.maximum"),
        ("out = np.zeros(3); out[0] = x[0, 0]", "zeros_like"),
        ("out = np.zeros(3, int); out[0] = k[0]", "zeros_like"),
        ("out = np.zeros(3); out[:] = x[0]", "zeros_like"),
        ("out = np.zeros(3); np.add(out, x[0], out=out)", "zeros_like"),
        ("out = np.zeros(3); alias = out; out += x[0]", "zeros_like"),
        ("out = np.zeros(3); view = out[1:]; out += x[0]", "zeros_like"),
        ("out = np.zeros((2, 3)); out[0] += x[0]", "zeros_like"),
        ("global TABLE; TABLE += x.sum()", "pass it as an argument"),
        ("np.add.at(np.zeros(9), k, 1)", "zeros_like"),
        ("np.putmask(np.zeros(3), k > 0, 1)", "zeros_like"),
        ("return np.asarray(x)", "like=x"),
        ("return np.array([x[0, 0], 1])", "np.stack"),
        ("return math.sqrt(x.sum())", "keep it an array"),
        ("return f'{x.sum():.2f}'", "keep it an array"),
        ("return TABLE[k]", "as an argument"),
        ("return x[: k[0]]", "Python int"),
        ("return len(x[x > 0])", r"\.size"),
        ("return np.linalg.eig(x)", "numpy.linalg.eig cannot be traced; call it outside"),
        ("return np.gcd(k, 2)", "gcd cannot be traced"),
        ("return x.tobytes()", "tobytes cannot be traced"),
        ("return np.pad(x, 1, 'median')", "mode='median'"),
        ("return np.interp(x, k, k, period=2)", "period"),
        ("y = x.T * 2; flat = y.ravel(); flat[0] = 1; return y + 1", r"\.copy\(\)"),
    ],
)
def test_what_cannot_be_traced_names_the_line_and_the_way_out(source, way_out):
    with pytest.raises(gg.GraphError, match=way_out) as caught:
        call(gg.jit(function_of(source)))
    assert ("users_file.py", 2) in [frame[:2] for frame in traceback.extract_tb(caught.tb)]


def test_a_refusal_that_the_function_catches_still_ends_the_trace():
    def function(x, k):
        try:
            return x * float(k[0])
        except ValueError:
            return x

    with pytest.raises(gg.GraphError, match="Python number"):
        call(gg.jit(function))


@pytest.mark.parametrize(
    "source",
    [
        "k += 0.5",
        "k.astype('u1') + 300",
        "k[0] = float('nan')",
        "k ** -1",
        "-(x > 0)",
        "x + k[:2]",
        "x[0] += x",
        "x[0] = x",
        "x[2]",
        "x[0, 0, 0]",
        "x[k > 0]",
        "x[x > 1] = k",
        "x.sum(2)",
        "x.reshape(4)",
        "x.sum()[...] = 1",
        "np.broadcast_to(k, (2, 3))[0] = 1",
        "x.diagonal()[0] = 1",
        "x[:0].max()",
        "return x[0, k]",
        "x[0, k] = 1",
        "y = x[x > 3]; y[2] = 1; return y",
        "return np.linalg.inv(x[:, :2] * 0)",
    ],
)
def test_what_numpy_refuses_is_refused_with_an_error_of_the_same_kind(source):
    with pytest.raises(Exception) as caught:
        call(function_of(source))
    with pytest.raises(
        next(kind for kind in (TypeError, IndexError, ValueError, OverflowError) if caught.errisinstance(kind))
    ):
        call(gg.jit(function_of(source)))


def test_values_that_a_plan_has_no_room_for_are_an_error_when_it_runs():
    for source in ("return np.bincount(k, minlength=5)", "return np.bincount(k - 1)", "return np.histogram(x / 0)"):
        with pytest.raises(gg.BoundsError):
            call(gg.jit(function_of(source), devices=["reference"]))


def test_a_write_to_a_read_only_argument_or_to_one_that_is_also_captured_is_refused():
    def function(x):
        x += TABLE[0]

    jitted, frozen = gg.jit(function), np.ones(3)
    jitted(frozen)
    frozen.flags.writeable = False
    with pytest.raises(gg.ArgumentError, match="writes to x, which is read-only"):
        jitted(frozen)
    with pytest.raises(gg.ArgumentError, match="shares memory with an array that it reaches"):
        jitted(TABLE[:3])


def test_a_traced_array_cannot_leave_its_trace():
    class Layer:
        def __init__(self):
            self.weights = np.ones(3)

        def learn(self, x):
            self.weights = self.weights + x

        def remember(self, x):
            self.last = x

    with pytest.raises(gg.GraphError, match="stores a traced array"):
        gg.jit(Layer().learn)(np.ones(3))
    tensor = gg.zeros(2)
    with pytest.raises(gg.GraphError, match="stores a traced array"):
        gg.jit(lambda x: tensor.__setitem__(0, x[0]))(np.ones(3))
    gg.jit((layer := Layer()).remember)(np.ones(3))
    for use in (
        lambda: layer.last + 1,
        lambda: np.asarray(layer.last),
        lambda: gg.jit(lambda x: x + layer.last)(TABLE),
    ):
        with pytest.raises(gg.GraphError, match="no value outside that trace"):
            use()


def test_an_endless_loop_ends_at_the_limit(monkeypatch):
    monkeypatch.setattr(trace, "MOST_OPERATIONS", 500)
    with pytest.raises(gg.GraphError, match=r"more than 500 array operations.*body of the outer loop"):
        call(gg.jit(function_of("while True: x = x + 1")))


def test_a_loop_whose_steps_all_differ_in_size_is_refused_before_anything_is_compiled():
    with pytest.raises(gg.GraphError, match=r"more than 500 different shapes.*mask"):
        gg.jit(lambda x: [x[:stop].sum() for stop in range(len(x))])(np.ones(2000))


def test_a_matrix_is_not_taken_for_an_array():
    with pytest.warns(PendingDeprecationWarning), pytest.raises(gg.GraphError, match="operators of a matrix differ"):
        gg.jit(lambda m: m * m)(np.matrix(np.eye(2)))
