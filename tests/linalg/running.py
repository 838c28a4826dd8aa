"""Runs a function of arrays as a plan, on inputs, so that nothing is folded."""

import numpy as np

import ggjit as gg


def draw(shape, dtype="float64", seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "biu":
        return random.integers(0, 2 if dtype == "bool" else 9, shape).astype(dtype)
    values = random.standard_normal(shape)
    return np.asarray(values + 1j * random.standard_normal(shape) if "complex" in dtype else values, dtype)


def plan_for(function, *arrays, **options):
    inputs = [gg.input(f"x{n}", array.shape, array.dtype) for n, array in enumerate(arrays)]
    results = function(*inputs)
    graph = gg.Graph(tuple(results) if isinstance(results, tuple | list) else results, inputs=inputs)
    return gg.compile(graph, **options)


def run(function, *arrays, **options):
    return plan_for(function, *arrays, **options)(**{f"x{n}": array for n, array in enumerate(arrays)})


def assert_close(got, want):
    """The shapes and the dtypes must be equal too."""
    want = np.asarray(want)
    tolerance = 1000 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0
    np.testing.assert_allclose(got, want, tolerance, tolerance * np.abs(want).max(initial=0), strict=True)


IN_NUMPY = ["blas", "reference"]
"""Devices that compile nothing, for the many tests of which nodes a function builds."""
