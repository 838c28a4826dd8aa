"""ONNX's If, Loop and Scan. What is known while loading is decided then, and the rest becomes control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ggjit.errors import DTypeError, FormatError, ShapeError
from ggjit.formats.onnx.converters import NodeContext, Subgraph, converts, single
from ggjit.formats.onnx.known import Knowledge
from ggjit.formats.onnx.ops.indexing import flipped
from ggjit.graph.bodies import stand_in
from ggjit.graph.counts import counted
from ggjit.graph.dims import Size, positive_part, same
from ggjit.graph.dtypes import INT64
from ggjit.graph.leaves import constant
from ggjit.graph.ops import control
from ggjit.graph.ops.arranging import moveaxis
from ggjit.graph.ops.creation import arange, zeros
from ggjit.graph.ops.indexing import stack
from ggjit.graph.ops.updates import put
from ggjit.graph.tensor import Tensor

_MOST_UNROLLED = 1024
_ENDLESS = 2**31 - 1  # exporters give a while loop a trip count of this or more


@converts("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph, context: NodeContext) -> Sequence[Any]:
    try:
        holds = single(context.knowledge.value(condition).tolist())
    except ShapeError as error:
        reason = error
    else:
        return then_branch() if holds else else_branch()
    try:
        return control.cond(condition.reshape(()), lambda: (_tensors(then_branch()), _tensors(else_branch())))
    except (ShapeError, DTypeError) as error:
        raise FormatError(f"{error}, and its condition is not known before a call, as {reason}") from None


def _tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise FormatError("only tensors can pass through control flow that depends on data")
    return values


def _unrolled(body: Subgraph, trips: int, carry: Sequence[Any], known: Knowledge) -> list[Any]:
    """For a carry that holds a sequence, or changes its shape."""
    rows = []
    for turn in range(trips):
        goes_on, *results = body(constant(turn, INT64), constant(True), *carry)
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
        if not single(known.numbers(goes_on, "condition, for a carry that changes its shape,")):
            break
    return [*carry, *(stack(column) for column in zip(*rows, strict=True))]


def _while_loop(
    body: Subgraph, trips: Tensor | None, condition: Tensor, carry: Sequence[Tensor], stacks: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Returns the number of turns, the carry and the stacks. It stops as soon as the stacks are full."""
    limits = [*([] if trips is None else [trips.reshape(())]), *(each.shape[0] for each in stacks[:1])]

    def goes_on(holds: Tensor, done: Tensor) -> Tensor:
        holds = holds.reshape(())
        for limit in limits:
            holds = holds & (done < limit)
        return holds

    def turn(holds: Tensor, done: Tensor, *given: Tensor) -> list[Tensor]:
        holds, *results = body(done, holds, *given[: len(carry)])
        pairs = zip(given[len(carry) :], results[len(carry) :], strict=True)
        return [goes_on(holds, done + 1), done + 1, *results[: len(carry)], *(put(old, done, y) for old, y in pairs)]

    start = constant(0, INT64)
    return control.while_loop(turn, [goes_on(condition, start), start, *carry, *stacks])[1:]


@converts("Loop")
def loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *carry: Any, body: Subgraph, context: NodeContext
) -> Sequence[Any]:
    """A first translation of the body shows what it stacks, and whether it can end the loop."""
    known, condition = context.knowledge, constant(True) if condition is None else condition
    count = known.guess(trips)
    results, is_regular = [], all(isinstance(x, Tensor) for x in carry)
    if is_regular:
        given = [stand_in("Loop", form) for form in control.forms_of([constant(0, INT64), constant(True), *carry])]
        goes_on, *results = body(*given)
        is_regular = all(same(old.shape, new.shape) for old, new in zip(carry, results, strict=False))
    if not is_regular:
        if not isinstance(count, int) or not 0 < count <= _MOST_UNROLLED or not known.guess(condition):
            raise FormatError(
                f"a sequence or a growing tensor can be carried only for 1 to {_MOST_UNROLLED} fixed turns"
            )
        return _unrolled(body, count, carry, known)
    stacked, count = results[len(carry) :], None if isinstance(count, int) and count >= _ENDLESS else count
    if count is not None and known.guess(condition) and (goes_on.base is given[1] or known.guess(goes_on)):

        def turn(*values: Tensor) -> Sequence[Tensor]:
            return body(values[-1], constant(True), *values[:-1])[1:]

        return control.scan(turn, carry, [arange(count)], positive_part(count))
    if not stacked:
        return _while_loop(body, trips, condition, carry, ())[1:]
    cause = "the length of what it stacks depends on data"
    room: Size = known.bound(cause) + 1 if count is None else positive_part(count)
    done, *results = _while_loop(
        body, trips, condition, carry, [zeros((room, *y.shape), dtype=y.dtype) for y in stacked]
    )
    length = known.counted(done, cause) if count is None else counted("Loop", done, room)
    return [*results[: len(carry)], *(each[:length] for each in results[len(carry) :])]


@converts("Scan")
def scan(
    *given: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    carries = len(given) - num_scan_inputs
    xs = _reversed(_moved(given[carries:], scan_input_axes, to_front=True), scan_input_directions)
    results = control.scan(body, given[:carries], xs, xs[0].shape[0])
    ys = _moved(_reversed(results[carries:], scan_output_directions), scan_output_axes, to_front=False)
    return [*results[:carries], *ys]


def _moved(tensors: Sequence[Tensor], axes: Sequence[int], to_front: bool) -> list[Tensor]:
    pairs = zip(tensors, axes or [0] * len(tensors), strict=True)
    return [moveaxis(x, axis, 0) if to_front else moveaxis(x, 0, axis) for x, axis in pairs]


def _reversed(tensors: Sequence[Tensor], flags: Sequence[int]) -> list[Tensor]:
    return [flipped(x, 0) if flag else x for x, flag in zip(tensors, flags or [0] * len(tensors), strict=True)]


@converts("Scan", before=9)
def batched_scan(
    lengths: Tensor | None, *given: Tensor, body: Subgraph, directions: Sequence[int] = (), num_scan_inputs: int
) -> Sequence[Tensor]:
    if lengths is not None:
        raise FormatError("sequence_lens is not supported; export with opset 9 or later")

    def one(*entries: Tensor) -> list[Tensor]:
        return scan(*entries, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return control.scan(one, [], given, given[0].shape[0])
