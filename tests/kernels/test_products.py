"""The paths through a packed product: streamed rows, staged tiles, several row blocks, and streams with gaps."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dtypes import QUANTIZED, as_dtype
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error
from tests import any_product
from tests.kernels.isas import EVERY, FOR_BLOCKING, NATIVE, device_for

OUT, IN = 211, 1280


def product(isa, dtype, rows):
    random = np.random.default_rng(0)
    if dtype == "float16":
        weights = gg.constant(random.standard_normal((OUT, IN)), dtype)
    else:
        weights = random_weights((OUT, IN), as_dtype(dtype), random)
    plan = gg.compile(gg.linear(gg.input("x", (rows, IN)), weights), devices=[device_for(isa)])
    x = random.standard_normal((300, IN), "f")
    return plan, x, (x.astype(float) @ weights.numpy().astype(float).T).astype("f")


@pytest.mark.parametrize("isa", FOR_BLOCKING)
def test_a_row_gives_the_same_bits_among_any_number_of_others(isa):
    """But a matrix unit takes over from 15 rows."""
    plan, x, want = product(isa, "q4_k", gg.Dim("rows", max=300))
    whole = plan(x=x)
    assert error(whole, want) < 1e-4
    few = plan(x=x[:14]) if device_for(isa).isa.matrix_unit else whole
    assert error(few[:14], want[:14]) < 1e-4
    for rows in (*range(24), *range(95, 168, 6)):
        np.testing.assert_array_equal(plan(x=x[:rows]), (few if rows < 15 else whole)[:rows])


@pytest.mark.parametrize(("dtype", "rows"), [("q8_0", 5), ("q8_0", 14), ("q4_0", 18), ("float16", 6), ("float16", 25)])
def test_a_fixed_number_of_rows_gets_all_the_tiles_that_it_needs(dtype, rows):
    plan, x, want = product(EVERY[0], dtype, rows)
    assert error(plan(x=x[:rows]), want[:rows]) < 1e-4


@pytest.mark.parametrize("isa", FOR_BLOCKING)
def test_the_largest_codes_do_not_saturate_with_few_rows_or_many(isa):
    random = np.random.default_rng(0)
    weights = gg.quantize(np.repeat(random.choice([-1, 1, 1], (24, 128)), 2, axis=1), "q8_0")
    plan = gg.compile(gg.linear(gg.input("x", (gg.Dim("rows", max=40), 256)), weights), devices=[device_for(isa)])
    pairs = np.repeat(random.uniform(0.97, 1, (40, 128)), 2, axis=1)
    for x in (pairs, -pairs, pairs * random.choice([-1, 1], pairs.shape), random.laplace(size=pairs.shape)):
        for rows in (14, 15, 19, 40):
            assert error(plan(x=x[:rows]), (x[:rows] @ weights.numpy().T).astype("f")) < 1e-4


@pytest.mark.parametrize("isa", FOR_BLOCKING)
@pytest.mark.parametrize("dtype", ["q8_0", "q4_0"])
def test_outliers_whose_weights_are_zero_do_not_erase_their_neighbours(isa, dtype):
    deads = any_product.DEAD if isa in NATIVE else any_product.DEAD[2:3]
    assert any_product.check_outliers_with_zero_weights(device_for(isa), dtype, deads) == ["packed_int8"]


def test_nor_do_they_in_a_format_with_minima():
    assert any_product.check_outliers_with_zero_weights(device_for(EVERY[0]), "q5_1") == ["packed_int8"]


@pytest.mark.full
@pytest.mark.parametrize("dtype", [dtype.name for dtype in QUANTIZED])
def test_outliers_meet_their_own_weights_in_every_format(dtype):
    any_product.check_that_outliers_meet_their_own_weights(device_for(EVERY[0]), dtype, counts=(1, 14))


def test_outliers_that_a_fused_norms_gain_makes_are_set_aside_too():
    dead = any_product.DEAD[1]
    weights, values = any_product.weights_with_dead_channels("q4_0", dead)
    x, gain = np.random.default_rng(0).standard_normal((1, any_product.IN), "f"), np.ones(any_product.IN, "f")
    gain[dead] = 1e5
    plan = gg.compile(gg.linear(gg.rms_norm(gg.input("x", x.shape), gain), weights), devices=["cpu"])
    assert len(plan.steps) == 1
    assert error(plan(x=x), x / np.sqrt(np.mean(x * x)) @ values.T) < 1e-4


def test_sparse_rows_and_rows_that_are_not_finite_give_what_they_should():
    weights, values = any_product.weights_with_dead_channels("q4_0", [])
    x = np.zeros((6, any_product.IN), "f")
    x[1, 3], x[2, :135], x[3, ::4], x[4], x[4, 9], x[5, 2] = 2, np.geomspace(1e-30, 1e30, 135), 1, 1, np.nan, 1e-44
    got = gg.compile(gg.linear(gg.input("x", (any_product.ROWS, any_product.IN)), weights), devices=["cpu"])(x=x)
    assert max(map(error, got[:5], x[:5] @ values.T)) < 1e-10
    assert abs(got[5]).max() < 1e-40


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ("tiled", {"rows": 41, "columns": 2, "terms": 1_000_003}),
        ("few_rows", {"columns": 2}),
        ("dot", {"rows": 1, "columns": 2}),
        ("packed_float", {"rows": 7, "columns": 2, "terms": 1_000_003, "constant": True}),
        ("packed_float", {"dtype": "q8_0", "terms": 1 << 20, "constant": True, "precision": "exact"}),
        ("packed_int8", {"dtype": "q4_0", "terms": 1 << 20, "constant": True}),
    ],
)
def test_a_product_over_millions_of_equal_terms_keeps_its_precision(kernel, options):
    assert any_product.check_a_long_product("cpu", **options) == [kernel]


@pytest.mark.parametrize(("rows", "columns", "terms"), [(1, 3, 4_000_000), (2, 2, 4_000_000), (48, 48, 200_000)])
def test_so_does_one_on_blas(rows, columns, terms):
    assert any_product.check_a_long_product("blas", rows=rows, columns=columns, terms=terms) == ["gemm"]


@pytest.mark.parametrize(("channels", "taps"), [(1, 1_000_003), (100_000, 9)])
def test_so_does_a_convolution(channels, taps):
    any_product.check_a_long_convolution("cpu", channels, taps)
