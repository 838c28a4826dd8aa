"""A tensor: the user's handle on one result of a node."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Self

from ggjit.errors import ArgumentError, GraphError
from ggjit.graph.dims import Size, product, upper
from ggjit.graph.dtypes import Array
from ggjit.graph.layout import Layout
from ggjit.graph.operators import Operators

if TYPE_CHECKING:
    from ggjit.graph.node import Node

_LEAVES = frozenset({"input", "constant", "state"})

_evaluator: Callable[[Tensor], Array]


def set_evaluator(evaluator: Callable[[Tensor], Array]) -> None:
    """Sets the function behind `Tensor.numpy`. The runtime provides it, so that graphs need not import the runtime."""
    global _evaluator
    _evaluator = evaluator


class Alias(NamedTuple):
    """Where a result lies that has no memory of its own."""

    home: Tensor
    layout: Layout | None = None
    """None if it is dense."""
    base: Tensor | None = None
    """What it is a view of, if it is one."""


class Tensor(Operators):
    """A value in a graph. It has a shape and a dtype, but no address; a plan computes it.

    A tensor repeats its node's fields, because the compiler reads them in its innermost loops. Only its labels,
    `name` and `stands_for`, may change.
    """

    __slots__ = (  # noqa: RUF023  # in the order of `__init__`
        "node", "number", "result_count", "shape", "dtype", "op", "definition", "inputs", "attrs", "scope", "pin",
        "after", "is_leaf", "is_view", "stands_for", "name", "_home", "_layout", "_base", "_max_bytes", "__weakref__",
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
        self._home = None if alias is None else alias.home
        self._layout = None if alias is None else alias.layout
        self._base = None if alias is None else alias.base
        self._max_bytes: int | None = None
        node.handles[number] = weakref.ref(self)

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

    def numpy(self) -> Array:
        """Computes this tensor, which must not depend on an input."""
        return _evaluator(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __bool__(self) -> bool:
        raise GraphError(f"{self} has no value while the graph is built; choose between tensors with where")

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError(
            f"{self} is not a constant, so it cannot be pickled or copied; build it again, or save a state's .numpy()"
        )

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<{self.op_label}{name} {self.shape} {self.dtype}>"
