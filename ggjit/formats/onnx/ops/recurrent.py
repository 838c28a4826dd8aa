"""ONNX's RNN, GRU and LSTM. One product serves the inputs of all the steps, and a `scan` does the rest."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from ggjit.errors import FormatError, ShapeError
from ggjit.formats.onnx.converters import converts
from ggjit.formats.onnx.ops.elementwise import activation_named
from ggjit.graph.ops import arithmetic, control
from ggjit.graph.ops.arranging import unstack
from ggjit.graph.ops.creation import arange, zeros
from ggjit.graph.ops.indexing import stack
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.matmul import linear
from ggjit.graph.tensor import Tensor

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Tensor], Tensor]


class _Weights(NamedTuple):
    """What one direction applies to its state."""

    direction: int
    matrix: Tensor
    bias: Tensor | None
    activations: Sequence[Activation]


Cell: TypeAlias = Callable[..., Sequence[Tensor]]
"""`cell(weights, projected_input, *states)` gives the new states, of which the first is the output."""


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each takes the next alpha and the next beta, if it has such a parameter."""
    unused, functions = {"alpha": list(alphas), "beta": list(betas)}, []
    for function in map(activation_named, names):
        wanted = inspect.signature(function).parameters
        functions.append(
            partial(function, **{key: left.pop(0) for key, left in unused.items() if left and key in wanted})
        )
    return [*functions]


def _gates(x: Tensor, count: int) -> tuple[Tensor, ...]:
    return unstack(x.reshape((*x.shape[:-1], count, x.shape[-1] // count)), axis=-2)


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else arithmetic.clip(x, -limit, limit)


def _layer(
    cell: Cell,
    x: Tensor,
    parameters: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    activations: Sequence[Activation],
    direction: Direction,
    hidden_size: int | None,
    batch_first: int,
) -> list[Tensor]:
    (weights, matrices, biases), x = parameters, x.swapaxes(0, 1) if batch_first else x
    (steps, batch, _), (directions, rows, width) = x.shape, map(int, matrices.shape)
    if directions != 1 + (direction == "bidirectional") or hidden_size not in (None, width):
        raise ShapeError(f"weights of shape {matrices.shape} do not suit {direction=} and {hidden_size=}")
    masks = [] if lengths is None else [arange(steps)[:, None, None] < lengths[:, None]]
    states = [
        zeros((directions, batch, width), dtype=x.dtype) if s is None else s.swapaxes(0, 1) if batch_first else s
        for s in initial
    ]

    def turn(own: _Weights, *given: Tensor) -> list[Tensor]:
        old, (projected, *is_live) = given[: len(states)], given[len(states) :]
        new = cell(own, projected, *old)
        if not is_live:
            return [*new, new[0]]
        return [*(where(is_live[0], a, b) for a, b in zip(new, old, strict=True)), where(is_live[0], new[0], 0)]

    results, count = [], len(activations) // directions
    for number in range(directions):
        first, second = (None, None) if biases is None else (biases[number, :rows], biases[number, rows:])
        own = _Weights(number, matrices[number], second, activations[number * count :][:count])
        xs, backwards = [linear(x, weights[number], first), *masks], direction == "reverse" or number == 1
        results.append(control.scan(partial(turn, own), [state[number] for state in states], xs, steps, backwards))
    *lasts, ys = zip(*results, strict=True)
    outputs = stack([y.swapaxes(0, 1) for y in ys], 2) if batch_first else stack(ys, 1)
    return [outputs, *(stack(last, batch_first) for last in lasts)]


def _named(given: Sequence[str], usual: Sequence[str], direction: Direction) -> Sequence[str]:
    wanted = [*usual] * (1 + (direction == "bidirectional"))
    if given and len(given) < len(wanted):
        raise FormatError(f"it needs {len(wanted)} activations, not {given}")
    return given[: len(wanted)] or wanted


@converts("RNN")
def simple_layer(
    x: Tensor,
    weights: Tensor,
    matrices: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    def cell(own: _Weights, projected: Tensor, h: Tensor) -> list[Tensor]:
        return [own.activations[0](_clipped(projected + linear(h, own.matrix, own.bias), clip))]

    functions = _activations(_named(activations, ["Tanh"], direction), activation_alpha, activation_beta)
    return _layer(cell, x, (weights, matrices, biases), lengths, [hidden], functions, direction, hidden_size, layout)


@converts("GRU")
def gated_layer(
    x: Tensor,
    weights: Tensor,
    matrices: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def cell(own: _Weights, projected: Tensor, h: Tensor) -> list[Tensor]:
        (gate, squash), split = own.activations, 2 * h.shape[-1]

        def product(state: Tensor, rows: slice) -> Tensor:
            return linear(state, own.matrix[rows], None if own.bias is None else own.bias[rows])

        update, reset = _gates(gate(_clipped(projected[:, :split] + product(h, slice(split)), clip)), 2)
        rest = slice(split, None)
        recalled = reset * product(h, rest) if linear_before_reset else product(reset * h, rest)
        return [(1 - update) * squash(_clipped(projected[:, rest] + recalled, clip)) + update * h]

    functions = _activations(_named(activations, ["Sigmoid", "Tanh"], direction), activation_alpha, activation_beta)
    return _layer(cell, x, (weights, matrices, biases), lengths, [hidden], functions, direction, hidden_size, layout)


@converts("LSTM")
def memory_layer(
    x: Tensor,
    weights: Tensor,
    matrices: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    def cell(own: _Weights, projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        (gate, squash, emit), sums = own.activations, _gates(projected + linear(h, own.matrix, own.bias), 4)

        def opened(number: int, seen: Tensor) -> Tensor:
            """The input, output and forget gates are numbered 0, 1 and 2."""
            peep = None if peepholes is None else _gates(peepholes[own.direction], 3)[number] * seen
            return gate(_clipped(sums[number] if peep is None else sums[number] + peep, clip))

        admitted = opened(0, c)
        c = (1 - admitted if input_forget else opened(2, c)) * c + admitted * squash(_clipped(sums[3], clip))
        return [opened(1, c) * emit(c), c]

    names = _named(activations, ["Sigmoid", "Tanh", "Tanh"], direction)
    functions, parameters = _activations(names, activation_alpha, activation_beta), (weights, matrices, biases)
    return _layer(cell, x, parameters, lengths, [hidden, memory], functions, direction, hidden_size, layout)
