"""Products keep their bounds with outlier activations, and over millions of terms."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing.oracle import error
from tests import any_product

pytestmark = pytest.mark.full


@pytest.mark.parametrize("dtype", ["q8_0", "q4_1"])
def test_outliers_whose_weights_are_zero_do_not_erase_their_neighbours(gpu, dtype):
    (kernel,) = any_product.check_outliers_with_zero_weights(gpu, dtype)
    assert kernel == "product_int8"


@pytest.mark.parametrize("dtype", ["q6_k", "q4_k", "iq4_xs"])
def test_outliers_meet_their_own_weights(gpu, dtype):
    any_product.check_that_outliers_meet_their_own_weights(gpu, dtype)


def test_outliers_that_a_fused_norms_gain_makes_are_set_aside_in_a_single_row(gpu_with):
    dead = any_product.DEAD[1]
    weights, values = any_product.weights_with_dead_channels("q4_0", dead)
    x, gain = np.random.default_rng(0).standard_normal((1, any_product.IN), "f"), np.ones(any_product.IN, "f")
    gain[dead] = 1e5
    plan = gg.compile(gg.linear(gg.rms_norm(gg.input("x", x.shape), gain), weights), devices=[gpu_with(subgroup=1)])
    assert len(plan.steps) == 1
    assert error(plan(x=x), x / np.sqrt(np.mean(x * x)) @ values.T) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"terms": 4_000_000},
        {"rows": 9, "terms": 200_000},
        {"rows": 9, "terms": 1 << 18, "dtype": "q8_0", "constant": True},
    ],
)
def test_a_long_product_of_equal_terms_keeps_its_precision(gpu, options):
    any_product.check_a_long_product(gpu, **options)
