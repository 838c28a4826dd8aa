"""`gg.linalg` gives NumPy's results, and its factors multiply back to the matrix."""

import inspect
from math import inf

import numpy as np
import pytest

import ggjit as gg
from ggjit import fft, linalg
from tests.linalg.running import IN_NUMPY, assert_close, draw, plan_for, run
from tests.test_wrong_arguments import WRONG

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])


def adjoint(x):
    return x.conj().mT


def positive_definite(shape, dtype):
    x = draw(shape, dtype)
    return x @ adjoint(x) + np.eye(shape[-1], dtype=dtype) * 3


OF_SQUARES = [
    *((name, {}) for name in ("cholesky", "det", "slogdet", "inv", "eigvalsh")),
    ("cholesky", {"upper": True}),
]
OF_ANY = [
    *((name, {}) for name in ("svdvals", "matrix_rank", "pinv", "matrix_transpose", "trace", "vector_norm")),
    *((name, {"offset": offset}) for name in ("diagonal", "trace") for offset in (-9, -1, 2)),
    *(("matrix_norm", {"ord": ord}) for ord in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)),
    *(("vector_norm", {"ord": ord, "axis": (0, -1)}) for ord in (0, 1, 2, 3, -1.5, inf, -inf)),
    ("matrix_norm", {"keepdims": True}),
    ("vector_norm", {"keepdims": True, "axis": 1, "ord": inf}),
    ("pinv", {"rtol": 0.5}),
    ("matrix_rank", {"rtol": np.array([0.2, 0.7])}),
]


def check(name, options, *arrays):
    got = run(lambda *xs: getattr(linalg, name)(*xs, **options), *arrays, devices=IN_NUMPY)
    want = getattr(np.linalg, name)(*arrays, **options)
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        assert_close(ours, theirs)


@DTYPES
def test_functions_of_square_matrices_match_numpy(dtype):
    for shape in [(4, 4), (2, 3, 5, 5), (0, 2, 2), (2, 0, 0)]:
        for name, options in OF_SQUARES:
            check(name, options, positive_definite(shape, dtype))
    for n in (-3, -1, 0, 1, 2, 11):
        x = positive_definite((2, 3, 3), dtype)
        assert_close(run(lambda x: linalg.matrix_power(x, n), x, devices=IN_NUMPY), np.linalg.matrix_power(x, n))  # noqa: B023


@DTYPES
def test_functions_of_any_matrix_match_numpy(dtype):
    for shape in [(2, 3, 5), (2, 6, 4)]:
        for name, options in OF_ANY:
            check(name, options, draw(shape, dtype))


@DTYPES
def test_functions_of_two_operands_match_numpy(dtype):
    for a, b in [((3, 3), (3,)), ((2, 3, 3), (3,)), ((2, 1, 3, 3), (4, 3, 5)), ((3, 3), (3, 0))]:
        check("solve", {}, positive_definite(a, dtype), draw(b, dtype))
    check("cross", {}, draw((4, 1, 3), dtype), draw((2, 3), dtype, 1))
    check("cross", {"axis": 0}, draw((3, 2), dtype), draw((3, 2), dtype, 1))
    check("outer", {}, draw(3, dtype), draw(4, dtype))


@DTYPES
@pytest.mark.parametrize("shape", [(3, 5), (2, 6, 4), (0, 3), (2, 3, 0)])
def test_factors_multiply_back_to_the_matrix(shape, dtype):
    x, count = draw(shape, dtype), min(shape[-2:])
    for full in (False, True):
        q, r = run(lambda x: linalg.qr(x, mode="complete" if full else "reduced"), x)  # noqa: B023
        u, s, vh = run(lambda x: linalg.svd(x, full_matrices=full), x)  # noqa: B023
        assert q.shape == u.shape == (*shape[:-1], shape[-2] if full else count) and not np.tril(r, -1).any()
        assert vh.shape[-2] == (shape[-1] if full else count)
        assert_close(q @ r, x)
        assert_close(u[..., :count] * s[..., None, :] @ vh[..., :count, :], x)
        for basis in (q, u, adjoint(vh)):
            np.testing.assert_allclose(adjoint(basis) @ basis - np.eye(basis.shape[-1]), 0, atol=1e-5)


