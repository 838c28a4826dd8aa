"""Draws twelve transformer layers, whose attention is pinned to a simulated GPU.

The picture in docs/viewing.md is made by: python examples/draw_plan.py docs/images/plan.svg
"""

import sys

import numpy as np

import ggjit as gg
from ggjit.testing import SimulatedDevice

WIDTH, HIDDEN = 256, 1024
gpu = SimulatedDevice("sim-gpu")
random = np.random.default_rng(0)


def linear(x, name, outputs):
    weights = random.standard_normal((outputs, x.shape[-1])) / x.shape[-1] ** 0.5
    return gg.linear(x, gg.quantize(weights, "q4_0").named(name))


h = gg.input("x", (gg.Dim("T", max=512), WIDTH))
for layer in range(12):
    with gg.scope(f"layer.{layer}"):
        with gg.on("cpu"):
            normed = gg.rms_norm(h)
        with gg.on(gpu):
            q, k, v = (linear(normed, name, WIDTH) for name in ("Wq", "Wk", "Wv"))
            attended = gg.attention(q, k, v, causal=True)
        with gg.on("cpu"):
            gated = gg.silu(linear(normed, "gate", HIDDEN)) * linear(normed, "up", HIDDEN)
            h = h + attended + linear(gated, "down", WIDTH)

path = sys.argv[1] if len(sys.argv) > 1 else "plan.svg"
gg.draw(gg.compile(h, devices=["cpu", gpu]), path)
print(f"wrote {path}")
