"""ONNX's sequences and optional values. They exist only while a model is loaded, as tuples of tensors and as None."""

from __future__ import annotations

import itertools
from typing import Any

from ggjit.errors import FormatError
from ggjit.formats.onnx.converters import Known, NodeContext, Subgraph, TensorSequence, converts, single
from ggjit.formats.onnx.ops.indexing import along
from ggjit.graph.dtypes import INT64
from ggjit.graph.leaves import constant
from ggjit.graph.ops.arranging import unstack
from ggjit.graph.ops.indexing import concat, stack, take
from ggjit.graph.tensor import Tensor

converts("SequenceConstruct")(lambda *items: TensorSequence(items))
converts("SequenceLength")(lambda sequence: constant(len(sequence.items), INT64))
converts("OptionalHasElement")(lambda value=None: constant(value is not None))


@converts("Optional")
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@converts("OptionalGetElement")
def element(value: Any) -> Any:
    return value


@converts("SequenceEmpty")
def empty(*, dtype: int = 1) -> TensorSequence:
    return TensorSequence(())


def _place(sequence: TensorSequence, position: Any, extra: int = 0) -> int:
    place, length = int(single(position)), len(sequence.items)
    if not -length <= place < length + extra:
        raise FormatError(f"the position {place} is outside a sequence of {length}")
    return place + length * (place < 0)


@converts("SequenceAt")
def item(sequence: TensorSequence, position: Tensor, *, context: NodeContext) -> Tensor:
    if (place := context.knowledge.guess(position)) is None:
        return take(stack(sequence.items), position.reshape(()), 0)
    return sequence.items[_place(sequence, place)]


@converts("SequenceInsert")
def inserted(sequence: TensorSequence, x: Tensor, position: Known = None) -> TensorSequence:
    place = len(sequence.items) if position is None else _place(sequence, position, 1)
    return TensorSequence((*sequence.items[:place], x, *sequence.items[place:]))


@converts("SequenceErase")
def erased(sequence: TensorSequence, position: Known = -1) -> TensorSequence:
    place = _place(sequence, position)
    return TensorSequence(sequence.items[:place] + sequence.items[place + 1 :])


@converts("SplitToSequence")
def pieces(x: Tensor, split: Known = None, *, axis: int = 0, keepdims: int = 1) -> TensorSequence:
    if split is None and not keepdims:
        return TensorSequence(unstack(x, axis=axis))
    if isinstance(split, list):
        edges = [0, *itertools.accumulate(split)]
    else:
        step = 1 if split is None else int(split)
        edges = [*range(0, int(x.shape[axis]) + step, step)]
    return TensorSequence(tuple(along(x, axis, slice(*ends)) for ends in itertools.pairwise(edges)))


@converts("ConcatFromSequence")
def joined(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Tensor:
    return (stack if new_axis else concat)(sequence.items, axis)


@converts("SequenceMap")
def mapped(first: TensorSequence, *others: Any, body: Subgraph, context: NodeContext) -> list[TensorSequence]:
    columns = [x.items if isinstance(x, TensorSequence) else (x,) * len(first.items) for x in (first, *others)]
    rows = [body(*row) for row in zip(*columns, strict=True)]
    return [TensorSequence(tuple(row[number] for row in rows)) for number in range(context.outputs)]
