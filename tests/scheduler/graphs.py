"""Small models for the scheduler's tests, each with its value in NumPy."""

import numpy as np

import ggjit as gg

TOKENS = gg.Dim("tokens", min=1, max=256)


class Stack:
    """Residual layers of two products each."""

    def __init__(self, layers=8, width=64, rows=4, scopes=True, weights_on=None):
        random = np.random.default_rng(0)
        self.width, self.layer_bytes = width, 2 * width * width * 4
        self._arrays = random.standard_normal((layers, 2, width, width), np.float32) / width
        with gg.on(weights_on):
            weights = [[gg.constant(array, "float32") for array in pair] for pair in self._arrays]
        self.output = gg.input("x", (rows, width))
        for number, (up, down) in enumerate(weights):
            with gg.scope(f"layer.{number}" if scopes else "all"):
                self.output = self.output + gg.linear(gg.tanh(gg.linear(self.output, up)), down)

    def input(self, rows=4, seed=1):
        return np.random.default_rng(seed).standard_normal((rows, self.width), np.float32)

    def expected(self, x):
        for up, down in self._arrays.astype(float):
            x = x + np.tanh(x @ up.T) @ down.T
        return x

    def check(self, plan, rows=4):
        x = self.input(rows)
        np.testing.assert_allclose(plan(x=x), self.expected(x), rtol=1e-4, atol=1e-5)


def ops_by_split(plan):
    return [(split.device.name, [node.op for node in split.nodes]) for split in plan.splits]


def layers_by_split(plan):
    """For a Stack, each split's device and its number of layers."""
    return [(split.device.name, len(split.nodes) / 4) for split in plan.splits]


def copies(plan):
    return [(c.tensor.op, c.source, c.target) for split in plan.splits for c in split.copies]


def overlap(first, second, kinds=("compute", "compute")):
    """The number of jobs of one device that ran at the same time as a job of another."""
    ours, theirs = (
        [job for job in d.timeline if job.kind == kind] for d, kind in zip((first, second), kinds, strict=True)
    )
    return sum(any(a.start < b.end and b.start < a.end for b in theirs) for a in ours)
