"""Fits a low-rank adapter (LoRA) beside a frozen, quantised layer, and saves the two as one graph."""

import tempfile
from pathlib import Path

import numpy as np

import ggjit as gg

WIDTH, RANK = 256, 4
random = np.random.default_rng(0)


def normal(rows, columns):
    return random.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)


frozen = gg.quantize(normal(WIDTH, WIDTH), "q4_0")
wanted = frozen.numpy() + normal(WIDTH, RANK) @ normal(RANK, WIDTH)  # the task needs a change of low rank


def adapted(adapter, x):
    return gg.linear(x, frozen) + x @ adapter["down"] @ adapter["up"]


def error(adapter, x, y):
    return np.mean(np.square(adapted(adapter, x) - y))


@gg.jit
def step(adapter, x, y, rate=0.5):
    value, gradients = gg.value_and_grad(error)(adapter, x, y)
    for name, gradient in gradients.items():
        adapter[name] -= rate * gradient
    return value


adapter = {"down": normal(RANK, WIDTH).T.copy(), "up": np.zeros((RANK, WIDTH), np.float32)}
errors = []
for _ in range(300):
    x = random.standard_normal((64, WIDTH), np.float32)
    errors.append(step(adapter, x, x @ wanted.T))
print(f"the mean square error went from {errors[0]:.3f} to {errors[-1]:.5f}")
assert errors[-1] < errors[0] / 100

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "adapted.ggjit"
    gg.save(adapted(adapter, gg.input("x", (gg.Dim("rows", max=64), WIDTH))), path)
    print(f"the file has {path.stat().st_size:,} bytes; the layer alone has {wanted.nbytes:,} in float32")
    assert np.mean(np.square(gg.compile(gg.load(path))(x=x) - x @ wanted.T)) < errors[0] / 100
