"""Stable sorts along the last axis, all made from NumPy's sort of plain numbers, which uses vector instructions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ggjit.graph.dtypes import Array
from ggjit.graph.ops.sorting import stable_order

_PIECE = 1 << 15  # elements of a row that stay in the cache from one call to the next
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


def _order_by_keys(x: Array, descending: bool, order: Array) -> None:
    """Fills a dense `order` with the stable order of some rows, by sorting each key together with its index.

    A word is | key - least >> lost | index |. Low bits of the keys are lost only if their range leaves no room.
    """
    size, words = x.shape[-1], order.view(np.uint64)
    pieces = [np.s_[..., start : start + _PIECE] for start in range(0, size, _PIECE)]
    extremes = []
    for piece in pieces:
        words[piece] = keys = _keys(x[piece], descending)
        extremes += [int(keys.min()), int(keys.max())]
    least, index_bits = min(extremes), (size - 1).bit_length()
    lost = max(0, (max(extremes) - least).bit_length() + index_bits - 64)
    for piece in pieces:
        part, start = words[piece], piece[-1].start
        part -= least
        part >>= lost
        part <<= index_bits
        part |= np.arange(start, start + part.shape[-1], dtype=np.uint64)
    words.sort()
    ties = np.zeros(x.shape, bool)  # whether an entry's key, as it was sorted, is that of the entry before
    for piece in pieces if lost else ():
        np.less(words[..., 1:][piece] ^ words[..., :-1][piece], 1 << index_bits, out=ties[..., 1:][piece])
    words &= (1 << index_bits) - 1
    if lost and ties.any():
        places = np.flatnonzero(ties | np.roll(ties, -1))
        indices, runs = order.take(places), np.cumsum(~ties.take(places), dtype=np.uint64)
        keys = _keys(x.take(places // size * size + indices), descending)
        finer = runs << lost | (keys - least) & (1 << lost) - 1  # sorts each run of ties by the bits that were lost
        if (finer[1:] < finer[:-1]).any():
            _order_by_keys(finer, False, inner := np.empty_like(indices))
            order.put(places, indices[inner])


def argsort(inputs: Sequence[Array], outputs: Sequence[Array], descending: bool) -> None:
    (x,), (out,) = inputs, outputs
    if x.dtype.kind == "c" or not _FEWEST_PACKED <= x.size < 2**31:
        out[...] = stable_order(x, descending)
    else:
        _order_by_keys(x, descending, out)


def top_k(inputs: Sequence[Array], outputs: Sequence[Array], k: int, largest: bool) -> None:
    (x,), (values, indices) = inputs, outputs
    argsort(inputs, [order := np.empty(x.shape, np.int64)], largest)
    indices[...] = order[..., :k]
    values[...] = np.take_along_axis(x, indices, -1)
