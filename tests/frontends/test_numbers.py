"""Floats and NumPy's scalars that change from call to call. The oracle is the plain function."""

import dataclasses
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ggjit as gg
from tests.frontends.against_numpy import assert_same

X = np.arange(1, 4, dtype=np.float32)
RATES = [0.5, 0.25, 0.125, 3.0, 1e-3, 7.5]
RATE = 1.0


def plans_for(function, values):
    jitted, plans = gg.jit(function, devices=["reference"]), set()
    for value in values:
        assert_same(jitted(X, value), function(X, value))
        plans.add(jitted.plan(X, value))
    return len(plans)


@pytest.mark.parametrize("kind", [float, np.float64, np.float32])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: x - rate * x,
        lambda x, rate: (x * (1 - rate**2 / 3), rate * 2, np.sqrt(rate) + x),
        lambda x, rate: x * rate if rate > 0 and isinstance(rate, float | np.floating) else x,
        lambda x, rate: (np.where(x > rate, rate, x), np.clip(x, -rate, rate), np.full_like(x, rate)),
        lambda x, rate: x.astype(int) * rate + np.arange(3) * rate,
        lambda x, rate: sum(x * (rate + step) for step in range(40)),
    ],
)
def test_a_changing_number_costs_one_more_plan(function, kind):
    assert plans_for(function, map(kind, RATES)) == 2


def test_a_branch_on_a_number_costs_a_plan_for_each_way():
    assert plans_for(lambda x, rate: x * rate if rate < 1 else x / rate, RATES) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: x * math.sqrt(rate),
        lambda x, rate: x[: int(rate)],
        lambda x, rate: x * np.array([rate]),
        lambda x, rate: (x, json.dumps(rate), f"{rate:.1f}"),
        lambda x, rate: x * {0.25: 1, 3.0: 2}.get(rate, 3),
        lambda x, rate: x * rate if type(rate) is float else x,
    ],
)
def test_a_number_whose_value_is_needed_is_traced_for_each_value(function):
    assert plans_for(function, RATES * 2) == len(RATES)


def test_arithmetic_on_numbers_is_pythons():
    jitted = gg.jit(lambda x, rate: x * (1 / rate) ** 0.5, devices=["reference"])
    assert [jitted(X, rate)[0] for rate in (1.0, 4.0, 16.0)] == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        jitted(X, 0.0)
    assert jitted(X, -4.0).dtype == np.complex64
    assert jitted.plan(X, 9.0) is jitted.plan(X, 25.0)


def test_a_changing_integer_scalar_can_be_an_index_or_a_size():
    assert plans_for(lambda x, n: x[n] * n, np.array([0, 1, 2, -1])) == 2
    assert plans_for(lambda x, n: x[:n], np.array([0, 1, 2, -1])) == 4


def test_a_changing_float_takes_the_dtype_of_a_tensor_and_can_be_an_option():
    total = gg.state((3,))
    jitted = gg.jit(lambda x, rate: gg.assign(total, rate * total + gg.multiply(x, rate)), devices=["reference"])
    want = np.zeros(3, np.float32)
    for rate in RATES:
        assert_same(jitted(X, rate), want := rate * want + X * rate)
    assert jitted.plan(X, 0.1) is jitted.plan(X, 0.2)
    normed = gg.jit(lambda x, eps: gg.rms_norm(x, eps=eps), devices=["reference"])
    for eps in RATES:
        assert_same(normed(X, eps), X / np.sqrt(np.mean(X * X) + eps))


def test_floats_that_are_captured_or_held_in_arguments_may_change_too(monkeypatch):
    class Optimiser:
        def step(self, x, settings):
            return x * self.rate + settings.rate - RATE * options["rate"] + rate

    settings, optimiser, options, plans = dataclasses.make_dataclass("Settings", ["rate"])(0.0), Optimiser(), {}, set()
    jitted = gg.jit(optimiser.step, devices=["reference"])
    for rate in RATES:
        optimiser.rate, settings.rate, options["rate"] = rate + 1, rate + 2, rate + 3
        monkeypatch.setitem(globals(), "RATE", rate + 4)
        assert_same(jitted(X, settings), optimiser.step(X, settings))
        assert {type(each) for each in (optimiser.rate, settings.rate, options["rate"], RATE, rate)} == {float}
        plans.add(jitted.plan(X, settings))
    assert len(plans) == 2


def test_a_changing_number_that_is_stored_or_sent_to_another_thread_stays_right():
    class Scaler:
        def store(self, x, rate):
            self.rate = rate
            return x * self.rate

    scaler = Scaler()
    scaler.rate = 0.5
    jitted = gg.jit(scaler.store, devices=["reference"])
    for rate in (0.5, 0.25, 0.25, 3.0):
        assert jitted(X, rate)[0] == rate == scaler.rate and type(scaler.rate) is float

    def threaded(x, rate):
        with ThreadPoolExecutor(1) as pool:
            return x * pool.submit(lambda: rate * 2).result()

    assert plans_for(threaded, RATES) == len(RATES)
