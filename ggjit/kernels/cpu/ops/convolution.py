"""Registers the convolutions, which take an epilogue."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import Shape, dims_in, same, upper
from ggjit.graph.dtypes import FLOAT32, DType
from ggjit.graph.graph import ordered
from ggjit.graph.leaves import Constant
from ggjit.graph.ops.convolution import im2col
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.views import broadcast_to, copy, permute_dims
from ggjit.graph.rewrites import constant_values
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS, Slide, slides_of
from ggjit.kernels.cpu.convolution.depthwise import convolve_channels
from ggjit.kernels.cpu.convolution.direct import convolve
from ggjit.kernels.cpu.convolution.filters import Filters
from ggjit.kernels.cpu.convolution.lines import Segments, best_segments, multiply_segments
from ggjit.kernels.cpu.convolution.patches import Patches, best_patches, transform_patches
from ggjit.kernels.cpu.convolution.planes import by_channel, rearrange
from ggjit.kernels.cpu.convolution.tiles import tile_for
from ggjit.kernels.cpu.convolution.transforms import Transforms
from ggjit.kernels.cpu.convolution.winograd import multiply_patches
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.ops.loops import filling
from ggjit.kernels.in_place import overwritable
from ggjit.kernels.parts import no_float64
from ggjit.kernels.registry import YES, Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.ends import epilogue_of

_Make = Callable[[Match, Selection], list[Launch]]

_FEW_CHANNELS = 8  # so many planes can be read side by side; more are first brought together
_MOST_CHANNELS = 1 << 16  # a pixel of zeros must fit in scratch
_MOST_DEPTHWISE_TAPS = 128  # they are unrolled
_MOST_WINOGRAD_CHANNELS = 2048


def _as_image(tensor: Tensor) -> Tensor:
    """A view with four axes: a sequence is an image of one row."""
    return tensor if tensor.ndim == 4 else permute_dims(broadcast_to(tensor, (1, *tensor.shape)), (1, 2, 0, 3))


def _pixels(shape: Shape, dtype: DType) -> Tensor:
    """Memory for an image with its channels last."""
    return permute_dims(temporary((shape[0], *shape[2:], shape[1]), dtype), (0, 3, 1, 2))


def _is_planar(image: Tensor) -> bool:
    """Whether it has too many planes to go through side by side."""
    layout = by_channel(image.layout)
    if layout is None or upper(layout.shape[1]) <= _FEW_CHANNELS:
        return False
    return same(layout.strides[2], 1) and not same(layout.strides[1], 0) and not same(layout.strides[1], 1)


class _ConvolutionMatch:
    """The convolution of a match, as one of images, and the launches that it needs so far."""

    def __init__(self, match: Match) -> None:
        self._match, node = match, match.sources[0]
        self.x, self.weights, self.out = map(_as_image, (*node.inputs, match.root))
        self.down, self.across = (Slide(), *slides_of(node))[-2:]
        self.groups: int = node.attrs["groups"]
        self.filter_count, self.channels = int(self.weights.shape[0]) // self.groups, int(self.weights.shape[1])
        self.taps = self.down.taps * self.across.taps
        self._launches: list[Launch] = []

    @property
    def packable(self) -> Support:
        if not isinstance(self.weights.base, Constant) or dims_in(self.weights.layout):
            return no("the weights are not constant")
        return YES if self._match.target.packs else no("the graph was not optimised, so its weights are not packed")

    @property
    def patches(self) -> Patches | None:
        return best_patches(self.out.shape, self.channels, self.down, self.across)

    @property
    def segments(self) -> Segments | None:
        return best_segments(self.out.shape, self.channels, self.across)

    def run_first(self, launch: Launch) -> Tensor:
        self._launches.append(launch)
        return launch.tensors[0]

    def fill_first(self, target: Tensor, value: Tensor, x: Tensor) -> Tensor:
        """Adds a loop that computes some function of `x` into a temporary."""
        result = copy(value)
        self._launches += filling(
            target, [node for node in ordered([result], [x]) if node is not x and not node.is_view]
        )
        return target

    def _by_pixel(self, image: Tensor, dtype: DType) -> Tensor:
        return self.run_first(Launch(rearrange, _pixels(image.shape, dtype), image)) if _is_planar(image) else image

    def input(self, *, padded: bool = False, by_pixel: bool = True) -> Tensor:
        """The image in float32, copied only if it must be. `by_pixel` asks for a pixel's channels to lie together."""
        x = self._by_pixel(self.x, FLOAT32) if by_pixel else self.x
        widths = [(0, 0)] * 2 + [(s.before * padded, s.after * padded) for s in (self.down, self.across)]
        shape = tuple(size + sum(sides) for size, sides in zip(x.shape, widths, strict=True))
        lies_by_pixel = same(x.layout.strides[1], 1)
        if same(shape, x.shape) and x.dtype is FLOAT32 and (lies_by_pixel or not by_pixel):
            return x
        staged = _pixels(shape, FLOAT32) if by_pixel or lies_by_pixel else temporary(shape, FLOAT32)
        return self.fill_first(staged, pad(x.astype(FLOAT32), widths), x)

    def _leaf(self, leaf: Tensor) -> Tensor | float:
        """A number goes into the code, where it costs no load and no test for NaN."""
        if leaf.ndim == 0 and leaf.dtype is FLOAT32 and (value := constant_values(leaf)) is not None:
            return float(value)
        return self._by_pixel(_as_image(broadcast_to(leaf, self._match.root.shape)), leaf.dtype)

    def panels(self, transforms: Transforms | None = None, taps: int | None = None) -> Filters:
        """`taps` counts those of a transformed filter."""
        isa, taps = self._match.target.isa, taps or self.taps
        vectors, exact = tile_for(isa, self.filter_count).vectors, self._match.target.exact
        return Filters(isa, vectors, self.groups, self.filter_count, self.channels, taps, transforms, exact)

    def launches(self, generator: Callable[..., None], filters: Filters, *arguments: Any) -> list[Launch]:
        packed = (
            PackedWeights(self.weights, filters) if self.packable else self.run_first(filters.packing(self.weights))
        )
        (epilogue, leaves), root = epilogue_of(self._match.sources, self._match.group), self._match.root
        overwrites = overwritable(root, leaves, [each for each in arguments if isinstance(each, Tensor)])
        common = epilogue, [*map(self._leaf, leaves)], filters, packed
        if _is_planar(self.out):
            result = self.run_first(Launch(generator, _pixels(self.out.shape, root.dtype), *common, *arguments))
            return [*self._launches, Launch(rearrange, self.out, result)]
        return [*self._launches, Launch(generator, self.out, *common, *arguments, overwrites=overwrites)]


