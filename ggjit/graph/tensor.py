"""A tensor: the user's handle on one result of a node."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Self

from ggjit.errors import ArgumentError
from ggjit.graph.dims import Size, dims_in, product, upper
from ggjit.graph.dtypes import Array
from ggjit.graph.layout import Layout
from ggjit.graph.methods import Methods
from ggjit.graph.operators import Operators
from ggjit.graph.scopes import Pin
from ggjit.graph.values import Values

if TYPE_CHECKING:
    from ggjit.graph.node import Node

_LEAVES = frozenset({"input", "constant", "state"})


class Alias(NamedTuple):
    """Where a result lies that has no memory of its own."""

    home: Tensor
    layout: Layout | None = None
    """None if it is dense."""
    base: Tensor | None = None
    """What it is a view of, if it is one."""


class Tensor(Operators, Methods, Values):
    """A value in a graph. It has a shape and a dtype, but no address; a plan computes it.

    A tensor repeats its node's fields, because the compiler reads them in its innermost loops. Only its labels may
    change: `name`, `stands_for`, `successor`, and what it remembers of being computed on demand.
    """

    __slots__ = (  # noqa: RUF023  # in the order of `__init__`
        "node", "number", "result_count", "shape", "dtype", "op", "definition", "inputs", "attrs", "scope", "pin",
        "after", "is_leaf", "is_view", "stands_for", "name", "successor", "kept", "was_computed", "_is_known",
        "_home", "_layout", "_base", "_max_bytes", "__weakref__",
    )  # fmt: skip

    def __init__(self, node: Node, number: int = 0, alias: Alias | None = None) -> None:
        self.node: Final = node
        self.number: Final = number
        """Which of its node's results it is."""
        self.result_count: Final = len(node.types)
        self.shape, self.dtype = node.types[number]
        self.op: Final = node.op
        self.definition: Final = node.definition
        self.inputs: Final = node.inputs
        self.attrs: Final = node.attrs
        self.scope: Final = node.scope
        self.pin: Final = node.pin
        self.after: Final = node.after
        self.is_leaf: Final = node.op in _LEAVES
        self.is_view: Final = alias is not None and alias.base is not None
        self.stands_for: Tensor | None = node.originals[number] if node.originals else None
        """The user's tensor that a rewrite replaced by this one."""
        self.name: str | None = None if self.stands_for is None else self.stands_for.name
        self.successor: Tensor | None = None
        """What the user's handle stands for since a write to its memory; see `versions.py`."""
        self.kept: Array | None = None
        """Its bytes, for a while after they were computed on demand."""
        self.was_computed = False
        self._is_known: bool = self._has_one_value()
        self._home = None if alias is None else alias.home
        self._layout = None if alias is None else alias.layout
        self._base = None if alias is None else alias.base
        self._max_bytes: int | None = None
        node.handles[number] = weakref.ref(self)

    def _has_one_value(self) -> bool:
        for operand in self.inputs + self.after:
            if not operand._is_known:  # noqa: SLF001
                return False
        return self.op == "constant" or not (self.is_leaf or dims_in((self.shape, *self.attrs.values())))

    @property
    def is_known(self) -> bool:
        """Whether it depends on no input, state or Dim, so that its values can be asked for."""
        if self.base.successor is None:
            return self._is_known
        from ggjit.graph.versions import latest

        return latest(self).is_known

    @property
    def device(self) -> Pin:
        """The device that it is pinned to, as it was given. None means that the scheduler chooses."""
        return self.pin

    @property
    def results(self) -> tuple[Tensor, ...]:
        """All the results of its node, in order. Most nodes have just one."""
        return (self,) if self.result_count == 1 else self.node.results

    @property
    def first(self) -> Tensor:
        """The first result of its node. It stands for the node wherever that must count only once."""
        return self.node.results[0] if self.number else self

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._layout = Layout.dense(self.shape)
        return self._layout

    @property
    def base(self) -> Tensor:
        """The tensor that this one is a view of, or itself."""
        return self if self._base is None else self._base

    @property
    def home(self) -> Tensor:
        """The tensor whose memory holds this one: its base, or the state that its base writes into."""
        return self if self._home is None else self._home

    @property
    def original(self) -> Tensor:
        """The user's tensor that a rewrite made this one from, or itself."""
        return self if self.stands_for is None else self.stands_for

    @property
    def max_bytes(self) -> int:
        if self._max_bytes is None:
            self._max_bytes = self.dtype.nbytes(upper(product(self.shape)))
        return self._max_bytes

    @property
    def flops(self) -> Size:
        return self.node.flops

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def op_label(self) -> str:
        """The op's name for people to read, with the result's number if there are several, as in `top_k[1]`."""
        return str(self.op) if self.result_count == 1 else f"{self.op}[{self.number}]"

    def named(self, name: str) -> Self:
        """Labels this tensor, for `explain` and for errors, and returns it."""
        self.name = str(name)
        return self

    @property
    def label(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"{self.op_label}{name} {self.shape} {self.dtype}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A known tensor is pickled as a constant."""
        from ggjit.graph.leaves import from_blocks

        if not self.is_known:
            raise ArgumentError(
                f"{self} is not a constant, so it cannot be pickled or copied; "
                "build it again, or save a state's .numpy()"
            )
        values = self.numpy()
        return from_blocks, (values.tobytes(), values.dtype.name, self.shape), (None, {"name": self.name})
