"""Where a tensor's elements lie within the tensor that holds them."""

from __future__ import annotations

from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, Sizes, checked_sizes, exact_quotient, product, resolve, same, upper


class Layout(NamedTuple):
    """Element `index` lies at `offset + sum(index * strides)`, counted in elements."""

    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def dense(cls, shape: Shape) -> Layout:
        strides: list[Size] = [1] if shape else []
        for size in shape[:0:-1]:
            strides.append(strides[-1] * size)
        return cls(shape, tuple(reversed(strides)))

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie in order with no gaps, wherever they start."""
        runs = self.runs()
        return not runs or (len(runs) == 1 and same(runs[0][1], 1))

    def at(self, sizes: Sizes | None) -> Layout:
        """The same in plain integers, given the sizes of the Dims by name."""
        return Layout(*resolve(self, checked_sizes(self, sizes)))

    def runs(self) -> list[tuple[Size, Size]]:
        """The fewest (size, stride) pairs that walk the same elements in the same order."""
        runs: list[tuple[Size, Size]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if same(size, 1):
                continue
            if runs and same(runs[-1][1], size * stride):
                size = size * runs.pop()[0]
            runs.append((size, stride))
        return runs

    def permuted(self, axes: tuple[int, ...]) -> Layout:
        return Layout(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes), self.offset)

    def broadcast_to(self, shape: Shape) -> Layout:
        kept = [0 if same(size, 1) else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements under another shape, or None if no strides can express that."""
        if self.is_dense or upper(product(shape)) == 0:
            return Layout.dense(shape)._replace(offset=self.offset)
        runs, strides = self.runs(), []
        left: Size | None = 1
        stride: Size = 1
        for size in reversed(shape):
            if left is not None and same(left, 1) and not same(size, 1) and runs:
                left, stride = runs.pop()
            if left is None or (left := exact_quotient(left, size)) is None:
                return None
            strides.append(stride)
            stride = stride * size
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def has_whole_blocks(self, block_size: int) -> bool:
        """Whether each row along the last axis is a run of whole, aligned blocks."""
        steps = [s for size, s in zip(self.shape[:-1], self.strides, strict=False) if not same(size, 1)]
        return (
            bool(self.shape)
            and same(self.strides[-1], 1)
            and all(exact_quotient(s, block_size) is not None for s in (self.shape[-1], self.offset, *steps))
        )
