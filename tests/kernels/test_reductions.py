"""Reductions that are cut into strips and pieces, and the dtypes of totals."""

import numpy as np
import pytest

import ggjit as gg

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("op", "dtype"), [("sum", "float32"), ("argmin", "float32"), ("all", "bool")])
def test_columns_in_several_strips_are_reduced_over_any_number_of_rows(op, dtype):
    x = gg.input("x", (gg.Dim("rows", max=700), gg.Dim("columns", max=1100)), dtype)
    plan = gg.compile(getattr(gg, op)(x, 0), devices=["cpu"])
    for shape in [(700, 1100), (351, 577), (9, 1), (8, 1025), (int(op == "argmin"), 33)]:
        values = RANDOM.integers(0, 500, shape).astype(dtype)
        np.testing.assert_array_equal(plan(x=values), getattr(np, op)(values, 0), strict=True)


@pytest.mark.parametrize("op", ["sum", "prod", "cumsum"])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.float16([60000, 60000, 2]), "float32"),
        (np.float32([1.5, 2.5, -3.5]), "int32"),
        (np.int32([2**31 - 1, 2, 3]), "int32"),
        (np.int32([1, -1, 0]), "bool"),
    ],
)
def test_a_total_with_a_dtype_converts_first_as_numpys_does(op, values, dtype):
    total = getattr(gg, op)(gg.input("x", values.shape, values.dtype), dtype=dtype)
    got = gg.compile(total, devices=["reference"])(x=values)
    np.testing.assert_array_equal(got, getattr(np, op)(values, dtype=dtype), strict=True)


def test_a_long_window_of_equal_terms_keeps_the_bound():
    x = np.full((1, 1, 1, 100_000), 1.1, np.float32)
    plan = gg.compile(gg.avg_pool2d(gg.input("x", x.shape), (1, 100_000)), devices=["cpu"])
    assert plan(x=x).item() == pytest.approx(1.1, rel=1e-6)


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_a_long_search_finds_the_first_extreme_or_nan_in_any_block(op):
    size, sign = 600_011, 1 if op == "argmax" else -1
    plan = gg.compile(getattr(gg, op)(gg.input("x", (1, size)), 1, keepdims=True), devices=["cpu"])
    for places, value in [
        ((), 0),
        ((size - 1,), 1),
        ((size - 2040, size - 1), 1),
        ((2048, 9000), 1),
        ((5000,), np.nan),
    ]:
        x = np.zeros((1, size), "f")
        x[0, list(places)] = sign * value
        np.testing.assert_array_equal(plan(x=x), getattr(np, op)(x, 1, keepdims=True), strict=True)
