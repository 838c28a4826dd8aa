"""An op with several results is one node of bytes, a bundle, from which an `unpack` node reads each result.

The results lie dense at the live sizes, the widest dtype first, so that each is aligned and no byte is unused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dims import Shape, Size, product
from ggjit.graph.dtypes import BYTES, Array, DType, as_dtype
from ggjit.graph.op import op, per_element
from ggjit.graph.tensor import Tensor


class Result(NamedTuple):
    shape: Shape
    dtype: DType


def _in_memory_order(results: Sequence[Result]) -> list[int]:
    return sorted(range(len(results)), key=lambda number: -results[number].dtype.block_bytes)


class Bundle(Tensor):
    def __init__(self, op: str, inputs: Sequence[Tensor], results: Sequence[Result], /, **attrs: Any) -> None:
        self.results = tuple(results)
        self.starts: list[Size] = [0] * len(results)
        """In bytes."""
        end: Size = 0
        for number in _in_memory_order(results):
            self.starts[number] = end
            end += product(results[number].shape) * results[number].dtype.block_bytes
        super().__init__(op, inputs, (end,), BYTES, **attrs)

    def unpacked(self) -> tuple[Tensor, ...]:
        return tuple(unpack(self, start, *result) for start, result in zip(self.starts, self.results, strict=True))

    def packed(self, values: Sequence[Array]) -> Array:
        """The bundle's bytes, given the value of each result."""
        dense = [np.array(x, result.dtype.dtype, order="C") for x, result in zip(values, self.results, strict=True)]
        return np.concatenate([raw_bytes(dense[number]) for number in _in_memory_order(self.results)])


def results_of(node: Tensor) -> tuple[Result, ...]:
    return node.results if isinstance(node, Bundle) else (Result(node.shape, node.dtype),)


def _read(raw: Array, start: int, shape: tuple[int, ...], dtype: str) -> Array:
    element = as_dtype(dtype)
    return raw[start : start + element.nbytes(int(np.prod(shape)))].view(element.dtype).reshape(shape)


@op(evaluate=_read, flops=per_element(0))
def unpack(bundle: Tensor, start: Size, shape: Shape, dtype: DType) -> Tensor:
    """One result of an op that has several."""
    return Tensor("unpack", [bundle], shape, dtype, start=start, shape=shape, dtype=dtype.name)
