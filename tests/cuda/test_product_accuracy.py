"""Products keep their bounds with outlier activations, and leave very long sums to kernels that add in blocks."""

import pytest

from tests import any_product

pytestmark = pytest.mark.full


@pytest.mark.parametrize(("dtype", "kernel"), [("q4_0", "product_mma_int8"), ("float16", "product_mma")])
def test_outliers_whose_weights_are_zero_do_not_erase_their_neighbours(gpu, dtype, kernel):
    assert any_product.check_outliers_with_zero_weights(gpu, dtype, any_product.DEAD[2:3]) == [kernel]


def test_outliers_meet_their_own_weights(gpu):
    any_product.check_that_outliers_meet_their_own_weights(gpu, "q5_k")


def test_a_long_product_of_equal_terms_keeps_its_precision(gpu):
    (kernel,) = any_product.check_a_long_product(gpu, "float16", rows=9, terms=70_000, constant=True)
    assert kernel == "product_f16"
