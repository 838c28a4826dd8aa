"""The inputs of a model's plan: the tokens of one call, their positions, and whose logits are wanted."""

import math

import ggjit as gg

MAX_TOKENS = 512  # a longer prompt goes in pieces, which bounds the memory for activations
_LARGEST_FLOAT16 = 65504.0
_PIECES_A_STAGE = 8  # stages wait while a pipeline fills and drains, for less than 1/8 of the time
_PIECE_STEP = 64  # fewer tokens would not repay reading the weights


def piece_size(tokens: int, stages: int) -> int:
    """How many tokens of a prompt go in one call, when several devices can each work on another call."""
    if stages == 1:
        return MAX_TOKENS
    return min(math.ceil(tokens / (stages * _PIECES_A_STAGE * _PIECE_STEP)) * _PIECE_STEP, MAX_TOKENS)


class Batch:
    def __init__(self, context: int, balanced: bool = False, cache_dtype: str = "float16") -> None:
        """Layers are balanced at the Dims' bounds. With logits for every token, the last device would get too few."""
        self.context, self._cache_dtype = context, cache_dtype
        self.length = gg.Dim("tokens", min=1, max=min(context, MAX_TOKENS))
        self.tokens = gg.input("tokens", (self.length,), "int32")
        self.positions = gg.input("positions", (self.length,), "int32")
        most_rows = min(context, _PIECE_STEP if balanced else MAX_TOKENS)
        self.rows = gg.input("rows", (gg.Dim("rows", max=most_rows),), "int32")

    def split_heads(self, x: gg.Tensor, heads: int) -> gg.Tensor:
        """(tokens, heads × dim) → (heads, tokens, dim)"""
        return gg.permute_dims(x.reshape((self.length, heads, int(x.shape[-1]) // heads)), (1, 0, 2))

    def attend(
        self, q: gg.Tensor, k: gg.Tensor, v: gg.Tensor, scale: float | None = None, window: int | None = None
    ) -> gg.Tensor:
        """Adds keys and values to a cache of their own and attends over it, giving (tokens, heads × dim)."""
        if self._cache_dtype == "float16":  # an infinite key can score −inf, which would hide the overflow
            k = gg.where(abs(k) <= _LARGEST_FLOAT16, k, math.nan)
        keys, values = self._cached(k), self._cached(v)
        window = window if window and window < self.context else None
        heads = gg.attention(q, keys, values, positions=self.positions, scale=scale, window=window)
        return gg.permute_dims(heads, (1, 0, 2)).reshape((self.length, q.shape[0] * v.shape[-1]))

    def _cached(self, x: gg.Tensor) -> gg.Tensor:
        heads, _, dim = x.shape
        return gg.set_rows(gg.state((heads, self.context, dim), self._cache_dtype), self.positions, x)
