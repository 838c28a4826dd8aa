"""Random graphs over random devices: a missing copy, wait or reordering constraint changes a result."""

import random

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.op import OPS
from ggjit.testing import SimulatedDevice
from tests.random_graphs import RandomGraph


def random_devices(seed):
    """Two to four, which together support every op."""
    chance = random.Random(seed)
    count = chance.randint(2, 4)
    supported = [set() for _ in range(count)]
    for op in OPS:
        own = random.Random(f"{seed} {op}")  # so that a new op changes nothing for the others
        for ops in own.sample(supported, own.randint(1, 2)):
            ops.add(op)
    devices = [
        SimulatedDevice(
            f"sim{number}",
            ops=ops,
            speed=chance.uniform(1, 4),
            bandwidth=chance.choice([1e10, 1e11, float("inf")]),
            delay=lambda: chance.choice([0, 0, 0, 0, 0.001]),
        )
        for number, ops in enumerate(supported)
    ]
    return devices + ["reference"] * (seed % 3 == 0)


def check_calls(seed, steps=14, more=()):
    subject = RandomGraph(seed, steps)
    devices = [*random_devices(seed), *more]
    subject.check(gg.compile(subject.graph, devices=devices, precision="exact"))


def check_submissions(seed):
    subject = RandomGraph(seed)
    plan = gg.compile(subject.graph, devices=random_devices(seed))
    calls = [subject.inputs(rows, call) for call, rows in enumerate((13, 2, 7, 7, 3))]
    for inputs, future in zip(calls, [plan.submit(inputs) for inputs in calls], strict=True):
        for got, want in zip(future.result(30), subject.expect(**inputs), strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)
    for state, want in zip(subject.states, subject.expected_states, strict=True):
        np.testing.assert_allclose(state.numpy(), want, rtol=2e-4, atol=2e-4)


def check_cramped(seed):
    """Devices that are too small for the graph, with latencies about as long as its nodes."""
    subject, chance = RandomGraph(seed, steps=20), random.Random(seed)
    small = [
        SimulatedDevice(
            f"small{number}",
            memory=chance.randint(2_000, 30_000),
            speed=chance.uniform(2, 9),
            bandwidth=10 ** chance.uniform(10.5, 12),
            latency=chance.choice([0, 1e-8, 1e-7]),
            delay=lambda: chance.choice([0, 0, 0, 0, 0.001]),
        )
        for number in range(chance.randint(1, 3))
    ]
    for device in small:
        device.offload_op = lambda node, sizes: sizes["rows"] > 4
    plan = gg.compile(subject.graph, devices=[*small, SimulatedDevice("roomy", speed=1)], balance=seed % 3 == 0)
    subject.check(plan)
    assert all(device.peak_memory <= plan.memory.get(device.name, 0) <= device.memory for device in small)


@pytest.mark.parametrize("seed", [*range(6), 45])
def test_random_graphs_match_numpy_on_devices_that_are_too_small(seed):
    check_cramped(seed)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_over_random_devices_match_numpy(seed):
    check_calls(seed)


@pytest.mark.parametrize("seed", range(24, 32))
def test_submitted_calls_match_numpy_taking_them_in_order(seed):
    check_submissions(seed)


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_match_numpy_with_the_cpu_among_the_devices(seed):
    check_calls(seed, more=["cpu"])


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40, 48))
@pytest.mark.long
def test_more_and_larger_random_graphs_match_numpy(seed):
    check_calls(seed, steps=30)
    check_submissions(seed)
    check_cramped(seed)
