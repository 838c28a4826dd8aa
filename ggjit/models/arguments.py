"""Checks on the numbers and token ids that users pass to a model."""

import math
import operator
import reprlib
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ggjit.errors import ArgumentError, BoundsError

Tokens: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]


def check_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} is {value!r}; it must be an integer, {minimum} or more")


def check_number(name: str, value: object, maximum: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= maximum):
        rule = "a finite number, 0 or more" if maximum == math.inf else f"a number from 0 to {maximum}"
        raise ArgumentError(f"{name} is {value!r}; it must be {rule}")


def token_list(op: str, tokens: Tokens, vocabulary: int) -> list[int]:
    try:
        ids = list(map(operator.index, tokens))
    except TypeError:
        raise ArgumentError(f"{op}: tokens must be a list of integers, not {reprlib.repr(tokens)}") from None
    for token in ids:
        if not 0 <= token < vocabulary:
            raise BoundsError(f"{op}: token {token} is outside the vocabulary of {vocabulary}")
    return ids