@DTYPES
def test_eigenvectors_are_only_scaled(dtype):
    for function, x in [(linalg.eigh, positive_definite((2, 4, 4), dtype)), (linalg.eig, draw((2, 4, 4), dtype))]:
        values, vectors = run(function, x)
        assert_close(x @ vectors, vectors * values[..., None, :])
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=-2), 1, rtol=1e-5)
    assert_close(run(linalg.eigvals, x), values)


def test_empty_matrices_have_the_norms_and_ranks_of_an_empty_sum():
    x = gg.input("x", (gg.Dim("n", min=0, max=3), 2))
    results = linalg.matrix_rank(x), linalg.pinv(x), linalg.matrix_norm(x, ord=2), linalg.vector_norm(x, ord=-inf)
    plan = gg.compile(results, strict=True)
    assert [each.tolist() for each in plan(x=np.zeros((0, 2)))] == [0, [[], []], 0, inf]
    for got, want in zip(plan(x=[[3, 4]]), [1, [[0.12], [0.16]], 5, 3], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_a_small_solve_between_loops_runs_on_blas_with_no_warning():
    a, b = positive_definite((3, 3), "float32"), draw(3, "float32")
    plan = plan_for(lambda a, b: 2 * linalg.solve(a.T + 1, b), a, b, strict=True)
    assert [(step.device.name, step.kernel) for step in plan.steps][1] == ("blas", "lapack")
    assert_close(plan(x0=a, x1=b), 2 * np.linalg.solve(a.T + 1, b))


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_narrow_floats_and_integers_are_factorised_in_float32(dtype):
    got = run(linalg.inv, np.array([[1, 2], [0, 4]], dtype))
    assert got.dtype == {"int32": "float32"}.get(dtype, dtype) and got.tolist() == [[1, -0.5], [0, 0.25]]


@pytest.mark.parametrize(
    ("shape", "function"), [((3, 700, 3, 3), "inv"), ((3, 70, 12, 12), "inv"), ((3, 150, 150), "eigvalsh")]
)
def test_a_large_stack_is_the_same_whatever_the_threads(shape, function):
    x = positive_definite(shape, "float64")
    one, three = (run(lambda x: getattr(linalg, function)(x[::-1].mT), x, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert_close(one, getattr(np.linalg, function)(x[::-1].mT))


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (linalg.inv, 0, "inv: Singular matrix"),
        (linalg.cholesky, -1, "cholesky: .*not positive definite"),
        (linalg.svdvals, inf, "svdvals: .*an infinity or a NaN"),
    ],
)
def test_a_matrix_that_cannot_be_factorised_is_numpys_error_and_ours(function, bad, message):
    good = np.tile(np.eye(3), (2000, 1, 1))
    plan, spoilt = plan_for(function, good), good.copy()
    spoilt[-1, 0, 0] = bad
    with pytest.raises(np.linalg.LinAlgError, match=message) as raised:
        plan(x0=spoilt)
    assert isinstance(raised.value, gg.Error) and plan(x0=good).max() == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (linalg.det, r"det: shape \(2, 3\) is not square"),
        (lambda x: linalg.svd(x[0]), "svd: .*at least two axes"),
        (lambda x: linalg.solve(x[:, :2], x.T), "numbers of rows 2 and 3 differ"),
        (lambda x: linalg.cross(x, x[:, :1]), "both need 3 elements"),
        (lambda x: linalg.cross(x.T, x[0], axis=0), "must count from the end"),
        (lambda x: linalg.outer(x, x), "both must be vectors"),
    ],
)
def test_bad_shapes_are_refused_where_the_op_is_built(build, message):
    with pytest.raises(gg.ShapeError, match=message):
        build(gg.input("x", (2, 3)))


FUNCTIONS = [getattr(module, name) for module in (linalg, fft) for name in module.__all__ if name.islower()]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_wrong_argument_raises_no_builtin_error(function):
    signature, x = inspect.signature(function), gg.input("x", (3,) if function is linalg.outer else (3, 3))
    required = {"n": 3, "x": x, "x1": x, "x2": x}
    usual = {n: required[n] if each.default is each.empty else each.default for n, each in signature.parameters.items()}
    escaped = []
    for name in usual:
        for wrong in WRONG:
            call = inspect.BoundArguments(signature, usual | {name: wrong})
            try:
                function(*call.args, **call.kwargs)
            except gg.Error:
                pass
            except Exception as error:
                escaped.append(f"{name}={wrong!r}: {error!r}")
    assert not escaped
