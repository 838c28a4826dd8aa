"""The call that `explain` and `draw` describe: some tokens from an empty cache, and one row of logits."""

from typing import Annotated

import numpy as np
from typer import Option

from ggjit.errors import ArgumentError
from ggjit.models.batch import MAX_TOKENS
from ggjit.models.model import Model
from ggjit.scheduler.plan import Plan
from ggjit.scheduler.profiling import Profile
from ggjit.scheduler.variant import Variant

Profiled = Annotated[bool, Option("--profile", help="Run the model, and time each step.")]
Tokens = Annotated[
    int | None, Option(min=1, help="Tokens in the call: 1 for decoding; by default, the most that it takes.")
]
_CALLS = 3  # the first one pages memory in


def _count(model: Model, tokens: int | None) -> int:
    most = min(model.context, MAX_TOKENS)
    if tokens is not None and tokens > most:
        raise ArgumentError(f"--tokens is {tokens}, but one call of this model takes at most {most}")
    return tokens or most


def variant_of(model: Model, tokens: int | None) -> Plan | Variant:
    return model.plan if tokens is None else model.plan.variant({"tokens": _count(model, tokens), "rows": 1})


def profile_of(model: Model, tokens: int | None) -> Profile:
    """The fastest of a few calls."""
    count = _count(model, tokens)
    ids = np.random.default_rng(0).integers(model.vocabulary, size=count)
    inputs = {"tokens": ids, "positions": np.arange(count), "rows": [count - 1]}
    return min((model.plan.profile(inputs) for _ in range(_CALLS)), key=lambda profile: profile.seconds)
