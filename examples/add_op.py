"""Defines an op with two outputs and an attribute, and checks it against NumPy."""

import numpy as np

import ggjit as gg


@gg.custom_op(lambda x: [(x.shape, "int32"), (x.shape[:-1], "float32")], rows=True)
def quantize_rows(x, codes, scale, *, levels=127):
    """Each row as integers from -levels to levels, and the scale that restores it."""
    largest = 1e-30
    for value in x:
        largest = max(largest, abs(value))
    scale[0] = largest / levels
    for i in range(len(x)):
        codes[i] = round(x[i] / scale[0])


x = gg.input("x", (gg.Dim("rows", max=512), 64))
plan = gg.compile(quantize_rows(gg.tanh(x), levels=7))
print(plan.explain())

values = np.random.default_rng(0).standard_normal((300, 64))
codes, scales = plan(x=values)
assert abs(codes).max() == 7
assert abs(codes * scales[:, None] - np.tanh(values)).max() <= scales.max() * 0.501
