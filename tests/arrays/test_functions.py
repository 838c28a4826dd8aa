"""The standard's functions and NumPy's methods give NumPy's results, both on demand and in a plan."""

import contextlib
import inspect
import itertools

import numpy as np
import pytest

import ggjit as gg
from tests.test_wrong_arguments import FUNCTIONS, IMAGE, X, usual_arguments

T = gg.Dim("T", max=7)
VALUES = np.round(np.random.default_rng(0).standard_normal((5, 3, 4)) * 3)

# Each runs with NumPy and with ggjit as `xp`, and must also work when the first axis is a Dim.
PROGRAMS = """
xp.flip(x, axis=(0, -1)) + xp.flip(x)
xp.moveaxis(x, (0, 1), (-1, 0))
xp.matrix_transpose(x)
xp.unstack(x, axis=1)[2]
xp.broadcast_arrays(x[:, :1], x[0])[0]
xp.expand_dims(x, (0, -1))
xp.stack(xp.meshgrid(x[:, 0, 0], x[0, 0], x[0, :, 0]))
xp.stack(xp.meshgrid(x[:, 0, 0], x[0, 0], indexing="ij"))
xp.repeat(x, 2, axis=1)
xp.repeat(x, 3)
xp.repeat(x, xp.astype(abs(x[0, 0]), xp.int64), axis=-1)
xp.tile(x, (2, 1, 1, 3))
xp.tile(x, 2)
xp.roll(x, 7)
xp.roll(x, (-1, 6, 1), axis=(0, 2, 0))
xp.tril(x, k=1) - 2 * xp.triu(x.T, k=-1).T
xp.eye(x.shape[0], 3, k=-1, dtype=x.dtype)
xp.linspace(x[0, 0, 0], 2.5, x.shape[0])
xp.linspace(-1j, 2.5, 4, dtype=xp.complex128, endpoint=False)
xp.full_like(x, x[0, 0, 1]) + xp.ones_like(x, dtype=xp.int8) - xp.zeros_like(x)
xp.var(x + 1e9, axis=(0, 2), correction=1, keepdims=True)
xp.std(x, axis=-1, correction=0.5)
xp.var(x + 1j * x[::-1])
xp.count_nonzero(x, axis=1)
xp.diff(x, axis=0, n=2, prepend=1.0, append=x[:1])
xp.diff(x > 0)
xp.cumulative_sum(xp.astype(x, xp.int8), axis=0, include_initial=True)
xp.cumulative_prod(x, axis=1, include_initial=True)
xp.take_along_axis(x, xp.argsort(x, axis=0, stable=True), axis=0)
xp.asarray([[x[0, 0, 0], 1], [x[0, 0, 1], 2]])
(x.astype("int32") << 3 >> 1) + (1 << abs(x).astype("int32"))
x.sum(0) + x.prod(axis=0) + x.mean() + x.max(0) + x.min(0, keepdims=True) + x.var(0, ddof=1) + x.std()
x.argmax(1) - x.argmin(1) + (x > 0).any(1) + (x > -2).all(1)
x.cumsum() + x.flatten() + x.ravel().clip(0, 2) + x.size
x.transpose(1, 0, 2).swapaxes(0, 2).cumprod(0) + x.take([7]) + x.take([1, 2, 0], 1).transpose((2, 0, 1))
x[None, :, 1:2].squeeze().repeat(2, 1).round().conj().real
xp.stack(x.nonzero())
(x.dot(x[0].T) / 7).round(2) + x[0, 0].dot(x[1, 0]) + x.astype("int8").mean(0, "float64")[0, :3].dot(2)
""".strip().splitlines()


def run(program, xp, x):
    return eval(program, {"xp": xp, "x": x})


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_numpys_result(program):
    check = np.testing.assert_allclose
    check(run(program, gg, gg.asarray(VALUES)).numpy(), run(program, np, VALUES), 1e-6, 1e-9, strict=True)
    x = gg.input("x", (T, 3, 4), "float64")
    plan = gg.compile(gg.Graph(run(program, gg, x), inputs=[x]))
    for rows in (5, 2):
        check(plan(x=VALUES[:rows]), run(program, np, VALUES[:rows]), 1e-6, 1e-9, strict=True)


def test_numpys_functions_that_call_a_method_take_a_tensor():
    x = gg.asarray(VALUES)
    for function in (np.sum, np.mean, np.std, np.max, np.all, np.argmax, np.cumsum, np.squeeze, np.transpose, np.round):
        np.testing.assert_allclose(np.asarray(function(x)), function(VALUES))


def test_a_variance_with_too_few_values_is_nan():
    assert np.isnan(gg.var([1.0, 2.0], correction=2).item())
    assert np.isnan(gg.compile(gg.std(gg.input("x", (T,)), correction=3))(x=[1, 2]))


