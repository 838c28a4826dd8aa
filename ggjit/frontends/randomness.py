"""Notices a random draw during a trace, which would otherwise become a constant of the plan."""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

import numpy as np

MAKERS = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "SeedSequence"})
"""Called with no seed, each of these gives other numbers every time."""


def is_generator(value: object) -> bool:
    return isinstance(value, random.Random | np.random.Generator | np.random.RandomState | np.random.BitGenerator)


def is_global(value: object) -> bool:
    """Whether a value is NumPy's or Python's global generator, or the module that draws from it."""
    owners: list[Any] = [np.random, random]
    return any(value is module or value is module.random.__self__ for module in owners)


def state_of(generator: object) -> object:
    """A value that changes with each draw."""
    return object() if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def global_states() -> dict[str, object]:
    """The state of each global generator, by the name of its owner."""
    states: dict[str, object] = {"NumPy": pickle.dumps(np.random.get_state(legacy=False)), "Python": random.getstate()}
    if get_state := getattr(sys.modules.get("torch"), "get_rng_state", None):
        states["PyTorch"] = get_state().numpy().tobytes()
    return states
