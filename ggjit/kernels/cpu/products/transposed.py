"""Prepares the float32 operands of a product whose inner axis is the strided one, as in the gradient `g.T @ x`.

A unit is one slice of the inner axis. It reads that slice's runs of memory side by side, a whole cache line at a time.
"""

from __future__ import annotations

from ggjit.graph.dims import product, same, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.cpu.products.records import RecordLayout
from ggjit.kernels.cpu.shuffles import transposed
from ggjit.kernels.jit.values import Value
from ggjit.kernels.temporary import temporary

_LINE = 16  # float32 values


def is_transposed(x: Tensor) -> bool:
    """Of an operand whose last axis is the inner one."""
    is_long = x.ndim > 1 and min(map(upper, x.shape[-2:])) >= 2 * _LINE
    return is_long and x.dtype is FLOAT32 and same(x.layout.strides[-2], 1)


def _step(k: KernelBuilder, matrix: View, rows: Lanes, step: Value) -> Value:
    """The values of some rows at one step of the inner axis, or zeros past its end."""
    size = k.size(matrix.shape[-1])
    return (
        matrix[rows, step]
        if same(matrix.shape[-1] % _LINE, 0)
        else (step < size).select(matrix[rows, step.at_most(size - 1)], 0)
    )


def encode_columns(k: KernelBuilder, out: View, arithmetic: Arithmetic, x: View) -> None:
    """Makes the same records as `encode_rows`."""
    (*leading, rows, inner), depth, batch = x.shape, arithmetic.depth, len(out.shape) - 1
    layout = RecordLayout(arithmetic, product(x.shape[batch:-1]), inner)
    for *index, number in k.parallel(*leading, ceil_div(inner, depth), bytes=12 * depth * rows):
        top = k.index(0)
        for position, size in zip(index[batch:], x.shape[batch + 1 : -1], strict=True):
            top = (top + position) * k.size(size)
        start = out.at(*index[:batch]).pointer.offset(number * arithmetic.rows * arithmetic.record_bytes)
        for lanes in k.vector_range(rows, _LINE):
            for first in range(0, depth, k.lanes):
                steps = [_step(k, x.at(*index), lanes, number * depth + first + step) for step in range(k.lanes)]
                squares = (transposed([x[part : part + k.lanes] for x in steps]) for part in range(0, _LINE, k.lanes))
                for lane, values in enumerate(values for square in squares for values in square):
                    with k.when(lanes.mask is None or k.index(lanes.start) + lane < k.size(rows)):
                        layout.locate(k, start, top + lanes.start + lane).records.offset(4 * first).store(values)


def pack_slices(k: KernelBuilder, out: View, panels: Panels, weights: View) -> None:
    """Makes the same panels as `pack_strips`."""
    (*batch, rows, inner), depth = weights.shape, panels.depth
    for *index, number in k.parallel(*batch, ceil_div(inner, depth), bytes=12 * depth * rows):
        for lanes in k.vector_range(rows, panels.width):
            panel, _ = divmod(k.index(lanes.start), panels.width)
            start = panel * k.size(panels.strip_bytes(inner)) + number * panels.slice_bytes
            for step in range(depth):
                values = _step(k, weights.at(*index), lanes, number * depth + step)
                for strip in range(panels.strips):
                    target = out.at(*index, strip, start).pointer.offset(4 * step * k.lanes)
                    target.store(values[strip * k.lanes : (strip + 1) * k.lanes])


def packing(panels: Panels, weights: Tensor) -> Launch:
    """The launch that packs weights of any layout, shaped (..., out, in), in each call."""
    if is_transposed(weights):
        return Launch(pack_slices, temporary(panels.packed_shape(weights)), panels, weights)
    return panels.packing(weights)