def _register(
    name: str, priority: int, suits: Callable[[_ConvolutionMatch, Match], Support]
) -> Callable[[_Make], _Make]:
    def supports(match: Match) -> Support:
        return no_float64(match) and suits(_ConvolutionMatch(match), match)

    return register_kernel(*CONVOLUTIONS, name=name, backend="cpu", priority=priority, supports=supports, epilogue=True)


def _suits_winograd(layer: _ConvolutionMatch, match: Match) -> Support:
    windows = {(slide.taps, slide.stride, slide.dilation) for slide in (layer.down, layer.across)}
    if layer.groups > 1 or windows not in ({(3, 1, 1)}, {(3, 2, 1)}):
        return no("it is for 3 × 3 filters at a stride of 1 or 2, with no dilation or groups")
    if match.target.exact:
        return no('precision="exact" forbids rounding the activations')
    if not 0 < layer.channels <= _MOST_WINOGRAD_CHANNELS or layer.patches is None:
        return no("it does not pay at these sizes")
    return layer.packable


@_register("winograd", 80, _suits_winograd)
def winograd(match: Match, selection: Selection) -> list[Launch]:
    layer = _ConvolutionMatch(match)
    patches, x = layer.patches, layer.input()
    assert patches is not None
    transformed = None
    if not patches.is_local:
        transformed = layer.run_first(Launch(transform_patches, temporary(patches.shape, FLOAT32), patches, x))
    filters = layer.panels(patches.transforms, patches.positions)
    return layer.launches(multiply_patches, filters, patches, transformed, x, layer.weights)


