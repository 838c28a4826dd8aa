"""Random weights in any block format, including those that nothing here can encode."""

from __future__ import annotations

import math

import numpy as np

from ggjit.graph.arrays import decode
from ggjit.graph.dtypes import DType
from ggjit.graph.leaves import from_blocks
from ggjit.graph.tensor import Tensor

_DISTINCT_BLOCKS = 97


def random_weights(shape: tuple[int, ...], dtype: DType, random: np.random.Generator) -> Tensor:
    """Random bytes, so that every code and sub-scale occurs; kept where they decode to values near 1."""
    kept = np.empty((0, dtype.block_bytes), np.uint8)
    while len(kept) < _DISTINCT_BLOCKS:
        blocks = random.integers(0, 256, (1024, dtype.block_bytes), np.uint8)
        with np.errstate(all="ignore"):
            values = decode(blocks.reshape(-1), dtype).reshape(len(blocks), -1)
            kept = np.concatenate([kept, blocks[(np.abs(values).max(1) < 4) & (values.std(1) > 0.25)]])
    return from_blocks(random.choice(kept, math.prod(shape) // dtype.block_size), dtype, shape)
