"""Draws the next token from logits: temperature, then top-k, top-p and min-p, in transformers' order."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggjit.errors import ArgumentError
from ggjit.models.arguments import check_integer, check_number

_GREEDY_BELOW = 1e-6  # dividing by less could overflow float32
_UNIFORM_ABOVE = 1e30  # more could itself overflow
_BLOCK = 256  # about the square root of a vocabulary


@dataclass
class Sampler:
    """`top_k=0`, `top_p=1` and `min_p=0` each turn that filter off. Tokens that tie stay or go together."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    seed: int | None = None

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)
        check_integer("top_k", self.top_k, minimum=0)
        check_number("top_p", self.top_p, maximum=1)
        check_number("min_p", self.min_p, maximum=1)
        if self.seed is not None:
            check_integer("seed", self.seed, minimum=0)
        self._random = np.random.default_rng(self.seed)

    @np.errstate(over="ignore")  # a gap that overflows is −inf, which rightly has no weight
    def pick(self, logits: NDArray[np.float32]) -> int:
        best = int(logits.argmax())  # a NaN wins, so one look finds it
        if not math.isfinite(logits[best]):
            raise ArgumentError(f"the logit of token {best} is {logits[best]}; the weights may be damaged")
        if self.temperature < _GREEDY_BELOW or self.top_k == 1:
            return best
        if not 0 < self.top_k < len(logits):
            return self._pick_among(logits - logits[best])
        top = _largest(logits, self.top_k)
        return int(top[self._pick_among(logits[top] - logits[best])])

    def _pick_among(self, gaps: NDArray[np.float32]) -> int:
        """`gaps` are logits less the largest, so the likeliest token has weight 1."""
        weights = np.exp(gaps / np.float32(min(self.temperature, _UNIFORM_ABOVE)))
        if floor := self._least_weight(weights):
            kept = np.flatnonzero(weights >= floor)
            return int(kept[self._draw(weights[kept])])
        return self._draw(weights)

    def _least_weight(self, weights: NDArray[np.float32]) -> float:
        """The weight that a token needs to pass both top-p and min-p."""
        if self.top_p == 1:
            return self.min_p
        total = float(weights.sum())
        # Tokens this light cannot add up to the part that top-p leaves out, so they need no sorting.
        negligible = (1 - self.top_p) * total / len(weights)
        ranked = np.sort(weights.compress(weights >= max(negligible, self.min_p)))[::-1]
        last = int(ranked.cumsum(dtype=np.float64).searchsorted(self.top_p * total))
        return float(ranked[min(last, len(ranked) - 1)])

    def _draw(self, weights: NDArray[np.float32]) -> int:
        """Draws a block and then a token in it, as a running sum over a whole vocabulary is slow."""
        start = 0
        if len(weights) > _BLOCK:
            start = _BLOCK * self._draw(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        totals = weights[start : start + _BLOCK].cumsum(dtype=np.float64)
        return start + int(totals.searchsorted(self._random.random() * totals[-1], side="right"))


def _largest(logits: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The indices of the `count` largest. The blocks' maxima rule most out, which saves partitioning all."""
    maxima = np.maximum.reduceat(logits, np.arange(0, len(logits), _BLOCK))
    near = np.flatnonzero(logits >= (np.sort(maxima)[-count] if count <= len(maxima) else -np.inf))
    values = logits[near]
    return near.compress(values >= np.partition(values, -count)[-count])
