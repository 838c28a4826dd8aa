"""ONNX's random ops. Each keeps its seed in a state, so that every call draws new numbers."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from ggjit import random
from ggjit.formats.onnx.converters import converts
from ggjit.graph.dims import Size
from ggjit.graph.dtypes import FLOAT32, INT64, DType
from ggjit.graph.ops.writes import assign
from ggjit.graph.state import state
from ggjit.graph.tensor import Tensor


def _next_seed(first: float | None) -> Tensor:
    """With no `first`, the draws differ each time that the model is loaded."""
    seed = state((), INT64)
    seed.set(Random(first).getrandbits(62))
    return assign(seed, seed + 1)


@converts("RandomNormal")
def normal(
    *, dtype: DType = FLOAT32, mean: float = 0, scale: float = 1, seed: float | None = None, shape: Sequence[Size]
) -> Tensor:
    return random.normal(_next_seed(seed), shape, mean=mean, std=scale, dtype=dtype)


@converts("RandomUniform")
def uniform(
    *, dtype: DType = FLOAT32, high: float = 1, low: float = 0, seed: float | None = None, shape: Sequence[Size]
) -> Tensor:
    return random.uniform(_next_seed(seed), shape, low=low, high=high, dtype=dtype)


@converts("RandomNormalLike")
def normal_like(
    x: Tensor, *, dtype: DType | None = None, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Tensor:
    return normal(dtype=dtype or x.dtype, mean=mean, scale=scale, seed=seed, shape=x.shape)


@converts("RandomUniformLike")
def uniform_like(
    x: Tensor, *, dtype: DType | None = None, high: float = 1, low: float = 0, seed: float | None = None
) -> Tensor:
    return uniform(dtype=dtype or x.dtype, high=high, low=low, seed=seed, shape=x.shape)
