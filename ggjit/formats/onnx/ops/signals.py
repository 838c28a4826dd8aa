"""ONNX's Fourier transforms. Their complex numbers are a last axis of two floats."""

from __future__ import annotations

import numpy as np

from ggjit.errors import ShapeError
from ggjit.formats.onnx.converters import Known, NodeContext, converts, single
from ggjit.graph.dims import Size, positive_part
from ggjit.graph.dtypes import FLOAT64
from ggjit.graph.leaves import constant
from ggjit.graph.ops import fourier
from ggjit.graph.ops.arranging import moveaxis, unstack
from ggjit.graph.ops.complexes import from_parts, imag, real
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import stack, take
from ggjit.graph.shapes import as_axis
from ggjit.graph.tensor import Tensor

_LONGEST_PRODUCT = 128  # a forward transform this short is a matrix product, which needs no trip to `blas`


def _by_matrix(x: Tensor, length: int, bins: int) -> Tensor:
    """The matrix holds the transform of each real and each imaginary unit.

    Its sin(π) is left at 1e-16. Kokoro takes the phase as atan(imag / real), so a bin that is exactly 0 gives it NaN.
    """
    points, parts = map(int, (x := x[..., :length, :]).shape[-2:])
    turns = np.outer(np.arange(points), np.arange(bins)) % length / length
    images = np.exp(-2j * np.pi * turns)[:, None] * np.array([[1], [1j]])[:parts]
    matrix = constant(np.stack([images.real, images.imag], -1).reshape(points * parts, 2 * bins))
    return (x.astype(FLOAT64).reshape((*x.shape[:-2], points * parts)) @ matrix).reshape((*x.shape[:-2], bins, 2))


def _transformed(x: Tensor, length: Size | None, inverse: int, onesided: int) -> Tensor:
    """Along the last axis but one."""
    name, points = f"{'i' * bool(inverse)}{'r' * bool(onesided)}fft", x.shape[-2]
    if x.shape[-1] not in ((1,) if name == "rfft" else (1, 2)):
        raise ShapeError(f"{name} cannot take a signal of shape {x.shape}")
    length = (2 * (points - 1) if name == "irfft" else points) if length is None else length
    if not inverse and all(isinstance(size, int) and size <= _LONGEST_PRODUCT for size in (length, points)):
        return _by_matrix(x, int(length), int(length // 2 + 1 if onesided else length)).astype(x.dtype)
    parts = unstack(x, axis=-1)
    result = getattr(fourier, name)(from_parts(*parts) if len(parts) == 2 else parts[0], n=length)
    return (result[..., None] if name == "irfft" else stack([real(result), imag(result)], -1)).astype(x.dtype)


@converts("DFT")
def transform(
    x: Tensor,
    dft_length: Known = None,
    axis: Known = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    context: NodeContext,
) -> Tensor:
    axis = as_axis("DFT", (1 if context.opset < 20 else -2) if axis is None else single(axis), x.shape)
    if axis == x.ndim - 1:
        raise ShapeError(f"the last axis of {x.shape} holds the parts of each number, and cannot be transformed")
    return moveaxis(_transformed(moveaxis(x, axis, -2), single(dft_length), inverse, onesided), -2, axis)


@converts("STFT")
def short_time_transform(
    x: Tensor, frame_step: Known, window: Tensor | None = None, frame_length: Known = None, *, onesided: int = 1
) -> Tensor:
    x, step = x if x.ndim == 3 else x[..., None], single(frame_step)
    length = single(frame_length) if frame_length is not None else x.shape[1] if window is None else window.shape[0]
    frames = take(x, arange(positive_part(x.shape[1] - length + step) // step)[:, None] * step + arange(length), 1)
    return _transformed(frames if window is None else frames * window[:, None], length, 0, onesided)
