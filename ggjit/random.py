"""Seeded random numbers. A draw is a function of its seed and shape, so the same seed always gives the same values.

A seed is an integer of up to 64 bits, or an integer tensor with no axes, such as an input or a state.
"""

from __future__ import annotations

import math

from ggjit.errors import ArgumentError, DTypeError
from ggjit.graph.dims import Shape, Size, as_size, is_size, lower, upper
from ggjit.graph.dispatch import dispatch_functions
from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType, DTypeLike, dtype_or_default, plain_dtype
from ggjit.graph.operands import TensorLike, as_floats, as_tensor, plain
from ggjit.graph.ops.arithmetic import maximum, minimum, nextafter
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.random import FRACTION_BITS, as_seed, random_bits
from ggjit.graph.ops.reductions import argmax
from ggjit.graph.ops.sorting import argsort
from ggjit.graph.ops.unary import cos, log, sqrt
from ggjit.graph.shapes import ShapeLike, as_axis, as_shape, require_broadcasts
from ggjit.graph.tensor import Tensor

__all__ = ["bernoulli", "categorical", "integers", "normal", "permutation", "split", "uniform"]

_SPLITTING = 0x5851F42D4C957F2D  # so that the new seeds are not the bits that a draw from the old one shows
_LOW_HALF = 2**32 - 1
_RARE = 2**-10  # float32 draws come in steps of 2**-24, which would distort a smaller probability


def split(seed: TensorLike, /, count: Size = 2) -> Tensor:
    """A vector of new int64 seeds, whose draws are independent of each other and of those of `seed`."""
    if not is_size(count):
        raise ArgumentError(f"random.split: count must be a size, not {count!r}")
    return random_bits(as_seed("random.split", seed) ^ _SPLITTING, count, INT64)


def uniform(
    seed: TensorLike,
    /,
    shape: ShapeLike = (),
    *,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Floats from `low` up to, but not including, `high`."""
    shape, target = as_shape("random.uniform", shape), _float_dtype("random.uniform", dtype)
    if (target is FLOAT32 or target is FLOAT64) and _is_number(low, 0) and _is_number(high, 1):
        return random_bits(as_seed("random.uniform", seed), shape, target)
    low, high = (_parameter("random.uniform", name, x, shape, target) for name, x in [("low", low), ("high", high)])
    fraction = random_bits(as_seed("random.uniform", seed), shape, _working(target))
    values = (low * (1 - fraction) + high * fraction).astype(target)  # `high - low` could overflow
    last = nextafter(high, low)  # rounding may reach either end
    return minimum(maximum(values, minimum(low, last)), maximum(low, last))


def normal(
    seed: TensorLike,
    /,
    shape: ShapeLike = (),
    *,
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Normally distributed floats, by the Box–Muller transform."""
    shape, target = as_shape("random.normal", shape), _float_dtype("random.normal", dtype)
    working, seed = _working(target), as_seed("random.normal", seed)
    radius, turn = (random_bits(each, shape, working) for each in random_bits(~seed ^ _SPLITTING, 2, INT64))
    values = sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)
    if not _is_number(std, 1):
        values = values * _parameter("random.normal", "std", std, shape, working)
    if not _is_number(mean, 0):
        values = values + _parameter("random.normal", "mean", mean, shape, working)
    return values.astype(target)


def integers(
    seed: TensorLike, /, shape: ShapeLike = (), *, low: Size = 0, high: Size, dtype: DTypeLike = INT64
) -> Tensor:
    """Integers from `low` up to, but not including, `high`. Either may be a Dim."""
    shape, target = as_shape("random.integers", shape), plain_dtype("random.integers", dtype)
    if target.kind != "int":
        raise DTypeError(f"random.integers: the dtype must be an integer one, not {target}")
    if not (is_size(low) and is_size(high)):
        raise ArgumentError(f"random.integers: low and high must be integers or Dims, not {low!r} and {high!r}")
    low, high = as_size(low), as_size(high)
    if lower(span := high - low) < 1:
        raise ArgumentError(f"random.integers: high must be above low at every size, but they are {high} and {low}")
    if lower(low) < target.limits[0] or upper(high) - 1 > target.limits[1]:
        raise DTypeError(f"random.integers: the values from {low} up to {high} do not fit in {target}")
    seed = as_seed("random.integers", seed)
    if upper(span) == 2**64:
        return random_bits(seed, shape, INT64).astype(target)
    # The top word of a random fraction times the span. With 32 bits to spare, no value is noticeably favoured.
    bits, scale = random_bits(seed, shape, INT64).astype(UINT64), as_tensor(span, UINT64)
    if upper(span) < 2**32:
        offsets = ((bits >> 32) * scale + ((bits & _LOW_HALF) * scale >> 32)) >> 32
    else:
        more = random_bits(split(seed, 1)[0] ^ _SPLITTING, shape, INT64).astype(UINT64)
        middle = bits * scale
        offsets = _high_product(bits, scale) + (middle + _high_product(more, scale) < middle)
    return offsets.astype(target) + as_tensor(low, target)


def _high_product(a: Tensor, b: Tensor) -> Tensor:
    """The top 64 bits of the product of two uint64."""
    a_high, a_low, b_high, b_low = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)


def bernoulli(seed: TensorLike, /, shape: ShapeLike = (), *, p: TensorLike = 0.5) -> Tensor:
    """Booleans, each of which is true with the probability `p`."""
    shape, chance = as_shape("random.bernoulli", shape), as_floats(p)
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ArgumentError(f"random.bernoulli: p must be from 0 to 1, not {p}")
    working = FLOAT64 if isinstance(p, float) and 0 < min(p, 1 - p) < _RARE else _working(chance.dtype)
    threshold = _parameter("random.bernoulli", "p", p, shape, working)
    return random_bits(as_seed("random.bernoulli", seed), shape, working) < threshold


def categorical(seed: TensorLike, logits: TensorLike, /, *, axis: int = -1) -> Tensor:
    """For each row along an axis, an int64 index that is drawn with the probabilities `softmax(logits)`."""
    logits = as_floats(logits)
    axis, working = as_axis("random.categorical", axis, logits.shape), _working(logits.dtype)
    fraction = random_bits(as_seed("random.categorical", seed), logits.shape, working)
    half_step = 2.0 ** -(FRACTION_BITS[working] + 1)  # in place of 0, which would give an infinity
    return argmax(logits - log(-log(maximum(fraction, half_step))), axis)


def permutation(seed: TensorLike, x: Size | TensorLike, /, *, axis: int = 0) -> Tensor:
    """The entries of `x` along an axis in a random order; or, given a size, the int64 indices below it."""
    if is_size(x):
        return argsort(random_bits(as_seed("random.permutation", seed), x, INT64))
    x = plain(x)
    return take(x, permutation(seed, x.shape[as_axis("random.permutation", axis, x.shape)]), axis)


def _float_dtype(op: str, dtype: DTypeLike | None) -> DType:
    if (target := dtype_or_default(op, dtype)).kind != "float":
        raise DTypeError(f"{op}: the dtype must be a real float, not {target}")
    return target


def _working(dtype: DType) -> DType:
    return FLOAT64 if dtype is FLOAT64 else FLOAT32


def _is_number(value: TensorLike, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def _parameter(op: str, name: str, value: TensorLike, shape: Shape, dtype: DType) -> Tensor:
    tensor = as_tensor(value, dtype)
    require_broadcasts(op, name, tensor.shape, shape)
    return tensor


dispatch_functions(globals(), __all__)
