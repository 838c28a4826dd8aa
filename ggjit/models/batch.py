"""The inputs of a model's plan, and what its layers keep from one call to the next."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import ggjit as gg
from ggjit.graph.dims import Size

MAX_TOKENS = 512  # a longer prompt goes in pieces, which bounds the memory for activations
_LARGEST_FLOAT16 = 65504.0
_PIECES_A_STAGE = 8  # stages wait while a pipeline fills and drains, for less than 1/8 of the time
_PIECE_STEP = 64  # fewer tokens would not repay reading the weights
_ADDED_FEATURES = 16  # one is needed, and the rest keep rows in whole vectors

Tensors = Sequence[gg.Tensor]


def piece_size(tokens: int, stages: int) -> int:
    """How many tokens of a prompt go in one call, when several devices can each work on another call."""
    if stages == 1:
        return MAX_TOKENS
    return min(math.ceil(tokens / (stages * _PIECES_A_STAGE * _PIECE_STEP)) * _PIECE_STEP, MAX_TOKENS)


class Cache(NamedTuple):
    """One layer's keys and values, each (heads, sequences × (spare + rows), dim)."""

    keys: gg.Tensor
    values: gg.Tensor
    spare: int
    """Rows of zeros, which every query sees."""
    rows: int
    """If they are fewer than the context, they are a ring."""
    window: int | None


