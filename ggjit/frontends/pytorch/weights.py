"""Keeps the constants and plans that were made from some of PyTorch's tensors, while those are unchanged."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from ggjit.frontends.pytorch.arrays import as_array, as_constant
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor

_MOST_PLANS = 8


def _stamps(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    """A tensor that was made in inference mode counts no versions."""
    return [(x.data_ptr(), -1 if x.is_inference() else x._version) for x in tensors]  # noqa: SLF001  # it is documented


def _samples(tensor: torch.Tensor) -> Array:
    """A view of a few elements of the first two axes, from the first to about the last."""
    steps = (max(1, (size - 1) // (2 if tensor.ndim > 1 else 7)) for size in tensor.shape[:2])
    index: list[Any] = [*(slice(None, None, step) for step in steps), *[0] * (tensor.ndim - 2), ...]
    samples: Array = as_array(tensor)[tuple(index)]
    return samples


class Weights:
    """One state of a region's weights. Those whose changes cannot be seen, or that change often, are inputs instead."""

    def __init__(self, tensors: Sequence[torch.Tensor], before: Weights | None) -> None:
        self.stamps, self.calls = _stamps(tensors), 0
        self.constants: dict[int, Tensor] = {}
        was_written = before is not None and before.was_written_unannounced(self.stamps)
        for number, (tensor, stamp) in enumerate(zip(tensors, self.stamps, strict=True)):
            if before is not None and number in before.constants and stamp == before.stamps[number] and not was_written:
                self.constants[number] = before.constants[number]
            elif not tensor.is_inference() and not (before is not None and before.keeps_changing(number)):
                self.constants[number] = as_constant(tensor)
        views = {number: _samples(tensors[number]) for number in self.constants if tensors[number].numel()}
        self._samples = [(number, view, view.tobytes()) for number, view in views.items()]
        self._was_brief = before is not None and before.calls == 1
        self._inputs = [number for number in range(len(tensors)) if number not in self.constants]
        self.quantised: dict[Any, Tensor] = {}
        self.plans: deque[Any] = deque(maxlen=_MOST_PLANS)

    def keeps_changing(self, number: int) -> bool:
        """For a weight that has just changed, or was an input."""
        return number not in self.constants or (self.calls == 1 and self._was_brief)

    def was_written_unannounced(self, stamps: Sequence[tuple[int, int]]) -> bool:
        """Fused optimisers and batch norms count no version. If one weight shows such a write, any may have had one."""
        return any(view.tobytes() != seen and stamps[n] == self.stamps[n] for n, view, seen in self._samples)

    def describes(self, tensors: Sequence[torch.Tensor]) -> bool:
        stamps = _stamps(tensors)
        for number in self._inputs:
            stamps[number] = self.stamps[number]
        return stamps == self.stamps and not self.was_written_unannounced(stamps)


class WeightsByOwner:
    """PyTorch shares one compiled graph among all the modules that it fits, and each has weights of its own."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], tuple[Weights, list[Any]]] = {}

    def current(self, tensors: Sequence[torch.Tensor]) -> Weights:
        key, known = tuple(map(id, tensors)), self._known
        weights, watchers = known.get(key) or (None, [weakref.ref(x, lambda _: known.pop(key, None)) for x in tensors])
        if weights is None or not weights.describes(tensors):
            known[key] = (weights := Weights(tensors, weights)), watchers
        weights.calls += 1
        return weights
