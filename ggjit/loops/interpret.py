"""Runs a loop in NumPy, so that each stage of the compiler can be tested with no code generated."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ggjit.graph.dims import Sizes, evaluate
from ggjit.graph.dtypes import INT64, Array, DType
from ggjit.graph.op import OPS, index_error
from ggjit.loops.expressions import INDEX, Affine, Apply, Axis, Branch, Const, Expression, combination
from ggjit.loops.ir import Given, Load, Lookup, Loop, Reduce, Scan, While, walk

_OPS: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "select": np.where,
    "is_nan": np.isnan,
    "fma": lambda a, b, c: a.astype(float) * b + c,
    "at_least": lambda a, b: np.where(a < b, b, a),
    "at_most": lambda a, b: np.where(a > b, b, a),
    "quotient": lambda a, b: (a - np.fmod(a, b)) // b,
    "exp2": np.exp2,
    "quick_exp": np.exp,
    "normal_cdf": lambda x: np.vectorize(math.erfc, [float])(x.astype(float) * -math.sqrt(0.5)) / 2,
    "sin_of_turn": lambda turn: np.sin(turn * (math.tau / 256.0**turn.itemsize)),
    "cos_of_turn": lambda turn: np.cos(turn * (math.tau / 256.0**turn.itemsize)),
    "convert": lambda x: x,
    "narrow": lambda x, dtype: x.astype(dtype.dtype),
    "after": lambda value, other: value,
}
"""The ops that no node has. Every other one means what the node of its name does."""

_REDUCTIONS: dict[str, np.ufunc] = {"or": np.bitwise_or, "at_least": np.fmax}


def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return (INT64 if dtype is INDEX else dtype).dtype


class _Grid:
    """Values at every point of some loops at once. Each array broadcasts to `live`, the points that count."""

    def __init__(self, memory: Mapping[int, Array], sizes: Sizes, live: Array, known: dict[Expression, Array]) -> None:
        self.memory, self.sizes, self.live, self.values = memory, sizes, live, known

    def over(self, axes: Sequence[Axis]) -> _Grid:
        """The grid inside more loops, which become its first axes."""
        counts = [evaluate(axis.size, self.sizes) for axis in axes]
        known = {node: value for node, value in self.values.items() if node.free.isdisjoint(axes)}
        for axis, positions in zip(axes, np.ix_(*map(np.arange, counts)), strict=True):
            known[axis] = positions.reshape(positions.shape + (1,) * self.live.ndim)
        return _Grid(self.memory, self.sizes, np.broadcast_to(self.live, (*counts, *self.live.shape)), known)

    def where(self, condition: Array) -> _Grid:
        return _Grid(self.memory, self.sizes, self.live & condition, dict(self.values))

    def __getitem__(self, expression: Expression) -> Array:
        for node in walk([expression], lambda node: node.eager, self.values):
            value = self._computed(node, *(self.values[operand] for operand in node.eager))
            self.values[node] = np.asarray(value).astype(_numpy_dtype(node.dtype))
        return self.values[expression]

    def offsets(self, load: Load) -> Array:
        return self[combination(zip(load.operands, load.buffer.strides, strict=True))]

    def _picked(self, table: Array, positions: Array) -> Array:
        """Fails on a read out of bounds at any point that counts."""
        picked, is_outside = np.zeros(positions.shape, table.dtype), (positions < 0) | (positions >= table.size)
        if (is_outside & self.live).any():
            raise IndexError(f"a loop reads outside a buffer of {table.size} elements")
        picked[~is_outside] = table[positions[~is_outside]]
        return picked

    def _computed(self, node: Expression, *operands: Array) -> Any:
        match node:
            case Const():
                return node.value
            case Affine():
                offset, *factors = (evaluate(size, self.sizes) for size in node.detail)
                return sum(map(operator.mul, operands, factors), offset)
            case Load():
                return self._picked(self.memory[node.buffer.number], self.offsets(node))
            case Lookup():
                return self._picked(np.array(node.detail[0], _numpy_dtype(node.dtype)), *operands)
            case Branch():
                sides = zip((operands[0], ~operands[0]), node.operands[1:], strict=True)
                return np.where(operands[0], *(self.where(holds)[side] for holds, side in sides))
            case Reduce():
                stop, inside = self[node.stop], self.over(node.axes)
                inside = inside.where(inside[node.axes[0]] < stop)
                neutral = self[node.neutral]
                terms, combine = np.where(inside.live, inside[node.body], neutral), _REDUCTIONS.get(node.op)
                return (combine or getattr(np, node.op)).reduce(terms, tuple(range(len(node.axes))), initial=neutral)
            case Scan():
                terms, positions = np.broadcast_arrays(operands[0], self.live)[0], operands[1]
                along = int(np.argmax(positions.shape)) - positions.ndim if positions.size > 1 else None
                return terms if along is None else getattr(np, node.op).accumulate(terms, along)
            case While():
                return self._repeated(node, operands)
        assert isinstance(node, Apply)
        return self._applied(node, operands)

    def _repeated(self, node: While, values: Sequence[Array]) -> Array:
        holds, *following = node.detail
        while True:
            names = (Given.of(number, each.dtype) for number, each in enumerate(node.operands))
            turn = _Grid(self.memory, self.sizes, self.live, dict(zip(names, values, strict=True)))
            if not turn[holds].any():
                return values[0]
            values = [np.where(turn[holds], turn[new], old) for new, old in zip(following, values, strict=True)]

    def _applied(self, node: Apply, operands: Sequence[Array]) -> Any:
        if node.op == "checked":
            index, start, stop = operands
            if (is_bad := ((index < start) | (index >= stop)) & self.live).any():
                raise index_error(
                    node.detail[1], np.broadcast_to(index, is_bad.shape)[is_bad][0], *map(int, operands[1:])
                )
            return index
        if node.op == "bitcast":
            return operands[0].view(node.dtype.dtype)
        if node.op in _OPS:
            return _OPS[node.op](*operands, *node.detail[1:])
        op, attrs = ("astype", [node.dtype.name]) if node.op == "saturate" else (node.op, [])
        meaning = OPS[op].evaluate
        assert meaning
        return meaning(*(x.astype(float) if x.dtype.kind == "f" else x for x in operands), *attrs)


def interpret(loop: Loop, memory: Mapping[int, Array], starts: Mapping[int, int], sizes: Sizes) -> None:
    """`memory` has a flat array of values for each buffer's number, in which the buffer begins at its start."""

    def shifted(node: Expression) -> Expression:
        if not isinstance(node, Load):
            return node
        offset = combination(zip(node.operands, node.buffer.strides, strict=True), starts[node.buffer.number])
        return node.buffer._replace(strides=(1,))(offset)

    with np.errstate(all="ignore"):
        for target, value, axes, mode in loop.rewritten(shifted).stores:
            grid = _Grid(memory, sizes, np.array(True), {}).over(axes)
            offsets, values, _ = np.broadcast_arrays(grid.offsets(target), grid[value], grid.live)
            if mode == "set":
                memory[target.buffer.number][offsets.ravel()] = values.ravel()  # of equal offsets, the last wins
            else:
                getattr(np, mode).at(memory[target.buffer.number], offsets.ravel(), values.ravel())
