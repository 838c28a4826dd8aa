"""Products of int8 by constant int8 are exact on every ISA, even at the ends of the range."""

import numpy as np
import pytest

import ggjit as gg
from tests.kernels.isas import FOR_BLOCKING, device_for


@pytest.mark.parametrize("isa", FOR_BLOCKING)
@pytest.mark.parametrize(("low", "high"), [(-63, 64), (-64, 64), (-128, 127)])
def test_no_sum_saturates(isa, low, high):
    random = np.random.default_rng(0)
    weights, x = random.integers(low, high + 1, (37, 203), np.int8), random.integers(-128, 128, (43, 203), np.int8)
    weights[:2], x[:2] = [[low], [high]], [[-128], [127]]
    rows = gg.input("x", (gg.Dim("rows", max=43), 203), "int8")
    plan = gg.compile(gg.linear(rows.astype("int32"), weights) + 1, devices=[device_for(isa)])
    assert [step.kernel for step in plan.steps] == ["packed_bytes"]
    for count in (1, 7, 43):
        np.testing.assert_array_equal(plan(x=x[:count]), x[:count].astype(np.int32) @ weights.T + 1, strict=True)


def test_wider_activations_are_not_taken_for_bytes():
    weights, x = np.full((9, 40), -3, np.int8), np.full((5, 40), 1000, np.int16)
    plan = gg.compile(gg.linear(gg.input("x", x.shape, "int16").astype("int32"), weights), devices=["cpu"])
    assert (plan(x=x) == -120_000).all()
