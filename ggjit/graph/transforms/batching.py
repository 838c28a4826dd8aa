"""Batching: rebuilds the nodes of a function of one example, so that they work on a batch along a new first axis.

A node that no rule takes is batched through its decomposition, or else by a `scan` over the examples.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ggjit.errors import GraphError
from ggjit.graph.bodies import TensorFunction, enclosed, nodes_within, stand_in
from ggjit.graph.building import build_like, new_tensor, new_tensors, with_inputs
from ggjit.graph.dims import Size, product
from ggjit.graph.dtypes import promote
from ggjit.graph.graph import computed, ordered
from ggjit.graph.layout import Layout
from ggjit.graph.node import TensorType
from ggjit.graph.operands import plain
from ggjit.graph.ops import control, reductions
from ggjit.graph.ops.arranging import moveaxis
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.factorizations import FACTORIZATIONS
from ggjit.graph.ops.identities import as_read, stop_gradient
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.matmul import matmul
from ggjit.graph.ops.updates import put, update
from ggjit.graph.ops.views import broadcast_to, permute_dims, reshape
from ggjit.graph.shapes import replaced
from ggjit.graph.tensor import Tensor


class Mapped(NamedTuple):
    """A tensor for each example, along the first axis; or one tensor that all the examples share."""

    tensor: Tensor
    is_batched: bool

    def whole(self, size: Size) -> Tensor:
        """With the batch axis, even if it is shared."""
        return self.tensor if self.is_batched else broadcast_to(self.tensor, (size, *self.tensor.shape))

    def aligned(self, rank: int) -> Tensor:
        """It broadcasts against a batch of tensors that each have so many axes."""
        x = self.tensor
        return reshape(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:])) if self.is_batched else x


def mapped(function: TensorFunction, arguments: Sequence[Mapped], size: Size) -> list[Mapped]:
    """The results of a function for each of `size` examples. It is called once."""
    with enclosed("vmap") as start:
        given = [stand_in("vmap", TensorType(x.shape[1:], promote(x.dtype))) if own else x for x, own in arguments]
        new = {example: Mapped(plain(x), True) for example, (x, own) in zip(given, arguments, strict=True) if own}
        results = [*map(plain, function(*given))]

    def rebuild() -> None:
        for node in ordered(results, lambda x: x.node.serial < start):
            if any(x in new for x in node.after):
                raise GraphError("vmap: a size that depends on data, as in x[x > 0], may differ by example; use where")
            if not node.number and any(x in new for x in node.inputs):
                build_like(node)
                operands = [new.get(x) or Mapped(as_read(x), False) for x in node.inputs]
                for old, made in zip(node.results, _batched(node, operands, size), strict=True):
                    new[old], made.name = Mapped(made, made.ndim > old.ndim), made.name or old.name

    contextvars.copy_context().run(rebuild)
    return [new.get(result) or Mapped(result, False) for result in results]


def _batched(node: Tensor, operands: Sequence[Mapped], size: Size) -> Sequence[Tensor]:
    if not any(x.is_batched for x in operands):  # such as what is made from a loop's counter
        return with_inputs(node, [x.tensor for x in operands], node.after).results
    rule = _elementwise if node.definition.elementwise else _RULES.get(node.op)
    if rule and (results := rule(node, size, *operands)) is not None:
        return [results] if isinstance(results, Tensor) else results
    if decompose := node.definition.decompose:
        [result] = mapped(lambda *xs: [decompose(*xs, **node.attrs)], operands, size)
        return [result.tensor.astype(node.dtype)]

    def one_example(*entries: Tensor) -> Sequence[Tensor]:
        remaining = iter(entries)
        return with_inputs(node, [next(remaining) if own else x for x, own in operands], node.after).results

    return control.scan(one_example, [], [x for x, own in operands if own], size)


def _like(node: Tensor, size: Size, inputs: Sequence[Tensor], /, **changed: Any) -> Sequence[Tensor]:
    """The same op with the batch axis on each result, and with some attributes changed."""
    forms = [TensorType((size, *shape), dtype) for shape, dtype in node.node.types]
    if node.is_view:
        return [new_tensor(node.op, inputs, *forms[0], **{**node.attrs, **changed})]
    return new_tensors(node.op, inputs, forms, **{**node.attrs, **changed})


Results = Tensor | Sequence[Tensor] | None
"""What a rule gives. With None, it declines."""

_RULES: dict[str, Callable[..., Results]] = {}


def _rule(*ops: str) -> Callable[[Callable[..., Results]], Callable[..., Results]]:
    """Registers `rule(node, size, *operands)`, which is called if some operand is batched."""

    def register(rule: Callable[..., Results]) -> Callable[..., Results]:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _elementwise(node: Tensor, size: Size, *operands: Mapped) -> Results:
    return _like(node, size, [x.aligned(node.ndim) for x in operands])


@_rule("diagonal", "fwht", "sort", "argsort", "top_k", "cumsum", "cumulative_prod", *FACTORIZATIONS)
def _on_last_axes(node: Tensor, size: Size, *operands: Mapped) -> Results:
    return _like(node, size, [x.whole(size) for x in operands])


@_rule("linear", "rms_norm", "layer_norm")
def _with_shared_weights(node: Tensor, size: Size, x: Mapped, *weights: Mapped) -> Results:
    return None if any(own for _, own in weights) else _like(node, size, [x.tensor, *(w.tensor for w in weights)])


@_rule("sum", "mean", "prod", "max", "min", "argmax", "argmin", "any", "all")
@_rule("softmax", "log_softmax", "concat", "fft", "ifft", "rfft", "irfft")
def _along_axes(node: Tensor, size: Size, *operands: Mapped) -> Results:
    axis = node.attrs["axis"]
    later = tuple(each + 1 for each in axis) if isinstance(axis, tuple) else axis + 1
    return _like(node, size, [x.whole(size) for x in operands], axis=later)


@_rule("conv1d", "conv2d", "im2col", "max_pool2d", "avg_pool2d", "interpolate")
def _images(node: Tensor, size: Size, x: Mapped, *weights: Mapped) -> Results:
    if any(own for _, own in weights):
        return None
    inputs = [reshape(x.tensor, (count := size * node.shape[0], *x.tensor.shape[2:])), *(w.tensor for w in weights)]
    return reshape(new_tensor(node.op, inputs, (count, *node.shape[1:]), node.dtype, **node.attrs), (size, *node.shape))


@_rule("reshape")
def _reshape(node: Tensor, size: Size, x: Mapped) -> Results:
    return reshape(x.tensor, (size, *node.shape))


@_rule("permute_dims")
def _permute_dims(node: Tensor, size: Size, x: Mapped) -> Results:
    return permute_dims(x.tensor, (0, *(axis + 1 for axis in node.attrs["axes"])))


@_rule("broadcast_to")
def _broadcast_to(node: Tensor, size: Size, x: Mapped) -> Results:
    return broadcast_to(x.aligned(node.ndim), (size, *node.shape))


@_rule("slice")
def _slice(node: Tensor, size: Size, x: Mapped) -> Results:
    return _like(node, size, [x.tensor], ranges=((0, size, 1), *node.attrs["ranges"]))


@_rule("affine_view")
def _affine_view(node: Tensor, size: Size, x: Mapped) -> Results:
    start, steps = node.attrs["start"], node.attrs["steps"]
    steps = ((1, *[0] * len(start)), *((0, *step) for step in steps))
    return _like(node, size, [x.tensor], shape=(size, *node.shape), start=(0, *start), steps=steps)


@_rule("pad")
def _pad(node: Tensor, size: Size, x: Mapped) -> Results:
    return _like(node, size, [x.tensor], widths=((0, 0), *node.attrs["widths"]))


@_rule("searchsorted")
def _searchsorted(node: Tensor, size: Size, table: Mapped, values: Mapped) -> Results:
    return None if table.is_batched else _like(node, size, [table.tensor, values.tensor])


@_rule("update")
def _update(node: Tensor, size: Size, x: Mapped, value: Mapped) -> Results:
    shape, strides, offset = node.attrs["window"]
    window = Layout((size, *shape), (product(node.shape), *strides), offset)
    return update(x.whole(size), window, value.aligned(len(shape)))


def _joined(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The examples end to end along an axis, and each one's checked indices into that."""
    size, length = x.shape[0], x.shape[axis + 1]
    starts = reshape(arange(size) * length, (size, *[1] * (indices.ndim - 1)))
    return reshape(moveaxis(x, 0, axis), replaced(x.shape[1:], axis, size * length)), starts + take(
        arange(length), indices
    )


