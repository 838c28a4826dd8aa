"""A launch that cuBLAS carries out."""

from __future__ import annotations

from typing import NamedTuple

from ggjit.graph.dims import Size, same, upper
from ggjit.graph.dtypes import DType
from ggjit.graph.layout import Layout
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.launch import Launch, Window


class Matrix(NamedTuple):
    """A tensor's rows as BLAS takes them: one axis is dense, and the other has a fixed pitch."""

    dtype: DType
    start: int
    """In bytes, from the start of the tensor's window."""
    pitch: int
    is_transposed: bool
    """Whether the dense axis is the one from row to row."""

    @classmethod
    def of(cls, tensor: Tensor) -> Matrix | None:
        shape, strides, offset = tensor.layout
        runs = Layout(shape[:-1], strides[:-1]).runs() or [(1, shape[-1])]
        if len(runs) > 1 or not isinstance(offset, int):
            return None
        start = tensor.dtype.nbytes(offset) - Window.of(tensor).start
        axes = tuple(runs[0]), (shape[-1], strides[-1])
        for is_transposed, ((_, pitch), (size, stride)) in enumerate((axes, axes[::-1])):
            if same(stride, 1) and isinstance(pitch, int) and pitch >= max(upper(size), 1):
                return cls(tensor.dtype, start, pitch, bool(is_transposed))
        return None


def cublas() -> None:
    """Stands in for a generator."""


class Gemm(Launch):
    """out = x · weightsᵀ. It has a "workgroup" for each row of `x`."""

    def __init__(self, out: Tensor, x: Tensor, weights: Tensor, *, rows: Size, when: Size) -> None:
        super().__init__(cublas, out, x, weights, grid=[rows], threads=1, when=when)
        self.matrices = [matrix for matrix in map(Matrix.of, (out, x, weights)) if matrix]
        assert len(self.matrices) == 3
        self.columns, self.depth = map(int, weights.shape)
