"""Packed filters. A *panel* holds `width` filters of one group side by side, and is read as one stream:

    | tap 0, channel 0: a float32 for each filter | tap 0, channel 1 | ... | tap 1, channel 0 | ...

The last filter of a group is repeated to fill its panel, and gives results that nothing reads. For Winograd's
algorithm, the positions of the transformed filters take the place of the taps. A long filter of one row is
transformed in pieces, and each position then holds all of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import same, upper
from ggjit.graph.dtypes import FLOAT32, Array
from ggjit.graph.layout import Layout
from ggjit.graph.rewrites import constant_values
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.convolution.transforms import Transforms, on_both_axes
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F32, F64, Value
from ggjit.kernels.temporary import temporary

_TINY, _NEGLIGIBLE = 2.0**-100, 2.0**-50


@dataclass(frozen=True)
class Filters:
    """The layout of some weights, and the packer of their buffer."""

    isa: Isa
    vectors: int
    """In a panel's width."""
    groups: int
    per_group: int
    channels: int
    """That each filter reads."""
    taps: int
    transforms: Transforms | None = None
    exact: bool = False
    """Whether to keep even the weights that are negligible."""

    @property
    def name(self) -> str:
        return "filters"

    @property
    def width(self) -> int:
        return self.vectors * self.isa.lanes

    @property
    def panels(self) -> int:
        """The number of panels in one group of filters."""
        return -(-self.per_group // self.width)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.groups, self.panels, self.taps, self.channels, self.width

    @property
    def panel_bytes(self) -> int:
        return 4 * self.taps * self.channels * self.width

    def seen(self, packed: View) -> View:
        return View(packed.k, packed.pointer, FLOAT32, self.shape, Layout.dense(self.shape).strides)

    def packing(self, weights: Tensor) -> Launch:
        return Launch(pack_filters, temporary(self.shape, FLOAT32), self, weights)

    def size(self, weights: PackedWeights) -> int:
        return 4 * prod(self.shape)

    def pack(self, weights: PackedWeights, plain: Array, packed: Array) -> None:
        if packed.size:
            self.packing(weights.origin).run(self.isa, packed, plain)

    def unpack(self, weights: PackedWeights, packed: Array) -> Array:
        """Reads the values from the constant itself, since a transformed filter cannot be turned back exactly."""
        values = constant_values(weights.origin)
        assert values is not None
        return values.copy()


def pack_filters(k: KernelBuilder, out: View, filters: Filters, weights: View) -> None:
    """`weights` is (filters, channels, rows, columns)."""
    by_tap, lanes = weights.permuted((1, 2, 3, 0)), Lanes(0, k.lanes)
    for group, panel in k.parallel(filters.groups, filters.panels, bytes=8 * filters.panel_bytes):
        for channel in k.range(filters.channels):
            for start in k.range(0, filters.width, k.lanes):
                first = panel * filters.width + start
                picks = (lanes + first).indices(k).at_most(filters.per_group - 1) + group * filters.per_group
                source, target = by_tap.at(channel), out.at(group, panel)
                if filters.transforms is None:
                    for tap in k.range(filters.taps):
                        target[tap, channel, lanes + start] = source.flat(tap, 2).gather(picks, lanes)
                    continue
                taps = [source.flat(tap, 2).gather(picks, lanes).to(F64) for tap in range(upper(source.rows))]
                transform = _in_pieces if same(weights.shape[2], 1) else _as_square
                for position, value in enumerate(transform(filters.transforms, taps)):
                    target[position, channel, lanes + start] = value
        if not filters.exact:
            _drop_negligible(k, out.at(group, panel).laid_out(Layout.dense((filters.panel_bytes // 4,))))


def _as_square(transforms: Transforms, taps: list[Value]) -> list[Value]:
    return on_both_axes(transforms.filter, taps)


def _in_pieces(transforms: Transforms, taps: list[Value]) -> list[Value]:
    size = transforms.taps
    padded = taps + [taps[0].like(0)] * (-len(taps) % size)
    pieces = (transforms.filter(padded[start : start + size]) for start in range(0, len(padded), size))
    return [value for position in zip(*pieces, strict=True) for value in position]


def _drop_negligible(k: KernelBuilder, weights: View) -> None:
    """Zeroes weights that are tiny, and negligible beside their panel's largest, as weight decay leaves them.

    On Intel's CPUs, a multiplication that reads or makes a subnormal number takes about 100 times as long.
    """
    peaks = k.variable(F32, 0, k.lanes)
    for lanes in k.vector_range(weights.shape[0]):
        peaks.value = peaks.value.at_least(abs(weights[lanes]))
    least = (peaks.value.fold(Value.at_least) * _NEGLIGIBLE).at_most(_TINY)
    for lanes in k.vector_range(weights.shape[0]):
        weights[lanes] = (abs(weights[lanes]) < least).select(0, weights[lanes])
