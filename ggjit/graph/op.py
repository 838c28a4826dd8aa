"""What defines an op. One definition is enough for it to run, on the reference device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ggjit.errors import BoundsError, Error, ShapeError
from ggjit.graph.cases import Case
from ggjit.graph.dims import Size, lower, product, upper
from ggjit.graph.layout import Layout

if TYPE_CHECKING:
    from ggjit.graph.functions import ArrayFunction
    from ggjit.graph.tensor import Tensor

BuildFunction = TypeVar("BuildFunction", bound=Callable[..., Any])


class Guard(NamedTuple):
    """A condition on the live sizes that the bounds could not decide: `margin >= 0`."""

    margin: Size
    error: type[Error]
    message: str


def guards_of(node: Tensor) -> Iterator[Guard]:
    """Those of its op, and one for each of its sizes that the bounds do not keep from being negative."""
    if node.definition.guards:
        yield from node.definition.guards(node)
    for size in node.shape:
        if type(size) is not int and lower(size) < 0:
            yield Guard(size, ShapeError, f"{node.op}: the size {size} of shape {node.shape} is negative")


def bounds_guards(first: Size, last: Size, size: Size, count: Size, message: Callable[[], str]) -> Iterator[Guard]:
    """Positions from `first` up to `last` must lie in an axis of some size, unless their `count` is zero."""
    for margin in (first, size - 1 - last):
        if lower(margin) < 0:
            yield Guard(margin * count, BoundsError, message())


def checked(node: Tensor) -> Tensor:
    """The node, unless one of its guards fails at every size."""
    for guard in guards_of(node):
        if upper(guard.margin) < 0:
            raise guard.error(guard.message)
    return node


class IndexRange(NamedTuple):
    """The values of a node's input number `position` must lie in `start <= value < stop`."""

    position: int
    start: Size
    stop: Size


def index_error(op: str, index: int, start: int, stop: int) -> BoundsError:
    return BoundsError(f"{op}: index {index} is out of range; it must be at least {start} and below {stop}")


def per_element(flops: int) -> Callable[[Tensor], Size]:
    return lambda node: flops * product(node.shape)


def piecewise_constant(g: Tensor, y: Tensor, *inputs: Tensor) -> None:
    """The gradient of an op such as `floor`, which is zero wherever it is defined."""


@dataclass(frozen=True)
class Op:
    name: str
    build: Callable[..., Any]
    """The public function. It checks its arguments and holds the shape rule."""
    evaluate: Callable[..., Any] | None = None
    """The meaning in NumPy, from the inputs (floats as float64) and the attributes at live sizes. If the op has
    several results, it gives a tuple."""
    function: ArrayFunction | None = None
    """For a user's op, in place of `evaluate`."""
    view: Callable[..., Layout | None] | None = None
    """For a view, in place of `evaluate`: its layout, from its input's layout and its attributes."""
    flops: Callable[[Tensor], Size] = field(default=per_element(1))
    cases: Sequence[Case] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Optional attributes. A kernel that does not declare one is used only while it has this value."""
    decompose: Callable[..., Tensor | Sequence[Tensor]] | None = None
    """The same results from other ops, given the inputs and attributes, for devices that lack this one."""
    gradient: Callable[..., Tensor | Sequence[Tensor | None] | None] | None = None
    """`gradient(g, y, *inputs, **attrs)` gives the gradient of each input, from the gradient `g` of the result `y`.

    None stands for zero. Each is then summed or broadcast to its input's shape, and converted to its dtype. For an op
    with several results, `g` and `y` are tuples. An op with no rule is differentiated through `decompose`.
    """
    guards: Callable[[Tensor], Iterable[Guard]] | None = None
    indices: Callable[[Tensor], IndexRange | None] | None = None
    elementwise: bool = False
    takes_complex: bool = False
    """Elementwise ops, views and users' ops need not say so."""
    has_bodies: bool = False
    """Whether some attributes are subgraphs; see `bodies.py`. Such a node is never folded, as it may run for long."""
    updates: bool = False
    """Whether the result is the first input with some elements changed, which is cheap if that input is then dead."""
    writes_state: bool = False
    in_place: bool = False
    """Whether the result lives in the memory of the first input."""


class CustomName(str):
    """The name of a user's op, which is also its nodes' `op`. It stands for one definition.

    It reads as the plain name, but never equals the name of another op, whether built in or a user's. So code that
    tests `node.op == "tanh"`, or looks `node.op` up in a table, cannot take a user's `tanh` for the built-in one.
    """

    definition: Op
    address: str
    """Its key in `CUSTOM_OPS`, which is the same in each process that runs the same program."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, CustomName):
            return other is self
        return str(self) == other and other not in OPS

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # in a profile or a report that is pickled, it is only a label


class _Definitions(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        if isinstance(name, CustomName):
            return name.definition
        raise KeyError(name)


OPS: dict[str, Op] = _Definitions()
"""The built-in ops, by name. `OPS[node.op]` gives the definition of any node, including one of a user's op."""

CUSTOM_OPS: weakref.WeakValueDictionary[str, Op] = weakref.WeakValueDictionary()
"""The users' ops that are still in use, oldest first, by address."""


class _Builders:
    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return OPS[name].build


ops = _Builders()
"""The function of each op, as in `ops.where`. A gradient often needs an op whose module imports the rule's own."""


def op(*, name: str = "", **definition: Any) -> Callable[[BuildFunction], BuildFunction]:
    """Defines the op that the decorated function builds, under that function's name."""

    def define(build: BuildFunction) -> BuildFunction:
        OPS[name or build.__name__] = Op(name or build.__name__, build, **definition)
        return build

    return define
