"""A compiled language model, as users see it."""

import operator
from collections.abc import Iterator, Sequence
from itertools import takewhile
from numbers import Integral
from typing import TypeAlias, cast

import numpy as np

import ggjit as gg
from ggjit.errors import ArgumentError, BoundsError, NotFoundError, as_flag
from ggjit.locks import Lock
from ggjit.models.arguments import Tokens, check_integer, token_list
from ggjit.models.chat import Messages
from ggjit.models.sampling import Sampler
from ggjit.models.sequences import History, Logits, Sequences
from ggjit.models.stopping import Stop, texts_and_ids, up_to
from ggjit.models.tokenizer import Tokenizer, encode_prompt

DEFAULT_MAX_TOKENS = 256

Prompt: TypeAlias = str | Messages | Tokens


class Model:
    """What `load` returns. A call that fails or is interrupted leaves the model ready for the next."""

    def __init__(self, sequences: Sequences, tokenizer: Tokenizer | None, context: int) -> None:
        self._sequences, self._histories, self._tokenizer = sequences, sequences.histories, tokenizer
        self.context = context
        self.vocabulary = int(self.plan.graph.outputs.shape[-1])
        self._lock = Lock()

    @property
    def plan(self) -> gg.Plan:
        return self._sequences.plans.alone

    @plan.setter
    def plan(self, plan: gg.Plan) -> None:
        self._sequences.plans = self._sequences.plans._replace(alone=plan)

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise NotFoundError("this model came without a tokenizer, so it only gives logits for token ids")
        return self._tokenizer

    @property
    def position(self) -> int:
        """The number of tokens in the first sequence's cache."""
        return len(self._histories[0].tokens)

    def reset(self, sequence: int | None = None) -> None:
        """Empties the cache of one sequence, or of all."""
        with self._lock:
            for history in self._histories if sequence is None else [self._history(sequence)]:
                history.tokens = []

    def logits(self, tokens: Tokens, all: bool = False, *, sequence: int = 0) -> Logits:
        """Appends tokens to a sequence's cache, and gives the logits after the last, or with `all` after each."""
        ids, all = token_list("logits", tokens, self.vocabulary), as_flag("logits", "all", all)
        if not ids:
            raise ArgumentError("logits: there are no tokens; at least one is needed")
        with self._lock:
            self._require_room(self._history(sequence), len(ids))
            return self._sequences.extend(sequence, ids, all)

    def step(self, tokens: Tokens) -> Logits:
        """Appends `tokens[i]` to sequence `i`, all in one call, and gives a row of logits for each."""
        ids = token_list("step", tokens, self.vocabulary)
        self._require_sequences("step", len(ids))
        with self._lock:
            for history in self._histories[: len(ids)]:
                self._require_room(history, 1)
            return self._sequences.step(ids)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = Sampler.temperature,
        top_k: int = Sampler.top_k,
        top_p: float = Sampler.top_p,
        min_p: float = Sampler.min_p,
        seed: int | None = None,
        stop: Stop = (),
    ) -> Iterator[str]:
        """Yields the text after the prompt, up to an end-of-text token or `max_tokens` tokens.

        A str starts from an empty cache. A list of messages goes through the model's chat template. That, or a list of
        token ids, keeps as much of the cache as it begins with. A temperature of 0 always picks the likeliest token.
        The text also ends before any string or token id in `stop`.
        """
        check_integer("max_tokens", max_tokens, minimum=0)
        sampler, (stop_texts, ends) = Sampler(temperature, top_k, top_p, min_p, seed), self._stops(stop)
        ids = self._ids(prompt)
        if isinstance(prompt, str):
            self.reset(0)
        tokens = takewhile(lambda token: token not in ends, self._continuation(list(ids), sampler, max_tokens))
        return up_to(stop_texts, self.tokenizer.stream(tokens, after=ids))

    def generate_together(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = Sampler.temperature,
        top_k: int = Sampler.top_k,
        top_p: float = Sampler.top_p,
        min_p: float = Sampler.min_p,
        seed: int | None = None,
        stop: Stop = (),
    ) -> list[str]:
        """The text that `generate` gives for each prompt. Each has a sequence, and they decode in shared calls."""
        check_integer("max_tokens", max_tokens, minimum=0)
        if isinstance(prompts, str) or not isinstance(prompts, Sequence):
            raise ArgumentError(f"generate_together takes a list of prompts, not {type(prompts).__name__}")
        self._require_sequences("generate_together", len(prompts))
        samplers, (stop_texts, ends) = (
            [Sampler(temperature, top_k, top_p, min_p, seed) for _ in prompts],
            self._stops(stop),
        )
        starts, added = [*map(self._ids, prompts)], [list[int]() for _ in prompts]

        def pieces(number: int) -> Iterator[str]:
            return self.tokenizer.stream(added[number], after=starts[number])

        def goes_on(number: int, logits: Logits) -> bool:
            if (token := samplers[number].pick(logits)) in ends:
                return False
            added[number].append(token)
            is_stopped = stop_texts and any(map("".join(pieces(number)).__contains__, stop_texts))
            return len(added[number]) < max_tokens and not is_stopped

        with self._lock:
            numbers = range(len(starts) if max_tokens else 0)
            live = [number for number in numbers if goes_on(number, self._logits_after(starts[number], number))]
            while live:
                for ended in {*range(live[-1])} - {*live}:  # it takes part in the call, from an empty cache
                    self.reset(ended)
                rows = self.step([tokens[-1] if tokens else 0 for tokens in added[: live[-1] + 1]])
                live = [number for number in live if goes_on(number, rows[number])]
        return ["".join(up_to(stop_texts, pieces(number))) for number in range(len(starts))]

    def _stops(self, stop: Stop) -> tuple[list[str], set[int]]:
        texts, ids = texts_and_ids(stop)
        return texts, {*token_list("stop", ids, self.vocabulary), *self.tokenizer.stop_ids}

    def _ids(self, prompt: Prompt) -> list[int]:
        is_list = isinstance(prompt, list | tuple) and any(isinstance(each, Integral) for each in prompt)
        if are_ids := is_list or isinstance(prompt, np.ndarray):
            ids: list[int] | None = token_list("generate", cast(Tokens, prompt), self.vocabulary)
        else:
            ids = encode_prompt(self.tokenizer, cast(str | Messages, prompt), self.context)
        if ids is None or len(ids) > self.context:
            count = f"more than {self.context}" if ids is None else len(ids)
            raise self._full(f"the {'prompt' if are_ids or isinstance(prompt, str) else 'conversation'} has {count}")
        if not ids:
            raise ArgumentError("generate: the prompt is empty, and this model adds no token to start from")
        return ids

    def _continuation(self, tokens: list[int], sampler: Sampler, max_tokens: int) -> Iterator[int]:
        for _ in range(max_tokens):
            tokens.append(sampler.pick(self._logits_after(tokens, 0)))
            yield tokens[-1]

    def _logits_after(self, tokens: list[int], sequence: int) -> Logits:
        """Keeps the cache up to the first token that is not one of these, as another call may have used it."""
        with self._lock:
            if (cached := self._histories[sequence].tokens) != (before := tokens[:-1]):
                del cached[sum(takewhile(bool, map(operator.eq, cached, before))) :]
            return self.logits(tokens[len(cached) :], sequence=sequence)

    def _history(self, sequence: int) -> History:
        check_integer("sequence", sequence, minimum=0)
        self._require_sequences(f"sequence={sequence}", sequence + 1)
        return self._histories[sequence]

    def _require_sequences(self, what: str, count: int) -> None:
        if not 0 < count <= len(self._histories):
            raise ArgumentError(
                f"{what}: it takes 1 to {len(self._histories)} sequences, not {count}; load(sequences=) sets the most"
            )

    def _require_room(self, history: History, count: int) -> None:
        if len(history.tokens) + count > self.context:
            raise self._full(f"it holds {len(history.tokens)} and cannot take {count} more")

    def _full(self, detail: str) -> BoundsError:
        return BoundsError(
            f"the context of {self.context} tokens is full: {detail}; "
            "load the model with a larger one (context=, or --context)"
        )
