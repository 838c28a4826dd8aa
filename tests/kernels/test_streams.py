"""Light reductions of more than the caches hold take several rows at once. The oracle is NumPy."""

import numpy as np
import pytest

import ggjit as gg


@pytest.mark.parametrize("rows", [2056, 2065, 2053])  # 8 streams, 7, and a prime
def test_each_row_of_a_large_matrix_is_reduced_once(rows):
    def accumulate(total, matrix, vector):
        total += matrix @ vector

    rng = np.random.default_rng(0)
    matrix, vector, total = rng.random((rows, 1027)), rng.random(1027), rng.random(rows)
    want = total + matrix @ vector
    gg.jit(accumulate, devices=["cpu"])(total, matrix, vector)
    np.testing.assert_allclose(total, want, 1e-12)
