"""Evaluates nodes with NumPy, by their ops' definitions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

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


def evaluate(tensor: Tensor, inputs: Sequence[Array], sizes: Sizes) -> Array:
    """The value of a tensor that is neither a leaf nor a view, given those of its inputs."""
    return evaluate_results(tensor, inputs, sizes)[tensor.number]


def evaluate_results(node: Tensor, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
    """The values of all the results of a node: computed in float64, and rounded once."""
    definition = node.definition
    if definition.indices and (valid := definition.indices(node)):
        check_indices(node.op, inputs[valid.position], resolve(valid.start, sizes), resolve(valid.stop, sizes))
    with np.errstate(all="ignore"):
        if definition.function:  # it sees the dtypes that it sees when it is compiled
            values = definition.function.interpret(node, inputs, sizes)
        else:
            assert definition.evaluate is not None
            wide = [
                x if x.dtype.kind in "biu" else np.asarray(x, complex if x.dtype.kind == "c" else float) for x in inputs
            ]
            value = definition.evaluate(*wide, **{name: resolve(x, sizes) for name, x in node.attrs.items()})
            values = value if node.result_count > 1 else [value]
        pairs = zip(values, node.results, strict=True)
        return [np.asarray(each).astype(result.dtype.dtype, order="C", copy=False) for each, result in pairs]
