"""A lowering gives one element of a node's result as an expression, for every device at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

from ggjit.graph.dims import Shape, Size, dims_in, key, same, upper
from ggjit.graph.dtypes import DType
from ggjit.graph.op import OPS, CustomName
from ggjit.graph.rewrites import constant_values
from ggjit.graph.tensor import Tensor
from ggjit.loops.expressions import INDEX, Apply, Axis, Branch, Expression, constant
from ggjit.loops.ir import Indices, Load, MemRef, Reduce, Scan, fresh_axes, most_turns, register_dtype, rewrite, walk


class Element(NamedTuple):
    """The element of a result that a lowering is asked for."""

    index: Indices  # type: ignore[assignment]
    shape: Shape
    dtype: DType


class Operand(NamedTuple):
    """One of a node's inputs, as its lowering sees it."""

    position: int
    dtype: DType
    shape: Shape
    number: Any = None
    """Its value, if that is to be part of the code."""

    def __call__(self, *index: Expression) -> Expression:
        """Its element at an index, with NumPy's broadcasting."""
        if self.number is not None:
            return constant(self.number, register_dtype(self.dtype))
        own = zip(index[len(index) - len(self.shape) :], self.shape, strict=True)
        buffer = MemRef(self.position, self.dtype, self.shape, ())
        return buffer(*(constant(0) if same(size, 1) else each for each, size in own))


class Scatter(NamedTuple):
    """What a lowering gives if it chooses the element to write, and leaves the others as they are."""

    index: Indices  # type: ignore[assignment]
    value: Expression
    mode: str = "set"


Lowering = TypeVar("Lowering", bound=Callable[..., Expression | Scatter])

LOWERINGS: dict[str, Callable[..., Expression | Scatter]] = {}
FAMILIES: dict[str, str] = {}
"""For each op, the name of its kernel."""
_DOMAINS: dict[str, Callable[[Tensor], Shape]] = {}
LITERALS: dict[str, Callable[[Any], bool]] = {}
"""For some ops, which values of a constant second operand give so much better code that they are put into it."""


def lowering(
    *ops: str, family: str = "", domain: Callable[[Tensor], Shape] | None = None
) -> Callable[[Lowering], Lowering]:
    """Registers `lower(out, *operands, **attributes)` for some ops. A scatter loops over the shape `domain(node)`."""

    def register(lower: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops, lower))
        FAMILIES.update({op: family or ("elementwise" if OPS[op].elementwise else op) for op in ops})
        _DOMAINS.update(dict.fromkeys(ops, domain) if domain else {})
        return lower

    return register


def rounded(value: Expression, dtype: DType) -> Expression:
    """What memory of this dtype would give back, so that fusing a narrow float does not change a result."""
    value = value.to(register_dtype(dtype))
    return value if dtype is value.dtype or dtype.is_quantized else Apply(value.dtype, [value], "narrow", dtype)


def checked(op: str, index: Expression, start: Size, stop: Size) -> Expression:
    """An index that comes from data. The call fails with an error of this op unless `start <= index < stop`."""
    return Apply(INDEX, (index, constant(start), constant(stop)), "checked", op)


class Gathered(Expression):
    """In a template, it stands for an index that comes from data. So an operand's index never holds a load."""


class Read(NamedTuple):
    """One place at which a lowering reads an operand."""

    load: Load
    turns: int | None
    """If it stands in a reduction: how often that runs it."""
    share: float
    """If it stands in a branch: roughly the share of the turns that take it. Otherwise 0."""


class Template(NamedTuple):
    """A node's lowering at one index. The number of each buffer is the position of an operand."""

    value: Expression
    target: Indices
    mode: str
    gathered: dict[Expression, Expression]
    """What each `Gathered` stands for."""
    reads: tuple[Read, ...]
    rows: frozenset[frozenset[Axis]]
    """For each of its reductions and scans, the axes along which it starts afresh."""


def _domain(node: Tensor) -> Shape:
    return _DOMAINS[node.op](node) if node.op in _DOMAINS else node.shape


def _attributes(node: Tensor) -> Mapping[str, Any]:
    """An update stores into a view, so where that lies is no part of its loop."""
    return {} if node.op == "update" else node.attrs


def _literal(node: Tensor) -> Any:
    if node.op not in LITERALS or node.inputs[1].ndim or (values := constant_values(node.inputs[1])) is None:
        return None
    return values.item() if LITERALS[node.op](values.item()) else None