def _suits_winograd_1d(layer: _ConvolutionMatch, match: Match) -> Support:
    down, across = layer.down, layer.across
    if layer.groups > 1 or (down.taps, down.stride, down.before, down.after, across.stride) != (1, 1, 0, 0, 1):
        return no("it is for filters of one row at a stride of 1, with no groups")
    if match.target.exact:
        return no('precision="exact" forbids rounding the activations')
    return layer.packable if layer.segments else no("it does not pay at these sizes")


@_register("winograd_1d", 75, _suits_winograd_1d)
def winograd_1d(match: Match, selection: Selection) -> list[Launch]:
    layer = _ConvolutionMatch(match)
    segments = layer.segments
    assert segments is not None
    filters = layer.panels(segments.transforms, segments.taps)
    return layer.launches(multiply_segments, filters, segments, layer.input(), layer.weights)


def _suits_depthwise(layer: _ConvolutionMatch, match: Match) -> Support:
    if layer.groups == 1 or (layer.filter_count, layer.channels) != (1, 1):
        return no("it is for one filter to each of several channels")
    if layer.groups > _MOST_CHANNELS or layer.taps > _MOST_DEPTHWISE_TAPS:
        return no("there are too many channels or taps")
    return YES


@_register("depthwise", 70, _suits_depthwise)
def depthwise(match: Match, selection: Selection) -> list[Launch]:
    layer = _ConvolutionMatch(match)
    filters = Filters(match.target.isa, 1, 1, layer.groups, 1, layer.taps, exact=match.target.exact)
    return layer.launches(convolve_channels, filters, layer.input(), layer.down, layer.across)


def _suits_pointwise(layer: _ConvolutionMatch, match: Match) -> Support:
    is_plain = all(slide.taps == 1 and not (slide.before or slide.after) for slide in (layer.down, layer.across))
    return YES if is_plain else no("it is for 1 × 1 filters with no padding")


@_register("pointwise", 60, _suits_pointwise)
@_register("direct", 50, lambda layer, match: layer.packable)
def direct(match: Match, selection: Selection) -> list[Launch]:
    """Convolves straight from the image. With 1 × 1 filters, the input is itself the matrix, and nothing is copied."""
    layer = _ConvolutionMatch(match)
    x = layer.input(padded=True, by_pixel=layer.channels > _FEW_CHANNELS)
    return layer.launches(convolve, layer.panels(), x, layer.down, layer.across)


@_register("im2col_gemm", 0, lambda layer, match: YES)
def im2col_gemm(match: Match, selection: Selection) -> list[Launch]:
    """Writes each window out as a row of a matrix. The weights may change, and are then packed in each call."""
    layer = _ConvolutionMatch(match)
    (batch, channels, *_), (height, width), taps = layer.x.shape, layer.out.shape[2:], layer.taps
    matrix = temporary((batch, height, width, taps, channels), FLOAT32)
    x = layer.input(by_pixel=upper(channels) > _FEW_CHANNELS)
    down, across = layer.down, layer.across
    sizes, strides, dilations = (
        (getattr(down, name), getattr(across, name)) for name in ("taps", "stride", "dilation")
    )
    padding = [(down.before, down.after), (across.before, across.after)]
    windows = im2col(x, sizes, stride=strides, padding=padding, dilation=dilations)
    layer.fill_first(permute_dims(matrix, (0, 4, 3, 1, 2)), windows.reshape(batch, channels, taps, height, width), x)
    rows = permute_dims(matrix.reshape(batch, height, width * taps, channels), (0, 3, 1, 2))
    return layer.launches(convolve, layer.panels(), rows, Slide(), Slide(taps, stride=taps))
