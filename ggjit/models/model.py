"""A compiled language model and the tokens that its cache holds."""

import operator
from collections.abc import Callable, Iterator
from itertools import takewhile
from numbers import Integral
from typing import cast

import numpy as np
from numpy.typing import NDArray

import ggjit as gg
from ggjit.errors import ArgumentError, BoundsError, NotFoundError, as_flag
from ggjit.locks import Lock
from ggjit.models.arguments import Tokens, check_integer, token_list
from ggjit.models.batch import piece_size
from ggjit.models.chat import Messages
from ggjit.models.sampling import Sampler
from ggjit.models.stopping import Stop, texts_and_ids, up_to
from ggjit.models.tokenizer import Tokenizer, encode_prompt

DEFAULT_MAX_TOKENS = 256

_Inputs = dict[str, NDArray[np.int32]]


def _are_ids(prompt: object) -> bool:
    is_list = isinstance(prompt, list | tuple) and any(isinstance(each, Integral) for each in prompt)
    return is_list or isinstance(prompt, np.ndarray)


class Model:
    """What `load` returns. A call that fails or is interrupted leaves the model ready for the next."""

    def __init__(
        self, compile_plan: Callable[[str], gg.Plan], tokenizer: Tokenizer | None, context: int, balanced: bool
    ) -> None:
        """`compile_plan` makes the plan for a dtype of the cache."""
        self.plan = plan = compile_plan("float16")
        self.context = context
        self.vocabulary = int(plan.graph.outputs.shape[-1])
        self._tokenizer = tokenizer
        self._compile_plan: Callable[[str], gg.Plan] | None = compile_plan  # None once the cache is float32
        self._stages = len({split.device for split in plan.splits}) if balanced else 1  # devices that work at once
        self._most_rows = next(dim.max for dim in plan.graph.dims if dim.name == "rows")
        self._cached: list[int] = []  # the plan never reads the cache's rows past these
        self._counting = np.arange(context, dtype=np.int32)
        self._lock = Lock()

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise NotFoundError("this model came without a tokenizer, so it only gives logits for token ids")
        return self._tokenizer

    @property
    def position(self) -> int:
        """The number of tokens in the cache."""
        return len(self._cached)

    def reset(self) -> None:
        """Empties the cache."""
        with self._lock:
            self._cached = []

    def logits(self, tokens: Tokens, all: bool = False) -> NDArray[np.float32]:
        """Appends tokens to the cache, and gives the logits after the last, or with `all` after each."""
        ids, all = token_list("logits", tokens, self.vocabulary), as_flag("logits", "all", all)
        if not ids:
            raise ArgumentError("logits: there are no tokens; at least one is needed")
        with self._lock:
            if self.position + len(ids) > self.context:
                raise self._full(f"it holds {self.position} and cannot take {len(ids)} more")
            logits = self._computed(ids, self.position, all)
            if self._compile_plan and not np.isfinite(logits[..., 0]).all():  # an overflow spreads to a whole row
                self._widen_cache(self._compile_plan("float32"))
                logits = self._computed(ids, self.position, all)
            self._cached += ids
        return logits

    def generate(
        self,
        prompt: str | Messages | Tokens,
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
        sampler, (stop_texts, stop_ids) = Sampler(temperature, top_k, top_p, min_p, seed), texts_and_ids(stop)
        ends = {*token_list("stop", stop_ids, self.vocabulary), *self.tokenizer.stop_ids}
        is_text = isinstance(prompt, str)
        if are_ids := _are_ids(prompt):
            ids: list[int] | None = token_list("generate", cast(Tokens, prompt), self.vocabulary)
        else:
            ids = encode_prompt(self.tokenizer, cast(str | Messages, prompt), self.context)
        if ids is None or len(ids) > self.context:
            count = f"more than {self.context}" if ids is None else len(ids)
            raise self._full(f"the {'prompt' if is_text or are_ids else 'conversation'} has {count}")
        if not ids:
            raise ArgumentError("generate: the prompt is empty, and this model adds no token to start from")
        if is_text:
            self.reset()
        tokens = takewhile(lambda token: token not in ends, self._continuation(list(ids), sampler, max_tokens))
        return up_to(stop_texts, self.tokenizer.stream(tokens, after=ids))

    def _continuation(self, tokens: list[int], sampler: Sampler, max_tokens: int) -> Iterator[int]:
        for _ in range(max_tokens):
            with self._lock:
                self._keep_start_of(tokens[:-1])  # another call may have used the cache since
                token = sampler.pick(self.logits(tokens[self.position :]))
            yield token
            tokens.append(token)

    def _keep_start_of(self, tokens: list[int]) -> None:
        """Drops what the cache holds from the first token that is not one of these."""
        if self._cached != tokens:
            same = takewhile(bool, map(operator.eq, self._cached, tokens))
            del self._cached[sum(same) :]

    def _widen_cache(self, plan: gg.Plan) -> None:
        """Moves to a plan whose cache is float32, and computes the cached tokens again."""
        before = self.plan
        try:
            self.plan = plan
            if self._cached:
                self._computed(self._cached, 0, all=False)
        except BaseException:
            self.plan = before
            raise
        self._compile_plan = None

    def _computed(self, ids: list[int], position: int, all: bool) -> NDArray[np.float32]:
        size = self._most_rows if all else piece_size(len(ids), self._stages)
        pieces = self._run([self._piece(ids, position, start, size, all) for start in range(0, len(ids), size)])
        return np.concatenate(pieces) if all else pieces[-1][0]

    def _piece(self, ids: list[int], position: int, start: int, size: int, all: bool) -> _Inputs:
        tokens = np.array(ids[start : start + size], np.int32)
        first_wanted = 0 if all else len(ids) - 1 - start  # past the end, in every piece but the last
        positions = self._counting[position + start :][: len(tokens)]
        return {"tokens": tokens, "positions": positions, "rows": self._counting[first_wanted : len(tokens)]}

    def _run(self, pieces: list[_Inputs]) -> list[NDArray[np.float32]]:
        if self._stages == 1 or len(pieces) == 1:
            return [self.plan(**piece) for piece in pieces]
        futures = []
        try:
            for piece in pieces:
                futures.append(self.plan.submit(piece))
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def _full(self, detail: str) -> BoundsError:
        return BoundsError(
            f"the context of {self.context} tokens is full: {detail}; "
            "load the model with a larger one (context=, or --context)"
        )
