"""The paths through a packed product: streamed rows, staged tiles, several row blocks, and streams with gaps."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dtypes import as_dtype
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error
from tests.kernels.isas import EVERY, device_for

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


@pytest.mark.parametrize("isa", EVERY)
def test_a_row_gives_the_same_bits_among_any_number_of_others(isa):
    plan, x, want = product(isa, "q4_k", gg.Dim("rows", max=300))
    whole = plan(x=x)
    assert error(whole, want) < 1e-4
    for rows in (*range(24), *range(95, 168, 6)):
        np.testing.assert_array_equal(plan(x=x[:rows]), whole[:rows])


@pytest.mark.parametrize(("dtype", "rows"), [("q8_0", 5), ("q8_0", 14), ("q4_0", 18), ("float16", 6), ("float16", 25)])
def test_a_fixed_number_of_rows_gets_all_the_tiles_that_it_needs(dtype, rows):
    plan, x, want = product(EVERY[0], dtype, rows)
    assert error(plan(x=x[:rows]), want[:rows]) < 1e-4
