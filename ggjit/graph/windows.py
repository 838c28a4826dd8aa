"""The geometry of a window that slides over an image, which convolution, pooling and `im2col` share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.dims import Shape, Size, is_size, minimum, positive_part
from ggjit.graph.op import Guard
from ggjit.graph.shapes import is_list
from ggjit.graph.tensor import Tensor

CONVOLUTIONS = ("conv1d", "conv2d")
_LARGEST = 1 << 20  # of a window's size, stride, dilation or padding, whose products must fit in 64 bits

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


class Slide(NamedTuple):
    """Along one axis: tap `t` of output `o` reads input `o * stride + t * dilation - before`."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, size: Size, ceil_mode: bool = False) -> Size:
        room = size + self.before + self.after - self.reach + self.stride
        if not ceil_mode:
            return positive_part(room) // self.stride
        # A last window may hang over the end, but must not start in the padding.
        return positive_part(minimum(room, size + self.before) + self.stride - 1) // self.stride

    def source(self, output: Any, tap: Any) -> Any:
        return output * self.stride + tap * self.dilation - self.before

    def overhang(self, size: Size, outputs: Size) -> Size:
        """How far the last window reaches past the input's end."""
        return positive_part(self.source(outputs - 1, self.taps - 1) + 1 - size)


def slides(taps: Sequence[Size], attrs: Mapping[str, Any]) -> tuple[Slide, ...]:
    axes = zip(taps, attrs["stride"], attrs["dilation"], attrs["padding"], strict=True)
    return tuple(Slide(int(count), stride, dilation, *sides) for count, stride, dilation, sides in axes)


def slides_of(node: Tensor) -> tuple[Slide, ...]:
    """For a convolution, a pool or `im2col`."""
    return slides(node.attrs.get("kernel_size") or node.inputs[1].shape[2:], node.attrs)


def _is_integer(value: Any, least: int) -> bool:
    return is_size(value) and isinstance(value, int | np.integer) and bool(least <= value <= _LARGEST)


def _repeated(value: Any, count: int) -> list[Any]:
    items = list(value) if is_list(value) else [value]
    return items * count if len(items) == 1 else items


def per_axis(op: str, name: str, value: PerAxis, axes: int, least: int = 1) -> tuple[int, ...]:
    items = _repeated(value, axes)
    if len(items) != axes or not all(_is_integer(item, least) for item in items):
        raise ArgumentError(f"{op}: {name}={value!r} must be from {least} to {_LARGEST:,}: one integer, or {axes}")
    return tuple(map(int, items))


def window_attrs(op: str, taps: Sequence[int], stride: PerAxis, padding: Padding, dilation: PerAxis) -> dict[str, Any]:
    """A node's `stride` and `dilation`, for each axis, and its `padding`, for each side of each axis."""
    strides, dilations = per_axis(op, "stride", stride, len(taps)), per_axis(op, "dilation", dilation, len(taps))
    if isinstance(padding, str) and padding == "same":
        if set(strides) != {1}:
            raise ArgumentError(f"{op}: padding='same' needs a stride of 1, not {stride!r}")
        totals = [(count - 1) * step for count, step in zip(taps, dilations, strict=True)]
        padding = [(total // 2, total - total // 2) for total in totals]
    elif isinstance(padding, str) and padding == "valid":
        padding = 0
    pairs = [_repeated(sides, 2) for sides in _repeated(padding, len(taps))]
    if len(pairs) != len(taps) or not all(len(pair) == 2 and all(_is_integer(x, 0) for x in pair) for pair in pairs):
        raise ArgumentError(
            f"{op}: padding={padding!r} must be 'same', 'valid' or an integer from 0 to {_LARGEST:,}; or, for each "
            f"of {len(taps)} axes, such an integer or a (before, after) pair"
        )
    return {"stride": strides, "padding": tuple((int(a), int(b)) for a, b in pairs), "dilation": dilations}


def window_guards(node: Tensor) -> Iterator[Guard]:
    shape, ceil_mode = node.inputs[0].shape, node.attrs.get("ceil_mode", False)
    for size, slide in zip(shape[2:], slides_of(node), strict=True):
        yield Guard(size - 1, ShapeError, f"{node.op}: the image of shape {shape} is empty")
        message = (
            f"{node.op}: in shape {shape}, the size {size} with its padding is less than the window's {slide.reach}"
        )
        yield Guard(slide.outputs(size, ceil_mode) - 1, ShapeError, message)


def output_sizes(sizes: Shape, window: Sequence[Slide], ceil_mode: bool = False) -> Shape:
    return tuple(slide.outputs(size, ceil_mode) for size, slide in zip(sizes, window, strict=True))


def margins(sizes: Shape, window: Sequence[Slide], outputs: Shape) -> list[tuple[Size, Size]]:
    """The padding, before and after each axis, within which every window lies."""
    return [(s.before, s.overhang(size, count)) for size, s, count in zip(sizes, window, outputs, strict=True)]


def tap_views(padded: Any, window: Sequence[Slide], outputs: Shape) -> list[Any]:
    """Of an array or a tensor with its `margins`: for each tap, the elements that it reads for all the outputs."""
    spans = [positive_part((count - 1) * s.stride + 1) for s, count in zip(window, outputs, strict=True)]
    axes = [
        [slice(tap * s.dilation, tap * s.dilation + span, s.stride) for tap in range(s.taps)]
        for s, span in zip(window, spans, strict=True)
    ]
    return [padded[(..., *index)] for index in itertools.product(*axes)]


def tap_arrays(x: Any, window: Sequence[Slide], fill: float = 0, ceil_mode: bool = False) -> list[Any]:
    sizes = x.shape[-len(window) :]
    outputs = output_sizes(sizes, window, ceil_mode)
    widths: Any = [(0, 0)] * (x.ndim - len(window)) + margins(sizes, window, outputs)
    return tap_views(np.pad(x, widths, constant_values=fill), window, outputs)
