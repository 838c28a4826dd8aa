"""Profiles a network with branches on two slow simulated devices, and draws it beside the plan of another policy.

The README's picture is a screenshot of the page plan.html.
"""

import sys
from pathlib import Path

import numpy as np

import ggjit as gg
from ggjit.testing import SimulatedDevice

folder, random = Path(sys.argv[1] if sys.argv[1:] else "."), np.random.default_rng(0)


def layer(x, name):
    weights = gg.constant(random.standard_normal((256, 256), np.float32) / 16).named(name)
    return gg.relu(gg.linear(x, weights))


h = gg.input("x", (128, 256))
for block in range(3):
    with gg.scope(f"block.{block}"):
        normed = gg.rms_norm(h)
        h = layer(layer(normed, "deep.0"), "deep.1") + layer(layer(normed, "side.0"), "side.1")

devices = [SimulatedDevice(name, speed=speed, bandwidth=1e8) for name, speed in {"gpu0": 0.008, "gpu1": 0.006}.items()]
plan, by_priority = (gg.compile(h, devices=devices, policy=policy) for policy in ("default", "priority"))
inputs = {"x": random.standard_normal((128, 256), np.float32)}
plan(**inputs)
profile = plan.profile(inputs)

print(gg.compare_plans(by_priority, plan))
gg.draw(profile, folder / "plan.html", title="Three blocks on two devices")
gg.draw(profile, folder / "timeline.svg", view="timeline")
gg.draw([by_priority, plan], folder / "two_plans.html")
