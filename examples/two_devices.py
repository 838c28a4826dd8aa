"""Runs one model three ways: split by memory, offloaded for large batches, and as a pipeline."""

import numpy as np

import ggjit as gg
from ggjit.testing import SimulatedDevice

random = np.random.default_rng(0)
y = gg.input("x", (gg.Dim("tokens", min=1, max=128), 256))
for layer in range(12):
    with gg.scope(f"layer.{layer}"):
        y = y + gg.tanh(gg.linear(y, random.standard_normal((256, 256)) / 16))
x = random.standard_normal((128, 256))
expected = gg.compile(y, devices=["cpu"])(x=x)


def show(title, plan):
    print(title, [(split.device.name, len(split.nodes)) for split in plan.splits])


gpu = SimulatedDevice("gpu", memory=2_000_000, speed=8, bandwidth=20e9, latency=5e-6)  # the weights take 3 MB
plan = gg.compile(y, devices=[gpu, "cpu"])
show("1 token:   ", plan.variant({"tokens": 1}))
show("128 tokens:", plan.variant({"tokens": 128}))
print(plan.memory)
np.testing.assert_allclose(plan(x=x), expected, atol=1e-3)

plan = gg.compile(y, devices=[SimulatedDevice("a", speed=4), SimulatedDevice("b", speed=8)], balance=True)
show("balanced:  ", plan)
for future in [plan.submit({"x": x}) for _ in range(8)]:
    np.testing.assert_allclose(future.result(), expected, atol=1e-3)
