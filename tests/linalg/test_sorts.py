"""Every way of sorting, and `searchsorted`, gives the order of Python's `sorted` for every dtype."""

import bisect

import numpy as np
import pytest

import ggjit as gg
from ggjit import searchsorted, sort
from ggjit.backends.blas import sorting
from tests.linalg.running import draw, plan_for, run

RANDOM = np.random.default_rng(0)
REALS = ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]


def awkward(dtype, *shape):
    """Has many ties, the dtype's extremes, and values that differ only in their last bits."""
    if dtype == "bool":
        return draw(shape, dtype)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values = [start + n for start in (limits.min, 0, limits.max // 2, limits.max - 9) for n in range(10)]
    else:
        limits = np.finfo(dtype)
        values = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, limits.max, limits.min, -limits.smallest_subnormal]
        values += [sign * (1 + n * limits.eps) for sign in (1, -1) for n in range(10)]
    return RANDOM.choice(np.array(values, dtype), shape)


def rank(value):
    return (1, 0) if value != value else (0, value)


def check(x, descending, **options):
    """Returns the kernels that sorted."""
    plan = plan_for(lambda x: [f(x, descending=descending) for f in (sort, gg.argsort)], x, **options)
    values, order = plan(x0=x)
    rows = x.reshape(-1, x.shape[-1]).tolist()
    wanted = [sorted(range(len(row)), key=lambda n: rank(row[n]), reverse=descending) for row in rows]
    assert order.reshape(len(rows), -1).tolist() == wanted
    want = np.take_along_axis(x, order, -1)
    np.testing.assert_array_equal(values, want, strict=True)
    assert np.array_equal(np.signbit(values[want == 0]), np.signbit(want[want == 0]))
    return {step.kernel for step in plan.steps if "sort" in step.kernel}


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", REALS)
def test_blas_sorts_stably(dtype, descending, monkeypatch):
    monkeypatch.setattr(sorting, "_PIECE", 500)
    for shape in [(5,), (3001,), (2, 3, 700), (2100, 1)]:
        assert check(awkward(dtype, *shape), descending, devices=["blas", "reference"]) == {"sort"}


def test_blas_sorts_keys_of_every_magnitude_and_rows_in_many_slabs():
    keys = RANDOM.integers(0, 2**63, (7, 9001)) >> RANDOM.integers(0, 63, (7, 9001))
    assert check(keys, False) == check(keys.view(np.float64), True) == {"sort"}


def test_blas_sorts_along_any_axis_and_finds_a_large_top_k():
    x = awkward("float64", 3000, 3)
    plan = plan_for(lambda x: gg.top_k(x[::-1], 2000, axis=0, largest=False), x, devices=["blas", "reference"])
    values, indices = plan(x0=x)
    np.testing.assert_array_equal(indices, np.argsort(x[::-1], 0, stable=True)[:2000])
    np.testing.assert_array_equal(values, np.sort(x, 0)[:2000])


def test_complex_numbers_sort_by_real_part_and_then_imaginary():
    x = np.array([1 + 2j, 0, 1 - 1j, -3j, 1 - 1j], "complex64")
    values, order = run(lambda x: (sort(x), gg.argsort(x, descending=True)), x, strict=True)
    assert values.tolist() == [-3j, 0, 1 - 1j, 1 - 1j, 1 + 2j] and order.tolist() == [0, 2, 4, 1, 3]


@pytest.mark.parametrize(
    ("dtype", "shape", "descending"),
    [("float64", (300, 2, 9), True), ("uint64", (32,), False), ("uint8", (2, 19, 5), True), ("bool", (3, 2), False)],
)
def test_the_cpu_sorts_short_rows_side_by_side(dtype, shape, descending):
    assert check(awkward(dtype, *shape), descending) == {"sort_in_lanes"}


def test_the_cpu_alone_sorts_rows_of_any_length():
    assert check(awkward("float32", 2, 3, 50), True, devices=["cpu"]) == {"merge_sort"}


def test_short_rows_may_have_any_live_length():
    plan = gg.compile(sort(gg.input("x", (gg.Dim("size", max=7), gg.Dim("rows", max=40))), axis=0))
    for shape in [(7, 40), (0, 3), (1, 17), (4, 0), (6, 33)]:
        x = awkward("float32", *shape)
        np.testing.assert_array_equal(plan(x=x), np.sort(x, 0), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "float64"])
def test_searchsorted_matches_bisect_at_every_length(dtype):
    table, x = gg.input("table", (gg.Dim("n", max=17),), dtype), gg.input("x", (3, 19), dtype)
    plan = gg.compile([searchsorted(table, x, side=side) for side in ("left", "right")], devices=["cpu"])
    for size in range(18):
        entries, values = np.sort(awkward(dtype, size)), awkward(dtype, 3, 19)
        ranks = [*map(rank, entries.tolist())]
        for got, find in zip(plan(table=entries, x=values), (bisect.bisect_left, bisect.bisect_right), strict=True):
            assert got.tolist() == [[find(ranks, rank(value)) for value in row] for row in values.tolist()]


def test_searchsorted_takes_a_sorter_and_a_computed_table():
    table, x = draw(1000, "float32"), draw(50, "float32", 1)
    got = run(lambda table, x: searchsorted(2 * table, x, sorter=gg.argsort(table)) + 1, table, x)
    assert got.tolist() == [1 + (2 * table < value).sum() for value in x]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: searchsorted(x, x), gg.ShapeError, "searches a vector"),
        (lambda x: searchsorted(x[0], x, side="middle"), gg.ArgumentError, "side must be"),
        (lambda x: searchsorted(x[0], x, sorter=[0, 1]), gg.ShapeError, "a sorter of"),
        (lambda x: searchsorted(x[0], 1j), gg.DTypeError, "takes real operands"),
    ],
)
def test_bad_arguments_are_refused_where_the_op_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build(gg.input("x", (2, 3)))
