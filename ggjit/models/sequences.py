"""Feeds tokens to a model's plans, and keeps track of what each sequence's cache holds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ggjit as gg
from ggjit.models.batch import piece_size

Logits = NDArray[np.float32]


class Plans(NamedTuple):
    alone: gg.Plan
    together: gg.Plan | None
    """For one token of each of several sequences. It shares the other's states."""
    rewind: int


@dataclass
class History:
    tokens: list[int] = field(default_factory=list)
    written: float = 0
    """How far the cache has been written, by a call that failed or by tokens that were then dropped."""


class Sequences:
    """A cache that can no longer go on from its tokens is computed again from the start, when it is next needed."""

    def __init__(self, compile_plans: Callable[[str], Plans], count: int, context: int, balanced: bool) -> None:
        """`compile_plans` makes the plans for a dtype of the cache."""
        self.plans = compile_plans("float16")
        self.histories = [History() for _ in range(count)]
        self._compile_plans: Callable[[str], Plans] | None = compile_plans  # None once the cache is float32
        self._stages = len({split.device for split in self.plans.alone.splits}) if balanced else 1  # working at once
        self._most_rows = next(dim.max for dim in self.plans.alone.graph.dims if dim.name == "rows")
        self._counting = np.arange(context, dtype=np.int32)

    def extend(self, number: int, ids: list[int], all: bool) -> Logits:
        logits = self._checked(lambda: self._computed(number, ids, self._prepared(number, len(ids)), all))
        self.histories[number].tokens += ids
        return logits

    def step(self, ids: Sequence[int]) -> Logits:
        """Gives each of the first sequences one token."""

        def compute() -> Logits:
            assert self.plans.together
            positions = [self._prepared(number, 1) for number in range(len(ids))]
            logits: Logits = self.plans.together(tokens=ids, positions=positions, rows=np.arange(len(ids)))
            return logits

        if len(ids) == 1:
            return self.extend(0, [*ids], all=True)
        logits = self._checked(compute)
        for history, token in zip(self.histories, ids, strict=False):
            history.tokens.append(token)
        return logits

    def _checked(self, compute: Callable[[], Logits]) -> Logits:
        """If a float16 cache overflows, which spreads to a whole row of logits, it moves to float32."""
        logits = compute()
        if self._compile_plans is None or np.isfinite(logits[..., 0]).all():
            return logits
        plans = self._compile_plans("float32")
        for history in self.histories:
            history.written = math.inf
        self.plans, self._compile_plans = plans, None
        return compute()

    def _prepared(self, number: int, count: int) -> int:
        """Makes a sequence's cache ready for `count` more tokens, and gives the position of the first."""
        history = self.histories[number]
        if history.written - (position := len(history.tokens)) > self.plans.rewind:
            history.written = math.inf
            if position:
                self._computed(number, history.tokens, 0, all=False)
            history.written = position
        history.written = max(history.written, position + count)
        return position

    def _computed(self, number: int, ids: list[int], position: int, all: bool) -> Logits:
        size = self._most_rows if all else piece_size(len(ids), self._stages)
        which = {"sequence": np.empty((number, 0), np.int32)} if self.plans.together else {}
        pieces = self._run([self._piece(ids, position, start, size, all) | which for start in range(0, len(ids), size)])
        return np.concatenate(pieces) if all else pieces[-1][0]

    def _piece(self, ids: list[int], position: int, start: int, size: int, all: bool) -> dict[str, Any]:
        tokens = np.array(ids[start : start + size], np.int32)
        first_wanted = 0 if all else len(ids) - 1 - start  # past the end, in every piece but the last
        positions = self._counting[position + start :][: len(tokens)]
        return {"tokens": tokens, "positions": positions, "rows": self._counting[first_wanted : len(tokens)]}

    def _run(self, pieces: list[dict[str, Any]]) -> list[Logits]:
        if self._stages == 1 or len(pieces) == 1:
            return [self.plans.alone(**piece) for piece in pieces]
        futures = []
        try:
            for piece in pieces:
                futures.append(self.plans.alone.submit(piece))
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()
