"""Evaluates nodes with NumPy, by their ops' definitions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ggjit.graph.bundles import Bundle
from ggjit.graph.dims import Sizes, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.layout import Layout
from ggjit.graph.op import index_error
from ggjit.graph.tensor import Tensor


def strided(flat: Array, layout: Layout, sizes: Sizes) -> Array:
    """The elements that a layout picks from a flat array, not copied."""
    shape, strides, offset = resolve(layout, sizes)
    if 0 in shape:
        return np.empty(shape, flat.dtype)
    steps = [stride * flat.itemsize for stride in strides]
    return np.ndarray(shape, flat.dtype, flat.view(np.uint8).data, offset * flat.itemsize, steps)


def check_indices(op: str, indices: Array, start: int, stop: int) -> None:
    if indices.size:
        for extreme in (int(indices.min()), int(indices.max())):
            if not start <= extreme < stop:
                raise index_error(op, extreme, start, stop)


def evaluate(node: Tensor, inputs: Sequence[Array], sizes: Sizes) -> Array:
    """The value of a node that is neither a leaf nor a view: computed in float64, and rounded once."""
    definition = node.definition
    if definition.indices and (valid := definition.indices(node)):
        check_indices(node.op, inputs[valid.position], resolve(valid.start, sizes), resolve(valid.stop, sizes))
    with np.errstate(all="ignore"):
        if definition.function:  # it sees the dtypes that it sees when it is compiled
            values = definition.function.interpret(node, inputs, sizes)
            value: Any = values if isinstance(node, Bundle) else values[0]
        else:
            assert definition.evaluate is not None
            wide = [x if x.dtype.kind in "biu" else x.astype(np.float64) for x in inputs]
            value = definition.evaluate(*wide, **{name: resolve(x, sizes) for name, x in node.attrs.items()})
        if isinstance(node, Bundle):
            return node.packed(value)
        return np.asarray(value).astype(node.dtype.dtype, order="C", copy=False)