class Batch:
    """A call has some tokens of one sequence or, if it is `beside` another batch, one token of each of several."""

    def __init__(
        self,
        context: int,
        balanced: bool = False,
        cache_dtype: str = "float16",
        sequences: int = 1,
        beside: Batch | None = None,
    ) -> None:
        """Layers are balanced at the Dims' bounds. With logits for every token, the last device would get too few."""
        self.context, self._cache_dtype, self._sequences = context, cache_dtype, sequences
        self._is_together, self._numbers = beside is not None, itertools.count()
        self._states: list[gg.Tensor] = beside._states if beside else []  # noqa: SLF001
        self._updates: list[gg.Tensor] = []
        self.rewind = context
        """How many tokens can be taken back, with the rest still known."""
        self.length = gg.Dim("tokens", min=1, max=sequences if beside else min(context, MAX_TOKENS))
        self.tokens = gg.input("tokens", (self.length,), "int32")
        self.positions = gg.input("positions", (self.length,), "int32")
        most_rows = sequences if beside else min(context, _PIECE_STEP if balanced else MAX_TOKENS)
        self.rows = gg.input("rows", (gg.Dim("rows", max=most_rows),), "int32")
        self._inputs = [self.tokens, self.positions, self.rows]
        self._first = 0 if beside or sequences == 1 else gg.Dim("sequence", max=sequences - 1)
        if isinstance(self._first, gg.Dim):  # a view can start at a size, but not at a value
            self._inputs.append(gg.input("sequence", (self._first, 0), "int32"))
        self._count = self.length if beside else 1
        self._own = gg.arange(self._count, dtype="int32") + self._first

    def graph(self, logits: gg.Tensor) -> gg.Graph:
        return gg.Graph(logits, inputs=self._inputs, updates=self._updates)

    def split_heads(self, x: gg.Tensor, heads: int) -> gg.Tensor:
        """(tokens, heads × dim) → (heads, tokens, dim)"""
        return gg.permute_dims(x.reshape((self.length, heads, int(x.shape[-1]) // heads)), (1, 0, 2))

    def attend(
        self,
        q: gg.Tensor,
        k: gg.Tensor,
        v: gg.Tensor,
        scale: float | None = None,
        window: int | None = None,
        sinks: gg.Tensor | None = None,
    ) -> gg.Tensor:
        """Adds keys and values to a cache of their own and attends over it, giving (tokens, heads × dim).

        A head's sink is the score of one more key, whose value is zero. The cache has a row of zeros for it, which
        scores 0, and one more feature lowers each real key's score by the sink.
        """
        if sinks is None:
            return self.attend_to(q, self.cache(k, v, window), scale)
        scale = scale or int(q.shape[-1]) ** -0.5
        is_first = (gg.arange(_ADDED_FEATURES) == 0).astype("float32")
        q, k = (
            gg.concat([x, gg.broadcast_to(added, (*x.shape[:-1], _ADDED_FEATURES))], axis=-1)
            for x, added in ((q, sinks[:, None, None] * is_first / -scale), (k, is_first))
        )
        return self.attend_to(q, self.cache(k, v, window, spare=1), scale)

    def cache(self, k: gg.Tensor, v: gg.Tensor, window: int | None, spare: int = 0) -> Cache:
        if self._cache_dtype == "float16":  # an infinite key can score −inf, which would hide the overflow
            k = gg.where(abs(k) <= _LARGEST_FLOAT16, k, math.nan)
        window = window if window and window < self.context else None
        rows, slots = min(self.context, (window or self.context) + MAX_TOKENS), self.positions
        if rows < self.context:
            slots, self.rewind = slots % rows, min(self.rewind, MAX_TOKENS)
        if spare or self._sequences > 1:
            slots = slots + (self._own * (spare + rows) + spare)
        size = self._sequences * (spare + rows)
        keys, values = (
            gg.set_rows(self._state((x.shape[0], size, x.shape[2]), self._cache_dtype), slots, x) for x in (k, v)
        )
        return Cache(keys, values, spare, rows, window)

    def attend_to(self, q: gg.Tensor, cache: Cache, scale: float | None) -> gg.Tensor:
        (keys, values, spare, rows, window), last, mask = cache, self.positions, None
        if self._sequences > 1:
            by_sequence = (x.reshape((x.shape[0], self._sequences, spare + rows, x.shape[2])) for x in (keys, values))
            keys, values = (self._own_part(x.swapaxes(0, 1)) for x in by_sequence)
            q, last = (q.swapaxes(0, 1)[:, :, None], last[:, None]) if self._is_together else (q[None], last[None])
        if window and (spare or rows < self.context):  # a row's age follows from its place in the ring
            places = gg.arange(spare + rows, dtype="int32") - spare
            mask = (((last[..., None] - places) % rows < window) | (places < 0))[..., None, :, :]
            last, window = gg.minimum(last, rows - 1), None
        heads = gg.attention(
            q, keys, values, positions=last + spare if spare else last, mask=mask, scale=scale, window=window
        )
        return heads.swapaxes(-3, -2).reshape((self.length, heads.shape[-3] * heads.shape[-1]))

    def recur(
        self,
        turn: Callable[[Tensors, Tensors], tuple[Tensors, gg.Tensor]],
        shapes: Sequence[Sequence[int]],
        xs: Tensors,
    ) -> gg.Tensor:
        """Stacks each token's `y` of `held, y = turn(held, x)`. A sequence starts with zeros of these shapes."""
        states, self.rewind = [self._state((self._sequences, *shape), "float32") for shape in shapes], 0
        goes_on = self.positions[: self._count] > 0
        held = [gg.where(goes_on.reshape((self._count, *[1] * (x.ndim - 1))), self._own_part(x), 0) for x in states]
        if self._is_together:
            held, results = gg.vmap(turn)(held, xs)
        else:
            held, results = gg.scan(turn, [x[0] for x in held], xs)
        self._updates += [gg.set_rows(state, self._own, x, axis=0) for state, x in zip(states, held, strict=True)]
        return cast(gg.Tensor, results)

    def _own_part(self, x: gg.Tensor) -> gg.Tensor:
        return x[self._first : self._first + self._count]

    def _state(self, shape: Sequence[Size], dtype: str) -> gg.Tensor:
        """The layers ask in the same order for both kinds of batch."""
        if (number := next(self._numbers)) == len(self._states):
            self._states.append(gg.state(shape, dtype))
        return self._states[number]
