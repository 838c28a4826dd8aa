"""Rewrites round a convolution: batch norm is folded into its weights, and a border of zeros into its padding."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ggjit.graph.building import new_tensor, standing_for, with_inputs
from ggjit.graph.dims import dims_in, lower, same
from ggjit.graph.dtypes import FLOAT32, Array
from ggjit.graph.leaves import constant
from ggjit.graph.patterns import Uses
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS

_ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
_SAFE_PEAKS = 2.0**-80, 2.0**40  # of a filter; beyond them, its weights or their products could leave float32's range
_MOST_CANCELLATION = 256
_TINY = 2.0**-50


def without_pad(node: Tensor) -> Tensor:
    """A convolution of a `pad` with zeros pads for itself."""
    padded = node.inputs[0]
    (x,), widths = padded.inputs, padded.attrs["widths"]
    is_zeros = padded.attrs["mode"] == "constant" and padded.attrs["value"] == 0
    if not is_zeros or dims_in(widths) or any(map(sum, widths[:2])) or min(map(lower, x.shape[2:])) < 1:
        return node
    padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(node.attrs["padding"], widths[2:], strict=True))
    attrs = {**node.attrs, "padding": padding}
    return standing_for(new_tensor(node.op, (x, node.inputs[1]), node.shape, node.dtype, **attrs), node)


def _all_are_tiny(weights: Array) -> bool:
    return bool(weights.size and abs(weights.flat[0]) < _TINY and 0 < np.abs(weights).max() < _TINY)


def _magnified(node: Tensor, weights: Array) -> Tensor:
    """Scales tiny weights up and the result down: Intel's CPUs are very slow on subnormals, and GPUs may drop them."""
    larger = standing_for(constant(weights / np.float32(_TINY), FLOAT32), node.inputs[1])
    return standing_for(with_inputs(node, [node.inputs[0], larger]) * _TINY, node)


class _FoldedConvolution(NamedTuple):
    convolution: Tensor
    weights: Array
    bias: Array
    """Shaped to broadcast against the result."""


def _sizes(weights: Array) -> tuple[Array, Array]:
    """Returns the largest magnitude in each filter, and the sum of its magnitudes."""
    magnitudes, axes = np.abs(weights), tuple(range(1, weights.ndim))
    return magnitudes.max(axes, initial=0), magnitudes.sum(axes)


def _leaves_range(old: Array, new: Array, factors: Array) -> bool:
    """Whether scaling takes the weights of some filter near the ends of float32's range."""
    (before, _), (after, _), (low, high) = _sizes(old), _sizes(new), _SAFE_PEAKS
    shrinks = (after < low) & (before >= low) & (factors.reshape(-1) != 0)
    return bool((shrinks | (after > np.maximum(before, high))).any())


def _cancels(weights: Array, old: Array, new: Array) -> bool:
    """Whether a bias is taken back that had rounded the results, as in `(y + 1e8) - 1e8`."""
    if not old.any():
        return False
    return bool((np.abs(old).reshape(-1) > _MOST_CANCELLATION * (np.abs(new).reshape(-1) + _sizes(weights)[1])).any())


class BatchNorms:
    """After a float32 convolution, any arithmetic with a constant for each channel becomes new weights and one bias."""

    def __init__(self, uses: Uses, constant_values: Callable[[Tensor], Array | None]) -> None:
        self._uses, self._values = uses, constant_values
        self._layers: dict[Tensor, _FoldedConvolution] = {}  # by the old node whose value each gives

    def fold(self, old: Tensor, node: Tensor) -> Tensor:
        """Takes each node in order, as it was and on its new inputs."""
        if node.op in CONVOLUTIONS and node.inputs[1].dtype is node.dtype is FLOAT32:
            if (weights := self._values(node.inputs[1])) is not None:
                if _all_are_tiny(weights):
                    return _magnified(node, weights)
                self._layers[old] = _FoldedConvolution(node, weights, np.zeros((len(weights), *[1] * (node.ndim - 2))))
        elif node.op in _ARITHMETIC and node.dtype is FLOAT32:
            for side in (0, 1) if node.op in ("add", "multiply") else (0,):
                operand, values = old.inputs[side], node.inputs[1 - side]
                if operand in self._layers and self._uses.is_private_to(operand, {old}):
                    return self._absorb(old, node, self._layers.pop(operand), values)
        return node

    def _absorb(self, old: Tensor, node: Tensor, layer: _FoldedConvolution, operand: Tensor) -> Tensor:
        (convolution, weights, bias), apply = layer, _ARITHMETIC[node.op]
        if not same(node.shape, convolution.shape) or (values := self._values(operand)) is None:
            return node
        if values.size != 1 and values.shape not in (bias.shape, (1, *bias.shape)):
            return node
        scales = node.op in ("multiply", "divide")
        with np.errstate(all="ignore"):
            bias = apply(bias, values.reshape(-1, *bias.shape[1:]))
            weights = apply(weights, values.reshape(-1, *bias.shape[1:], 1)) if scales else weights
            if not all(np.isfinite(each).all() for each in (values, bias.astype(np.float32), *[weights] * scales)):
                return node
            if _leaves_range(layer.weights, weights, values) if scales else _cancels(weights, layer.bias, bias):
                return node
        if scales:
            folded = standing_for(constant(weights, FLOAT32), convolution.inputs[1])
            convolution = with_inputs(convolution, [convolution.inputs[0], folded])
        self._layers[old] = _FoldedConvolution(convolution, weights, bias)
        if not scales and any(x is convolution for x in node.inputs):  # a plain bias
            return node
        return standing_for(convolution + constant(bias, FLOAT32), node)
