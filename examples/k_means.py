"""Compiles one step of k-means, written for NumPy, and draws its plan.

The README's picture is made by: python examples/k_means.py docs/images/k_means.svg
"""

import sys

import numpy as np

import ggjit as gg


@gg.jit
def k_means_step(points, centres):
    labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    members = (labels[:, None] == np.arange(len(centres))).astype(points.dtype)
    return members.T @ points / np.maximum(members.sum(0), 1)[:, None]


points = np.random.default_rng(0).normal(size=(20_000, 16))
print(k_means_step(points, points[:12])[0])
gg.draw(k_means_step.plan(points, points[:12]), sys.argv[1] if sys.argv[1:] else "k_means.svg")