def test_python_integers_past_int64_keep_their_values():
    top = 2**64 - 1
    assert gg.asarray([top, 1], dtype=gg.uint64).tolist() == [top, 1]
    assert gg.arange(top, 0, -(2**63), dtype=gg.uint64).tolist() == [top, 2**63 - 1]
    assert (gg.ones(1, dtype=gg.float64) * 10**30).tolist() == [1e30]
    assert gg.arange(0, dtype=gg.uint8).shape == (0,)
    for value, dtype in ((-1, "uint64"), (2**64, "uint64"), (128, "int8"), (10**400, "float64")):
        with pytest.raises(gg.DTypeError):
            gg.asarray([value], dtype=dtype)


def test_a_list_that_holds_itself_is_refused():
    nested = []
    nested.append(nested)
    with pytest.raises(gg.ShapeError, match="nest"):
        gg.asarray(nested)


def test_a_known_integer_serves_as_a_size():
    n = gg.sum(gg.ones(2, dtype="int32"))
    assert gg.zeros((n, 1)).shape == (2, 1) and gg.arange(n + 2)[n:].tolist() == [2, 3] and "ab" * int(n) == "abab"


def test_asarray_copies_when_it_must_or_is_asked_to():
    x = gg.asarray([1, 2])
    same, other = gg.asarray(x, copy=False), gg.asarray(x, copy=True)
    x[0] = 5
    assert (same.tolist(), other.tolist()) == ([5, 2], [1, 2])
    assert gg.astype(other, "int64", copy=False) is other.astype("int64") is other is not gg.astype(other, "int64")
    assert gg.asarray([1.9, -1.9], dtype="int8").tolist() == [1, -1]
    for refused in (lambda: gg.asarray(np.ones(2), copy=False), lambda: gg.ones((2, 3)).T.reshape(6, copy=False)):
        with pytest.raises(gg.ArgumentError, match="copy"):
            refused()


VIEWS = {
    *("asarray", "from_dlpack", "real", "reshape", "squeeze", "expand_dims", "broadcast_to", "broadcast_arrays"),
    *("permute_dims", "moveaxis", "matrix_transpose", "flip", "unstack"),
}
IDLE = {
    "adaptive_avg_pool2d": {"x": IMAGE, "output_size": 4},
    "adaptive_max_pool2d": {"x": IMAGE, "output_size": 4},
    "avg_pool2d": {"x": IMAGE, "kernel_size": 1},
    "diff": {"n": 0},
    "interpolate": {"x": IMAGE, "size": 4},
    "max_pool2d": {"x": IMAGE, "kernel_size": 1},
    "pad": {"pad": (0, -1)},
    "repeat": {"repeats": 1},
    "roll": {"shift": 0},
    "tile": {"repetitions": 1},
}
"""Arguments with which a function has nothing to do."""


def test_only_the_functions_that_give_views_share_memory_with_an_argument():
    shared = set()
    for function in filter(inspect.isfunction, FUNCTIONS):
        arguments = usual_arguments(function) | IDLE.get(function.__name__, {})
        if next(iter(arguments), "") in ("x", "x1", "arrays") and function.__name__ not in VIEWS:
            call = inspect.BoundArguments(inspect.signature(function), arguments)
            with contextlib.suppress(gg.Error):
                results = function(*call.args, **call.kwargs)
                for result in [results] if isinstance(results, gg.Tensor) else results:
                    shared |= {function.__name__} if result.base is X or result.base is IMAGE else set()
    assert not shared


def test_a_device_argument_pins_the_result():
    x = gg.ones(3, device="reference")
    assert (x.device, gg.ones(3).device, x.to_device("cpu").device) == ("reference", None, "cpu")
    assert [step.device.name for step in gg.compile(x).steps] == ["reference"]
    with pytest.raises(gg.DeviceError, match="banana"):
        gg.compile(gg.ones(3, device="banana"), devices=["reference"])


def test_the_questions_about_dtypes_have_numpys_answers():
    dtypes = gg.__array_namespace_info__().dtypes()
    assert len(dtypes) == 13 and all(getattr(gg, name) is dtype for name, dtype in dtypes.items())
    kinds = ("bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric")
    for name, dtype in dtypes.items():
        assert [gg.isdtype(dtype, kind) for kind in kinds] == [np.isdtype(np.dtype(name), kind) for kind in kinds]
        if dtype is not gg.bool:
            ours, numpys = (xp.iinfo(name) if dtype.kind == "int" else xp.finfo(name) for xp in (gg, np))
            assert all(value == getattr(numpys, field) for field, value in vars(ours).items())
    for a, b in itertools.product(dtypes, repeat=2):
        is_one_family = len({{"u": "i", "c": "f"}.get(kind := np.dtype(x).kind, kind) for x in (a, b)}) == 1
        assert gg.can_cast(a, b) == (is_one_family and np.can_cast(a, b))
        if is_one_family and "uint64" not in (a, b):
            assert gg.result_type(a, gg.zeros(1, dtype=b)) == np.result_type(a, b)
    assert gg.result_type(gg.float32, 1, 2.0) is gg.float32 and gg.finfo(gg.bfloat16).eps == 2**-7


def test_a_tensor_leads_to_its_namespace():
    assert gg.ones(1).__array_namespace__(api_version="2024.12") is gg
    with pytest.raises(gg.ArgumentError, match="2099"):
        gg.ones(1).__array_namespace__(api_version="2099.12")
