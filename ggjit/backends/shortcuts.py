"""A shortcut makes the whole of a short call in native code: it checks the inputs, makes the outputs and computes."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ggjit.buffers.host import BorrowedBuffer
from ggjit.buffers.results import ArrayForm
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array

Shortcut: TypeAlias = Callable[..., Sequence[Array] | None]
"""Takes the inputs and gives the outputs. If anything is not as it expects, it does nothing and gives None."""

BY_NAME = object()
"""A shortcut may also be given this, and a dict of the inputs."""


def no_shortcut(*inputs: object) -> None:
    return None


class CallForm(NamedTuple):
    """The calls that one shortcut makes."""

    names: Sequence[str]
    inputs: Sequence[ArrayForm]
    outputs: Sequence[ArrayForm]
    in_inputs: Mapping[int, int]
    """By the number of an output, the position of the input whose array it is."""
    sizes: Sizes
    index_ranges: Sequence[tuple[int, int, int]]
    """The position of an input, with the start and the stop of a range that all its values must lie in."""


class MakesShortcuts(ABC):
    """A backend whose work is finished when `graph_plan_compute` returns may also be this."""

    @abstractmethod
    def shortcut(
        self, plan: Any, form: CallForm, buffers: Sequence[BorrowedBuffer], in_use: ctypes.c_int64
    ) -> Shortcut:
        """`buffers` stand for the inputs and then the outputs. While `in_use` is 1, another call has the memory."""
