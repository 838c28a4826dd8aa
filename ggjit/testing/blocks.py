"""Random weights in any block format, including those that nothing here can encode."""

from __future__ import annotations

import math

import numpy as np

from ggjit.errors import DTypeError
from ggjit.graph.arrays import decode, encode
from ggjit.graph.dtypes import CustomFormat, DType
from ggjit.graph.leaves import from_blocks
from ggjit.graph.tensor import Tensor

_DISTINCT_BLOCKS, _MOST_TRIES = 97, 1000


def random_weights(shape: tuple[int, ...], dtype: DType, random: np.random.Generator) -> Tensor:
    """Random bytes, so that every code and sub-scale occurs; kept where they decode to values near 1.

    Some bytes may mean nothing in a user's format, so its encoder makes the blocks if it has one.
    """
    kept, tries = np.empty((0, dtype.block_bytes), np.uint8), 0
    if isinstance(dtype, CustomFormat) and dtype.encode:
        values = random.standard_normal((_DISTINCT_BLOCKS, dtype.block_size), np.float32)
        kept = encode(values, dtype).reshape(_DISTINCT_BLOCKS, -1)
    while len(kept) < _DISTINCT_BLOCKS:
        if (tries := tries + 1) > _MOST_TRIES:
            raise DTypeError(f"random bytes make no usable blocks of {dtype}; register it with an encode function")
        blocks = random.integers(0, 256, (1024, dtype.block_bytes), np.uint8)
        with np.errstate(all="ignore"):
            values = decode(blocks.reshape(-1), dtype).reshape(len(blocks), -1)
            kept = np.concatenate([kept, blocks[(np.abs(values).max(1) < 4) & (values.std(1) > 0.25)]])
    return from_blocks(random.choice(kept, math.prod(shape) // dtype.block_size), dtype, shape)