class Signature:
    """All that a node's lowering depends on. Equal nodes, such as those of a model's layers, are lowered once."""

    def __init__(self, node: Tensor) -> None:
        self._op, self._dtype, self._attrs, self._shape = node.op, node.dtype, _attributes(node), _domain(node)
        self._operands = [Operand(position, x.dtype, x.shape) for position, x in enumerate(node.inputs)]
        if (number := _literal(node)) is not None:
            self._operands[1] = self._operands[1]._replace(number=number)
        self._templates: dict[Indices, Template] = {}
        self.index = fresh_axes(self._shape)
        """Where the node is computed when it reaches memory."""
        self.axes = tuple(axis for axis in self.index if isinstance(axis, Axis))
        self.size = most_turns(self.axes)
        self.flops = max(1, upper(node.flops) // max(1, self.size))
        """For each element."""
        self.flops = self.flops if number is None else min(self.flops, _FLOPS_WITH_LITERAL)
        self.dims = len(dims_in(self._shape))

    @cached_property
    def reduces(self) -> bool:
        return bool(self.at(self.index).rows)

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether an element is a plain function of the same element of each operand, whatever the op."""
        for x in self._operands:
            pairs = zip(x.shape[::-1], self._shape[::-1], strict=False)
            if len(x.shape) > len(self._shape) or not all(same(own, 1) or same(own, size) for own, size in pairs):
                return False
        loads, template = {x(*self.index) for x in self._operands}, self.at(self.index)
        is_plain = not any(isinstance(x, Axis | Branch) for x in walk([template.value], known=loads))
        return is_plain and {read.load for read in template.reads} == loads

    def at(self, index: Indices) -> Template:
        if (template := self._templates.get(index)) is None:
            if len(self._templates) >= _MOST_TEMPLATES:
                self._templates.clear()
            template = self._templates[index] = self._lowered(index)
        return template

    def _lowered(self, index: Indices) -> Template:
        lower = LOWERINGS.get(self._op) or partial(cast(Any, OPS[self._op].function).lower, self._op)
        result = lower(Element(index, self._shape, self._dtype), *self._operands, **self._attrs)
        target, value, mode = result if isinstance(result, Scatter) else Scatter(index, result)
        if not (isinstance(value, Load) and value.buffer.dtype is self._dtype):
            value = rounded(value, self._dtype)
        gathered: dict[Expression, Expression] = {}

        def named(position: Expression) -> Expression:
            if not any(isinstance(node, Load) for node in walk([position])):
                return position
            name = Gathered(INDEX, sorted(position.free, key=repr), position, index)
            gathered[name] = position
            return name

        (value,) = rewrite([value], lambda x: x.rebuilt([*map(named, x.operands)]) if isinstance(x, Load) else x)
        rows = [node.free for node in walk([value]) if isinstance(node, Reduce)]
        rows += [node.free - node.operands[1].free for node in walk([value]) if isinstance(node, Scan)]
        return Template(value, target, mode, gathered, _reads([value, *target, *gathered.values()]), frozenset(rows))


def _share_inside(load: Load) -> float:
    share = 1.0
    for position, size in zip(load.operands, load.buffer.shape, strict=True):
        if position.span is not None:
            share *= min(1, max(1, upper(size)) / max(1, upper(position.span[1] - position.span[0] + 1)))
    return share


def _reads(roots: list[Expression]) -> tuple[Read, ...]:
    visited: dict[tuple[Expression, int | None, bool], None] = {}
    pending: list[tuple[Expression, int | None, bool]] = [(root, None, False) for root in roots]
    while pending:
        node, turns, is_guarded = place = pending.pop()
        if place not in visited:
            visited[place] = None
            turns = most_turns((*node.free, *node.axes)) if isinstance(node, Reduce) else turns
            guards = isinstance(node, Branch)
            pending += [(x, turns, is_guarded or (guards and number > 0)) for number, x in enumerate(node.operands)]
    loads = ((node, turns, is_guarded) for node, turns, is_guarded in visited if isinstance(node, Load))
    return tuple(Read(load, turns, _share_inside(load) if is_guarded else 0) for load, turns, is_guarded in loads)


_FLOPS_WITH_LITERAL = 6
_signatures: dict[str, Signature] = {}
_MOST_SIGNATURES, _MOST_TEMPLATES = 256, 16  # so that what is remembered stays within a few megabytes


def signature_of(node: Tensor) -> Signature:
    operands = [(x.dtype, key(x.shape)) for x in node.inputs]
    text = f"{node.op} {node.dtype.name} {key(_domain(node))} {operands} {key((*_attributes(node).items(),))}"
    text += f" {_literal(node)}"
    if isinstance(node.op, CustomName):  # a global that its lowering reads may have changed
        fresh = Signature(node)
        text += f" {node.op.address} {fresh.at(fresh.index).value.digest}"
    if (signature := _signatures.get(text)) is None:
        if len(_signatures) >= _MOST_SIGNATURES:
            _signatures.clear()
        signature = _signatures[text] = Signature(node)
    return signature


class Signatures(dict[Tensor, Signature]):
    """The signatures of the nodes that one compile looks at."""

    def __missing__(self, node: Tensor) -> Signature:
        self[node] = signature = signature_of(node)
        return signature

    def index_in_base(self, view: Tensor, index: Indices) -> Indices:
        """Where an element of a view is in the node that it looks at."""
        while view.is_view:
            index, view = self[view].at(index).value.operands, view.inputs[0]
        return index
