"""A node: one op, applied to some tensors, with any number of results."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from ggjit.graph.dims import Shape, Size
from ggjit.graph.dtypes import DType
from ggjit.graph.op import OPS
from ggjit.graph.origins import Origin
from ggjit.graph.scopes import Pin
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock

_making_handles = Lock()

next_serial = itertools.count().__next__
"""Numbers nodes in the order of their making, which tells those that a function built from those that it captured."""


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType


class Node:
    """A node never changes. One step on one device computes all its results, and each has memory of its own.

    A tensor holds its node, but a node holds its tensors only weakly. So a graph has no reference cycle, and its
    constants are freed as soon as the program drops it.
    """

    __slots__ = (
        "_flops",
        "after",
        "attrs",
        "definition",
        "handles",
        "inputs",
        "op",
        "origin",
        "originals",
        "pin",
        "scope",
        "serial",
        "types",
    )

    def __init__(
        self,
        op: str,
        inputs: tuple[Tensor, ...],
        types: tuple[TensorType, ...],
        attrs: Mapping[str, Any],
        scope: tuple[str, ...],
        pin: Pin,
        after: tuple[Tensor, ...] = (),
        originals: tuple[Tensor, ...] = (),
        origin: Origin | None = None,
    ) -> None:
        self.op: Final = op
        self.definition: Final = OPS[op]
        self.inputs: Final = inputs
        self.types: Final = types
        """The shape and the dtype of each result."""
        self.attrs: Final = attrs
        self.scope: Final = scope
        self.pin: Final = pin
        self.after: Final = after
        """Tensors that must be computed before this node, although it does not read them."""
        self.originals: Final = originals
        """If a rewrite copied this node from another, the user's tensors that its results stand for."""
        self.origin: Final = origin
        """The line of the user's program that built it."""
        self.handles: Final[list[weakref.ref[Tensor] | None]] = [None] * len(types)
        """Each tensor enters itself here when it is made."""
        self.serial: Final = next_serial()
        self._flops: Size | None = None

    @property
    def results(self) -> tuple[Tensor, ...]:
        """A tensor for each result. One that nothing holds any longer is made again, which nothing can notice."""
        return tuple([self._result(number) for number in range(len(self.types))])

    @property
    def flops(self) -> Size:
        """A rough count of the operations that compute all its results."""
        if self._flops is None:
            self._flops = self.definition.flops(self._result(0))
        return self._flops

    def _result(self, number: int) -> Tensor:
        with _making_handles:  # two threads must not make different tensors for one result
            handle = self.handles[number]
            tensor = None if handle is None else handle()
            return Tensor(self, number) if tensor is None else tensor