@_rule("take")
def _take(node: Tensor, size: Size, x: Mapped, indices: Mapped) -> Results:
    axis = node.attrs["axis"]
    if not indices.is_batched:
        return take(x.tensor, indices.tensor, axis + 1)
    table, positions = _joined(x.tensor, indices.tensor, axis) if x.is_batched else (x.tensor, indices.tensor)
    return moveaxis(take(table, positions, axis), axis, 0)


@_rule("put")
def _put(node: Tensor, size: Size, x: Mapped, indices: Mapped, values: Mapped) -> Results:
    axis, mode, rank = node.attrs["axis"], node.attrs["mode"], node.ndim - 1 + node.inputs[1].ndim
    if not indices.is_batched:
        return put(x.whole(size), indices.tensor, values.aligned(rank), axis + 1, mode)
    spread = moveaxis(Mapped(values.whole(size), True).aligned(rank), 0, axis)
    result = put(*_joined(x.whole(size), indices.tensor, axis), spread, axis, mode)
    return moveaxis(reshape(result, replaced(node.shape, axis, size, node.shape[axis])), axis, 0)


@_rule("matmul")
def _matmul(node: Tensor, size: Size, a: Mapped, b: Mapped) -> Results:
    if not a.is_batched and node.ndim == 2:  # with the shared matrix second, all the examples are one product
        return matmul(b.tensor.mT, a.tensor.mT).mT
    return matmul(a.aligned(node.ndim), b.aligned(node.ndim))


