"""Turns the loop IR's expressions into a target's values. Each target's generator adds memory and its own order."""

from __future__ import annotations

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from ggjit.graph.dtypes import DType
from ggjit.loops.expressions import INDEX, Affine, Apply, Axis, Branch, Const, Expression, apply, terms
from ggjit.loops.ir import Given, Load, Lookup, Reduce, Scan, While, walk
from ggjit.loops.legalize import legalized
from ggjit.loops.math import Math

Value: TypeAlias = Any
"""A target's value, which has Python's operators."""

_PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "quotient": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "fma": lambda a, b, c: a.fma(b, c),
    "at_least": lambda a, b: a.at_least(b),
    "at_most": lambda a, b: a.at_most(b),
    "is_nan": lambda x: x.is_nan(),
    "select": lambda condition, a, b: condition.select(a, b),
    "after": lambda value, other: value,
}


class Scope(ABC):
    """The values that are known at one place in a kernel. Indexing it emits the code for a legal expression."""

    math: ClassVar[Math]
    k: Any
    """The target's builder."""

    def __init__(self) -> None:
        self.values: dict[Expression, Value] = {}

    def inside(self, known: Mapping[Any, Value], axes: Collection[Axis] = ()) -> Self:
        """The scope within a branch, or within a loop over some axes."""
        scope = copy.copy(self)
        scope.values = {node: value for node, value in self.values.items() if node.free.isdisjoint(axes)} | dict(known)
        return scope

    def needs(self, node: Expression) -> Sequence[Expression]:
        """What must be known before an expression is computed. A load works out its own offset."""
        return list(terms(node.operands[0])[0]) if isinstance(node, Load | Lookup) else node.eager

    def __getitem__(self, expression: Expression) -> Value:
        for node in walk([expression], self.needs, self.values):
            self.values[node] = self.computed(node)
        return self.values[expression]

    def hoist(self, roots: Iterable[Expression], axes: Collection[Axis]) -> None:
        """Computes the parts of some expressions that a loop over these axes would only repeat."""
        for node in walk(roots, self.needs, self.values):
            if node.free.isdisjoint(axes):
                self.values[node] = self.computed(node)

    def call(self, function: Expression, values: Sequence[Value]) -> Value:
        """The value of an expression in given values alone. It need not be legal."""
        return self._given([legal := legalized(function, self.math)], values)[legal]

    def _given(self, roots: Sequence[Expression], values: Sequence[Value]) -> Self:
        scope = copy.copy(self)
        scope.values = {node: values[node.detail[0]] for node in walk(roots) if isinstance(node, Given)}
        return scope

    def combined(self, reduction: Reduce | Scan, a: Value, b: Value) -> Value:
        return self.call(apply(reduction.op, Given.of(0, reduction.dtype), Given.of(1, reduction.dtype)), [a, b])

    def computed(self, node: Expression) -> Value:
        match node:
            case Const():
                return self.constant(node.value, node.dtype)
            case Affine():
                factors, offset = terms(node)
                return sum((self[x] * self.k.size(by) for x, by in factors.items()), self.k.index(self.k.size(offset)))
            case Apply():
                return self.primitive(node, *(self[operand] for operand in node.operands))
            case Load() | Lookup():
                return self.loaded(node)
            case Branch():
                return self.branched(node)
            case Reduce():
                return self.reduced(node)
        assert isinstance(node, While), f"{node} is not bound here"
        return self._repeated(node)

    def primitive(self, node: Apply, *operands: Value) -> Value:
        if node.op == "floor_divide":
            assert node.dtype is INDEX
            return operands[0] // operands[1].at_least(1)  # a size is 0 only where the quotient is not used
        return _PRIMITIVES[node.op](*operands, *node.detail[1:])

    def _repeated(self, node: While) -> Value:
        holds, *following = node.detail
        updates = [holds.select(each, Given.of(number, each.dtype)) for number, each in enumerate(following)]
        variables = self.variables([self[operand] for operand in node.operands])
        with self.k.loop() as exit_if:
            turn = self._given(updates, [variable.value for variable in variables])
            exit_if(~self.anywhere(turn[holds]))
            for variable, update in zip(variables, updates, strict=True):
                variable.value = turn[update]
        return variables[0].value

    def anywhere(self, condition: Value) -> Value:
        """Whether a condition holds for any of the elements that are computed at once."""
        return condition

    @abstractmethod
    def constant(self, number: float, dtype: DType) -> Value: ...

    @abstractmethod
    def variables(self, initial: Sequence[Value]) -> Sequence[Any]:
        """Objects whose `value` loops and branches can change."""

    @abstractmethod
    def loaded(self, node: Load | Lookup) -> Value: ...

    @abstractmethod
    def branched(self, node: Branch) -> Value: ...

    @abstractmethod
    def reduced(self, node: Reduce) -> Value: ...
