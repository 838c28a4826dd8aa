"""Stable sorts along the last axis, all made from NumPy's sort of plain numbers, which uses vector instructions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ggjit.graph.dtypes import Array
from ggjit.graph.ops.sorting import stable_order

_FEWEST_PACKED = 1 << 11  # elements; for fewer, NumPy's stable argsort is quicker than our dozen calls


def sort(inputs: Sequence[Array], outputs: Sequence[Array], descending: bool) -> None:
    (x,), (out,) = inputs, outputs
    if x.dtype.kind == "c":
        out[...] = np.take_along_axis(x, stable_order(x, descending), -1)
        return
    rows = np.empty_like(out) if descending else out
    rows[...] = x
    rows.sort(kind="stable" if x.itemsize == 1 else None)  # bytes are sorted by counting
    if descending:
        out[...] = rows[..., ::-1]
    if x.dtype.kind == "f":  # 0.0 and -0.0 are the only ties that can be told apart
        near_zero = rows[rows.searchsorted(x.dtype.type(0)) :][:1] if rows.ndim == 1 else rows
        if (near_zero == 0).any():
            out[out == 0] = x[x == 0]


def _keys(x: Array, descending: bool) -> Array:
    """New unsigned integers of the same width, which rise as the values are to be sorted."""
    signed, unsigned = f"i{x.itemsize}", f"u{x.itemsize}"
    if x.dtype.kind == "f":
        bits = np.add(x, 0, order="C").view(signed)  # adding turns -0.0 into 0.0
        limits = np.iinfo(bits.dtype)
        if (nans := np.isnan(x)).any():
            bits[nans] = limits.max
        flipped = bits >> limits.bits - 1  # all the bits of a negative number are flipped, and the sign of any other
        flipped |= limits.min
        bits ^= flipped
    elif x.dtype.kind == "i":
        bits = np.bitwise_xor(x, np.iinfo(x.dtype).min, order="C")
    else:
        bits = np.array(x, order="C")
    keys = bits.view(unsigned)
    return np.invert(keys, out=keys) if descending else keys


def _order_by_keys(keys: Array, order: Array) -> None:
    """Fills a dense `order` with the stable order of dense keys, which it overwrites.

    Each key is sorted with its index in one word. If there is no room, the key's low bits are left out:

        | key >> lost | index |
    """
    size, packed = keys.shape[-1], order.view(np.uint64)
    index_bits, lost = (size - 1).bit_length(), 0
    if keys.itemsize == 8:
        keys -= keys.min()
        lost = max(0, int(keys.max()).bit_length() + index_bits - 64)
    np.right_shift(keys, lost, out=packed)
    packed <<= index_bits
    packed |= np.arange(size, dtype=np.uint64)
    packed.sort()
    ties = np.zeros(keys.shape, bool)
    if lost:
        np.less(packed[..., 1:] ^ packed[..., :-1], 1 << index_bits, out=ties[..., 1:])
    packed &= (1 << index_bits) - 1
    if lost and ties.any():
        _break_ties(keys.reshape(-1), order.reshape(-1), ties.reshape(-1), size, lost)


def _break_ties(keys: Array, order: Array, ties: Array, size: int, lost: int) -> None:
    """Sorts each run of tied entries by the bits that were lost. `ties` marks all of a run but its first entry."""
    places = np.flatnonzero(ties | np.roll(ties, -1))
    indices = order[places]
    runs = np.cumsum(~ties[places], dtype=np.uint64)
    finer = runs << lost | keys[places // size * size + indices] & (1 << lost) - 1
    if (finer[1:] < finer[:-1]).any():
        _order_by_keys(finer, inner := np.empty_like(indices))
        order[places] = indices[inner]


def argsort(inputs: Sequence[Array], outputs: Sequence[Array], descending: bool) -> None:
    (x,), (out,) = inputs, outputs
    if x.dtype.kind == "c" or not _FEWEST_PACKED <= x.size < 2**31:
        out[...] = stable_order(x, descending)
    else:
        _order_by_keys(_keys(x, descending), out)


def top_k(inputs: Sequence[Array], outputs: Sequence[Array], k: int, largest: bool) -> None:
    (x,), (values, indices) = inputs, outputs
    argsort(inputs, [order := np.empty(x.shape, np.int64)], largest)
    indices[...] = order[..., :k]
    values[...] = np.take_along_axis(x, indices, -1)
