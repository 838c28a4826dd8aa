"""Rotary position embedding, on its own or on the way into a cache."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from ggjit.graph.dims import Size, product, same
from ggjit.graph.dtypes import FLOAT32, INT64
from ggjit.graph.patterns import Chain
from ggjit.graph.shapes import replaced
from ggjit.graph.tensor import Tensor
from ggjit.kernels.fusion import overwritable
from ggjit.kernels.gpu import wide
from ggjit.kernels.gpu.functions import sin_cos_of_turn
from ggjit.kernels.gpu.ir import U32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.ops.movement import scattered, scattering, scatters
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import run_at, sweep, swept
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.gpu.wide import Wide
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.kernels.series import turns_per_radian

_MOST_PAIRS = 1024  # their rates are constants in the code


class Rotation(NamedTuple):
    """A unit of work is `width` pairs of one row, or as many elements of those that pass through."""

    frequencies: tuple[float, ...]
    interleaved: bool
    dim: int

    @classmethod
    def of(cls, node: Tensor) -> Rotation:
        return cls(node.attrs["frequencies"], node.attrs["interleaved"], int(node.shape[-1]))

    @property
    def width(self) -> int:
        return 1 if len(self.frequencies) % 2 or self.dim % 4 else 2

    @property
    def units(self) -> int:
        return -(-self.dim // (2 * self.width))

    def apply(self, k: KernelBuilder, target: View, source: View, position: View, unit: Value) -> None:
        """An angle is a position times a 64-bit fraction of a turn, so that it is as exact at any position."""
        pairs, width = len(self.frequencies), self.width
        first = unit * width
        if 2 * pairs < self.dim:
            for index in (2 * first + ahead for ahead in range(2 * width)):
                with k.when((first >= pairs) & (index < self.dim)):
                    target[index] = source[index]
        if not pairs:
            return
        rates = [round(Fraction(frequency) * turns_per_radian() * 2**64) for frequency in self.frequencies]
        lows, highs = (k.table(U32, [rate >> shift & 0xFFFFFFFF for rate in rates]) for shift in (0, 32))
        steps = wide.converted(wide.load(run_at(position, 0, 1), 0, 1)[0], INT64)
        assert isinstance(steps, Wide)
        with k.when(2 * pairs == self.dim or first < pairs):
            if self.interleaved:
                values = source.load(2 * first, 2 * width)
                xs, ys = values[::2], values[1::2]
            else:
                xs, ys = source.load(first, width), source.load(first + pairs, width)
            for n, (x, y) in enumerate(zip(xs, ys, strict=True)):
                sine, cosine = sin_cos_of_turn((steps * Wide(lows[first + n], highs[first + n])).high)
                xs[n], ys[n] = x.fma(cosine, -y * sine), y.fma(cosine, x * sine)
            if self.interleaved:
                target.store(2 * first, [value for pair in zip(xs, ys, strict=True) for value in pair])
            else:
                target.store(first, xs)
                target.store(first + pairs, ys)


def rotate(k: KernelBuilder, out: View, x: View, positions: View, rotation: Rotation) -> None:
    row, unit = divmod(swept(k, x.rows * rotation.units), rotation.units)
    position = positions.broadcast_to(x.shape[:-1]).flat(row, len(x.shape) - 1)
    rotation.apply(k, out.row(row), x.row(row), position, unit)


def _fits(match: Match) -> Support | bool:
    frequencies = match.nodes[0].attrs["frequencies"]
    if not all(map(math.isfinite, frequencies)):
        return no("a frequency is not finite")
    return len(frequencies) <= _MOST_PAIRS or no(f"it rotates at most {_MOST_PAIRS} pairs")


@gpu_kernel("rope", name="rope", supports=_fits, attrs=["interleaved"])
def rope(match: Match, selection: Selection) -> list[Launch]:
    out, (x, positions), rotation = match.root, match.root.inputs, Rotation.of(match.root)
    grid = sweep(match.target, product(x.shape[:-1]) * rotation.units)
    return [Launch(rotate, out, x, positions, rotation, **grid, overwrites=overwritable(out, [x], [positions]))]


def _units_per_token(state: Tensor | View, rotation: Rotation) -> Size:
    return product(state.shape[:-2]) * rotation.units


def rotate_into(k: KernelBuilder, state: View, indices: View, x: View, positions: View, rotation: Rotation) -> None:
    axes = len(state.shape) - 2
    for token, index, unit in scattered(k, indices, state.shape[-2], _units_per_token(state, rotation)):
        head, part = divmod(unit, rotation.units)
        source, position = (view.flat(head, axes).at(token) for view in (x, positions.broadcast_to(x.shape[:-1])))
        rotation.apply(k, state.flat(head, axes).at(index), source, position, part)


def _writes_tokens(match: Match) -> Support | bool:
    rotated, write = match.nodes
    axis, indices = write.attrs["axis"], write.inputs[1]
    if axis != write.ndim - 2 or not same(rotated.shape, replaced(write.shape, axis, *indices.shape)):
        return no("the rows that are written are not the tokens that are rotated")
    if rotated.dtype is not FLOAT32:
        return no(f"it would not round the rotated values to {rotated.dtype}")
    return _fits(match) and scatters(match)


@gpu_kernel(
    Chain(("rope", "set_rows")),
    name="rope_set_rows",
    priority=10,
    supports=_writes_tokens,
    attrs=["interleaved"],
)
def rope_set_rows(match: Match, selection: Selection) -> list[Launch]:
    rotated, state = match.nodes
    indices, rotation = state.inputs[1], Rotation.of(rotated)
    grid = scattering(match.target, indices.shape[0], _units_per_token(state, rotation))
    return [Launch(rotate_into, state, indices, *rotated.inputs, rotation, **grid)]
