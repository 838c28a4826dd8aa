"""Random bits from a seed and each element's position, by the Threefry-2x32 generator with 20 rounds.

No element depends on another, so a draw fuses into its readers, and is the same on every device and thread count.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ggjit.errors import DTypeError, ShapeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, ints
from ggjit.graph.dims import is_integer
from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, DTypeLike, as_dtype, plain_dtype
from ggjit.graph.op import op, per_element
from ggjit.graph.operands import TensorLike, as_tensor
from ggjit.graph.shapes import ShapeLike, as_shape
from ggjit.graph.tensor import Tensor

Word = TypeVar("Word", bound=Any)

FRACTION_BITS = {FLOAT32: 24, FLOAT64: 53}
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key: tuple[Word, Word], counter: tuple[Word, Word], rotated: Callable[[Word, int], Word]) -> list[Word]:
    """Two random words of 32 bits, in any arithmetic that wraps. `rotated` turns a word's bits to the left."""
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = rotated(b, distance) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return [a, b]


def _random_bits(seed: Array, shape: tuple[int, ...], dtype: str) -> Array:
    def halves(values: Array) -> tuple[Array, Array]:
        return (values >> 32).astype(np.uint32), values.astype(np.uint32)

    counter = halves(np.arange(math.prod(shape)))
    high, low = threefry(halves(seed.reshape(1)), counter, lambda word, by: word << by | word >> 32 - by)
    target = as_dtype(dtype)
    bits: Array = high ^ low if target.block_bytes == 4 else high.astype(np.uint64) << 32 | low
    if kept := FRACTION_BITS.get(target):
        return np.asarray((bits >> 8 * target.block_bytes - kept).reshape(shape) * 2.0**-kept)
    return bits.view(target.dtype).reshape(shape)


def as_seed(op: str, seed: TensorLike) -> Tensor:
    """An integer of up to 64 bits, with or without a sign, as an int64 scalar."""
    if is_integer(seed) and 2**63 <= int(seed) < 2**64:
        seed = int(seed) - 2**64
    if seed is None or (tensor := as_tensor(seed)).dtype.kind != "int":
        raise DTypeError(f"{op}: the seed must be an integer, or an integer tensor with no axes, not {seed!r}")
    if tensor.ndim:
        raise ShapeError(f"{op}: the seed must be one integer, not a tensor of shape {tensor.shape}")
    return tensor.astype(INT64)


_SEED = ints(dtype="int64", low=-(2**62), high=2**62)


@op(
    evaluate=_random_bits,
    cases=[Case(_SEED, (N, 19), "float32"), Case(_SEED, (37,), "int64"), Case(ints(), (), "int32")],
    flops=per_element(80),
)
def random_bits(seed: TensorLike, shape: ShapeLike, dtype: DTypeLike) -> Tensor:
    """Integers with every bit random, or floats from 0 up to 1 that are evenly spaced."""
    target: DType = plain_dtype("random_bits", dtype)
    if target not in (INT32, INT64, *FRACTION_BITS):
        raise DTypeError(f"random_bits: the dtype must be an integer or a float of 32 or 64 bits, not {target}")
    shape = as_shape("random", shape)
    return new_tensor("random_bits", [as_seed("random", seed)], shape, target, shape=shape, dtype=target.name)
