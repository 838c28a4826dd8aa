"""Compares a softmax and a layer norm that are written by hand with the built-in ops.

python -m benchmarks.fusion
"""

from __future__ import annotations

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row, timed


def softmax(x: gg.Tensor) -> gg.Tensor:
    weights = gg.exp(x - gg.max(x, -1, keepdims=True))
    return weights / gg.sum(weights, -1, keepdims=True)


def layer_norm(x: gg.Tensor) -> gg.Tensor:
    centred = x - gg.mean(x, -1, keepdims=True)
    return centred / gg.sqrt(gg.mean(centred * centred, -1, keepdims=True) + 1e-5)


def main() -> None:
    print_headings("Op", "Shape", "Speed by hand, over the built-in's (range)", "By hand", "Built in")
    for by_hand, built_in in ((softmax, gg.softmax), (layer_norm, gg.layer_norm)):
        for shape in ((2048, 64), (256, 1024), (4096, 4096)):
            values = np.random.default_rng(0).standard_normal(shape, np.float32)
            plans = [gg.compile(function(gg.input("x", shape)), threads=2) for function in (by_hand, built_in)]
            np.testing.assert_allclose(*(plan(x=values) for plan in plans), rtol=1e-5, atol=1e-6)
            result = compare(*(timed(lambda plan=plan, x=values: plan(x=x), 0.05) for plan in plans), pairs=15)
            times = (f"{seconds * 1e6:,.0f} µs" for seconds in (result.ours, result.peer))
            print_row(by_hand.__name__, "{} × {}".format(*shape), result, *times)


if __name__ == "__main__":
    main()
