"""The generated elementary functions and conversions, value by value."""

import math

import ml_dtypes
import numpy as np
import pytest

import ggjit as gg
from tests.kernels.isas import WIDTHS, device_for

RANDOM = np.random.default_rng(0)
EVERY_SIZE = RANDOM.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
SPECIAL = [0, -0.0, 1, -1, 2, -2, 0.5, 3, -3, np.inf, -np.inf, np.nan, 1e-40, 1e38]
VALUES = np.concatenate([EVERY_SIZE, RANDOM.uniform(-12, 12, 20_000), SPECIAL], dtype=np.float32)


def compute(function, isa, *arrays):
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    tensors = [gg.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    return gg.compile(function(*tensors), devices=[device_for(isa)])(**inputs)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("isa", WIDTHS)
@pytest.mark.parametrize(
    ("name", "exact", "absolute"),
    [
        ("exp", np.exp, 3e-45),
        ("log", np.log, 0),
        ("tanh", np.tanh, 2e-45),
        ("sin", np.sin, 1e-9),
        ("cos", np.cos, 1e-9),
        ("erf", np.vectorize(math.erf), 2e-45),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 1e-37),
        ("gelu", lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2, 1e-7),  # the tail magnifies x's rounding
    ],
)
def test_functions_are_within_a_few_ulps_everywhere(name, exact, absolute, isa):
    want = exact(VALUES.astype(float)).astype(np.float32)
    np.testing.assert_allclose(compute(getattr(gg, name), isa, VALUES), want, rtol=1e-6, atol=absolute)


@pytest.mark.parametrize("isa", WIDTHS)
@pytest.mark.parametrize("name", ["pow", "remainder", "floor_divide", "maximum", "minimum"])
def test_binary_functions_match_numpy_on_special_and_huge_values(name, isa):
    a, b = (
        np.concatenate([grid.ravel(), RANDOM.permutation(VALUES)], dtype="f") for grid in np.meshgrid(SPECIAL, SPECIAL)
    )
    want = getattr(np, name)(a.astype(float), b.astype(float)).astype(np.float32)
    np.testing.assert_allclose(compute(getattr(gg, name), isa, a, b), want, rtol=2e-7, atol=2e-45)


@pytest.mark.parametrize("isa", WIDTHS)
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_converts_exactly_and_ties_round_to_even(narrow, isa):
    every = np.arange(2**16, dtype=np.uint16).view(narrow)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(compute(lambda x: x.astype("float32"), isa, every), wide)
    ties = (wide[:-1].astype(float) / 2 + wide[1:] / 2).astype(np.float32)
    values = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2), VALUES])
    got = compute(lambda x: x.astype(narrow), isa, values)
    np.testing.assert_array_equal(got.astype(np.float32), values.astype(narrow).astype(np.float32))


def test_a_last_vector_with_one_element_compiles(run_python):
    """LLVM would end the process on a shuffle that gave that one lane."""
    script = """
    for size in (1, 17):
        plan = gg.compile(gg.gelu(gg.input("x", (size,))), devices=["cpu"])
        assert np.allclose(plan(x=np.ones(size)), 0.8413447)
    """
    run_python(script)
