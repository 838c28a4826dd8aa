"""Checks of the accuracy of products that hold on every device. Each backend's tests run them on their own."""

import gguf
import numpy as np

import ggjit as gg
from ggjit.graph.dtypes import as_dtype
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error

OUT, IN = 45, 512
ROWS = gg.Dim("rows", max=24)
DEAD = [
    [7],
    [0, 130, 131, 511],
    [64, 65, 66, 67, 68, 69, 70, 71, 72, 80, 88, 95],
    list(range(5, IN, 32)),
    list(range(3, IN, 16)),
]
"""Sets of input channels: one, a few, many in one block, one in every block, and a sixteenth of all."""


def decoded(blocks, dtype):
    return gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[dtype.upper()])


def weights_with_dead_channels(dtype, dead):
    """Returns weights that are zero in these input channels, and their values."""
    values = np.random.default_rng(0).standard_normal((OUT, IN), "f")
    values[:, dead] = 0
    if dtype == "float16":
        return gg.constant(values, dtype), values.astype(dtype)
    if dtype in ("q4_1", "q5_1"):  # zero is a level only where the minimum is a whole number of steps
        half = 8 if dtype == "q4_1" else 16
        values = np.round(values * half / 2).clip(1 - half, half)
        signs = np.where(np.random.default_rng(0).random((OUT, IN // 32)) < 0.5, 1, -1)
        values[:, 9::32], values[:, 10::32] = signs * (half - 0.5) + 0.5, -signs * (half - 0.5) + 0.5
    blocks = gguf.quants.quantize(values, gguf.GGMLQuantizationType[dtype.upper()])
    return gg.from_blocks(blocks, dtype, values.shape), decoded(blocks, dtype)


def rows_with_outliers(dead):
    """Rows in which the channels are ever larger, alike or each its own size, among rows that have no outlier."""
    random = np.random.default_rng(1)
    x = random.standard_normal((ROWS.max, IN), "f")
    for row, size in enumerate([300, 12, 20, 30, 50, 100, 1e4, 1e7, 1e12, 1e20, 3e38]):
        x[row, dead] = size * random.choice([-1, 1], len(dead))
    for row in range(11, 17):
        x[row, dead] = 10 ** random.uniform(1, 5 * (row - 10), len(dead))
    x[17:19] = x[0] * np.float32([[1e-20], [1e20]])
    return x


def check_outliers_with_zero_weights(device, dtype, deads=DEAD):
    """Gives the plan's kernels."""
    for dead in deads:
        weights, values = weights_with_dead_channels(dtype, dead)
        assert not values[:, dead].any()
        plan = gg.compile(gg.linear(gg.input("x", (ROWS, IN)), weights), devices=[device])
        x = rows_with_outliers(dead)
        want = (x.astype(float) @ values.astype(float).T).astype("f")
        for got in (plan(x=x), np.concatenate([plan(x=row[None]) for row in x])):
            assert max(map(error, got[:19], want[:19])) < 2e-3
            assert error(got[19:], want[19:]) < 1e-4
    return [step.kernel for step in plan.steps]


def check_that_outliers_meet_their_own_weights(device, dtype, counts=(1, ROWS.max)):
    """The outliers fall on every place of a block and dwarf the rest, so the result is as good as in float32."""
    random = np.random.default_rng(2)
    weights = random_weights((OUT, IN), as_dtype(dtype), random)
    plan = gg.compile(gg.linear(gg.input("x", (ROWS, IN)), weights), devices=[device])
    x = random.standard_normal((ROWS.max, IN), "f")
    for row, places in zip(x, np.array_split(random.permutation(IN), len(x)), strict=True):
        row[places] = random.uniform(1e6, 1e7, len(places))
    want = (x.astype(float) @ weights.numpy().astype(float).T).astype("f")
    for rows in counts:
        assert error(plan(x=x[:rows]), want[:rows]) < 1e-10


def check_a_long_product(device, dtype="float32", rows=2, columns=5, terms=4_000_000, constant=False, **options):
    """Equal terms all round the same way."""
    x, ones = np.full((rows, terms), 0.1, "f"), np.ones((columns, terms), "f")
    if constant:
        weights = gg.quantize(ones, dtype) if as_dtype(dtype).is_quantized else gg.constant(ones, dtype)
        inputs, weight = {}, float(weights[:1, :32].numpy()[0, 0])
    else:
        weights, inputs, weight = gg.input("w", ones.shape, dtype), {"w": ones}, 1
    plan = gg.compile(gg.linear(gg.input("x", x.shape), weights), devices=[device], **options)
    assert error(plan(x=x, **inputs), np.full((rows, columns), terms / 10 * weight, "f")) < 1e-10
    return [step.kernel for step in plan.steps]


def check_a_long_convolution(device, channels, taps, filters=2):
    x, weights = np.full((1, channels, taps + 1), 0.1, "f"), np.ones((filters, channels, taps), "f")
    plan = gg.compile(gg.conv1d(gg.input("x", x.shape), gg.constant(weights)), devices=[device])
    assert error(plan(x=x), np.full((1, filters, 2), channels * taps / 10, "f")) < 1e-10
