"""Makes a simple call that is like the last one, without taking its arguments apart."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ggjit.frontends.captures import Captures
from ggjit.frontends.traced.numbers import Tape, can_vary
from ggjit.runtime.plan import Plan

Repeat: TypeAlias = Callable[[tuple[Any, ...]], Any]
"""Takes the positional arguments, and gives the result; or None, having done nothing, if the call is not alike."""


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def repeater(
    first: Sequence[Any], plan: Plan, captures: Captures, tape: Tape, from_outputs: Callable[[Any], Any]
) -> Repeat:
    """`first` has the arguments that were traced. The arrays are left for the plan's shortcut to check."""
    are_unchanged, count = captures.are_unchanged, len(first)
    array_positions = [n for n, value in enumerate(first) if type(value) is np.ndarray]
    number_positions = [n for n, value in enumerate(first) if can_vary(value)]
    others = [(n, value) for n, value in enumerate(first) if n not in (*array_positions, *number_positions)]
    arrays_of, numbers_of = _picker(array_positions), _picker(number_positions)
    has_numbers = bool(number_positions or captures.numbers)

    def with_arrays(args: tuple[Any, ...]) -> Any:
        if are_unchanged() and (outputs := plan.shortcut(*args)) is not None:
            return from_outputs(outputs)
        return None

    def with_anything(args: tuple[Any, ...]) -> Any:
        if len(args) != count:
            return None
        for position, old in others:
            if (new := args[position]) is not old and not (type(new) is type(old) is int and new == old):
                return None
        arrays, numbers = arrays_of(args), numbers_of(args)
        if has_numbers:
            if (values := tape.replay([*numbers, *captures.read_numbers()] if captures.numbers else numbers)) is None:
                return None
            if tape.inputs:
                arrays = (*arrays, *tape.arrays(values))
        return with_arrays(arrays)

    return with_anything if has_numbers or others else with_arrays