@_rule("rope")
def _rope(node: Tensor, size: Size, x: Mapped, positions: Mapped) -> Results:
    rank = max(node.ndim, 3)  # the batch must not take the place of the heads, which share their positions
    rows = Mapped(x.whole(size), True).aligned(rank)
    turned = new_tensor("rope", [rows, positions.aligned(rank - 1)], rows.shape, node.dtype, **node.attrs)
    return reshape(turned, (size, *node.shape))


@_rule("attention")
def _attention(node: Tensor, size: Size, q: Mapped, *others: Mapped) -> Results:
    inputs = [x.aligned(node.ndim) for x in (Mapped(q.whole(size), True), *others)]
    if node.attrs["positioned"]:
        inputs[3] = others[2].aligned(node.ndim - 1)
    return _like(node, size, inputs)


def _marked(results: Sequence[Mapped], marks: Sequence[bool], size: Size) -> list[Tensor]:
    """The tensors, with the batch axis wherever they are marked."""
    return [x.whole(size) if mark else x.tensor for x, mark in zip(results, marks, strict=False)]


def _chosen(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return where(Mapped(condition, True).aligned(first.ndim - 1), first, second)


@_rule("cond")
def _cond(node: Tensor, size: Size, condition: Mapped, *operands: Mapped) -> Results:
    bodies, sizes = (node.attrs["if_true"], node.attrs["if_false"]), node.attrs["sizes"]
    if not condition.is_batched:
        marks = [*map(any, zip(*(body.reached([own for _, own in operands]) for body in bodies), strict=True))]
        branches = [partial(body.inlined, sizes) for body in bodies]
        return control.cond(
            condition.tensor, lambda: [_marked(mapped(x, operands, size), marks, size) for x in branches]
        )
    if not all(x.definition.elementwise for x in computed(nodes_within(node))):  # it may be costly, or fail
        return None

    def branch(number: int, is_taken: Tensor) -> list[Tensor]:
        """An example that does not take it gives its operands no gradient, not even NaN."""
        given = [
            Mapped(_chosen(is_taken, x.whole(size), stop_gradient(x.whole(size))), True)
            if x.tensor.dtype.kind in ("float", "complex") and x.tensor.op != "constant"
            else x
            for x in operands
        ]
        return [x.whole(size) for x in mapped(partial(bodies[number].inlined, sizes), given, size)]

    pairs = zip(branch(0, condition.tensor), branch(1, ~condition.tensor), strict=True)
    return [_chosen(condition.tensor, first, second) for first, second in pairs]


def _may_fail(node: Tensor) -> bool:
    definition = node.definition
    return bool(definition.indices or definition.function) or node.op in ("while_loop", *FACTORIZATIONS)


@_rule("while_loop")
def _while_loop(node: Tensor, size: Size, *operands: Mapped) -> Results:
    """If examples end at different turns, the loop goes on to the last, and each keeps its own final carry."""
    body, count = node.attrs["body"], node.result_count
    marks = body.carried_on([own for _, own in operands], count)[:count]
    if marks[0] and any(map(_may_fail, nodes_within(node))):  # on the carry of an example that has ended
        return None
    marks = [mark or marks[0] for mark in marks]

    def turn(*carry: Tensor) -> list[Tensor]:
        given = [*map(Mapped, carry, marks), *operands[count:]]
        return _marked(mapped(partial(body.inlined, node.attrs["sizes"]), given, size), marks, size)

    def turn_of_some(_: Tensor, *carry: Tensor) -> list[Tensor]:
        kept = [_chosen(carry[0], new, old) for new, old in zip(turn(*carry), carry, strict=True)]
        return [reductions.any(kept[0]), *kept]

    first = _marked(operands, marks, size)
    if not marks[0]:
        return control.while_loop(turn, first)
    return control.while_loop(turn_of_some, [reductions.any(first[0]), *first])[1:]


@_rule("scan")
def _scan(node: Tensor, size: Size, *operands: Mapped) -> Results:
    body, carries, end = node.attrs["body"], node.attrs["carries"], control.own_operands(node)
    marks = body.carried_on([own for _, own in operands], carries)
    of_results = [*marks[:carries], *body.reached(marks)[carries:]]

    def turn(*own: Tensor) -> list[Tensor]:
        given = [*map(Mapped, own, marks), *operands[end:]]
        return _marked(mapped(partial(body.inlined, node.attrs["sizes"]), given, size), of_results, size)

    xs = [x.swapaxes(0, 1) if own else x for x, own in operands[carries:end]]
    results = control.scan(
        turn, _marked(operands[:carries], marks, size), xs, node.attrs["length"], node.attrs["reverse"]
    )
    return [y.swapaxes(0, 1) if number >= carries and of_results[number] else y for number, y in enumerate(results)]
