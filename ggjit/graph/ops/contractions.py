"""Sums of products over named axes: `einsum`, `tensordot` and `vecdot`. They become views and matrix products."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import Size, is_integer, product, same, upper
from ggjit.graph.operands import TensorLike, unify
from ggjit.graph.ops import reductions
from ggjit.graph.ops.complexes import conj
from ggjit.graph.ops.diagonals import diagonal
from ggjit.graph.ops.matmul import matmul
from ggjit.graph.ops.views import permute_dims, reshape
from ggjit.graph.shapes import as_axes, as_axis, require_same
from ggjit.graph.tensor import Tensor

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_SEARCHED = 5  # operands for which every order is tried; there are 180 orders for 5, and 2,700 for 6

Label = str | int
"""Names an axis: a letter of `einsum`, or a number. Those of an ellipsis count back from -1."""


class _Term(NamedTuple):
    """A tensor, with a different label on each axis."""

    tensor: Tensor
    labels: tuple[Label, ...]

    @classmethod
    def of(cls, x: Tensor, labels: Sequence[Label]) -> _Term:
        """Takes the diagonal where a label repeats. Axes of size 1 are dropped, which is how they broadcast."""
        labels = [label for label, size in zip(labels, x.shape, strict=True) if not same(size, 1)]
        x = reshape(x, [size for size in x.shape if not same(size, 1)])
        while repeated := [axis for axis, label in enumerate(labels) if labels.count(label) > 1]:
            pair = [axis for axis in repeated if labels[axis] == labels[repeated[0]]][:2]
            others = [axis for axis in range(x.ndim) if axis not in pair]
            x, labels = diagonal(permute_dims(x, others + pair)), [labels[axis] for axis in (*others, pair[0])]
        return cls(x, tuple(labels))

    def sizes(self, labels: Iterable[Label]) -> list[Size]:
        """The size along each label, which is 1 for one that it lacks."""
        return [self.tensor.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]

    def arranged(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        return reshape(permute_dims(self.tensor, order), [product(self.sizes(group)) for group in groups])

    def along(self, labels: Sequence[Label]) -> Tensor:
        return self.arranged(*([label] for label in labels))

    def reduced_to(self, kept: Collection[Label]) -> _Term:
        """The sum over all its other labels."""
        if not (axes := [axis for axis, label in enumerate(self.labels) if label not in kept]):
            return self
        total = reductions.sum(self.tensor, axes, dtype=self.tensor.dtype)
        return _Term(total, tuple(label for label in self.labels if label in kept))


def _product(a: _Term, b: _Term, kept: Sequence[Label]) -> _Term:
    """Multiplies two terms, and sums over the labels that are not kept. Axes follow the order of `kept` if they can."""
    a, b = a.reduced_to({*kept, *b.labels}), b.reduced_to({*kept, *a.labels})
    inner = [label for label in a.labels if label not in kept]
    outer = [label for label in kept if label in a.labels or label in b.labels]
    batch = [label for label in outer if label in a.labels and label in b.labels]
    if not inner or outer == batch:  # no element is used twice in a sum, so this is one loop, with no copies
        labels, dtype = (*outer, *inner), a.tensor.dtype
        first, second = (term.along(labels).astype(computed_as(dtype)) for term in (a, b))
        return _Term(_Term(first * second, labels).reduced_to(kept).tensor.astype(dtype), tuple(outer))
    if outer[-1] in a.labels and outer[-1] not in batch and any(label not in a.labels for label in outer):
        a, b = b, a  # the product then needs no transposing
    rows, columns = ([label for label in term.labels if label not in (*batch, *inner)] for term in (a, b))
    stack = [[label] for label in batch]
    result = matmul(a.arranged(*stack, rows, inner), b.arranged(*stack, inner, columns))
    return _Term(reshape(result, [*a.sizes(batch + rows), *b.sizes(columns)]), (*batch, *rows, *columns))


def _order(terms: Sequence[_Term], output: Sequence[Label]) -> list[tuple[int, ...]]:
    """Steps that take few flops, at the Dims' bounds. Each takes some terms out, and appends their product."""
    labels = dict.fromkeys(label for term in terms for label in term.labels)
    if len(terms) <= 2:
        return [tuple(range(len(terms)))]
    if len(labels) > len(_LETTERS):
        raise ShapeError(f"einsum: the operands have {len(labels)} different axes; the limit is {len(_LETTERS)}")
    letters = dict(zip(labels, _LETTERS, strict=False))
    *inputs, result = ("".join(letters.get(x, "") for x in each) for each in (*(t.labels for t in terms), output))
    stand_ins = [np.broadcast_to(False, [max(2, upper(size)) for size in term.tensor.shape]) for term in terms]
    search: Any = "optimal" if len(terms) <= _MOST_SEARCHED else "greedy", 2**63  # no limit on memory
    return np.einsum_path(f"{','.join(inputs)}->{result}", *stand_ins, optimize=search)[0][1:]


def _contract(op: str, tensors: Sequence[Tensor], labels: Sequence[Sequence[Label]], output: Sequence[Label]) -> Tensor:
    """The product of some tensors of one dtype, summed over each label that the output lacks."""
    sizes: dict[Label, Size] = {}
    operands = " and ".join(str(x.shape) for x in tensors)
    for x, own in zip(tensors, labels, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            what = f"along {label!r}, the sizes" if isinstance(label, str) else "the sizes"
            require_same(op, operands, what, x.shape[own.index(label)], size)
            if not same(size, 1):
                require_same(op, operands, what, sizes.setdefault(label, size), size)
    terms = [*map(_Term.of, tensors, labels)]

    def needed_by(others: Iterable[_Term]) -> list[Label]:
        return [*dict.fromkeys([*output, *(label for term in others for label in term.labels)])]

    terms = [term.reduced_to(needed_by(terms[:n] + terms[n + 1 :])) for n, term in enumerate(terms)]
    for step in _order(terms, output):
        result, *factors = (terms[number] for number in sorted(step))
        terms = [term for number, term in enumerate(terms) if number not in step]
        while factors:
            result = _product(result, factors.pop(0), needed_by(terms + factors))
        terms.append(result)
    return terms[0].along(output)


def _labels(subscripts: str, part: str, rank: int) -> list[Label]:
    """The labels that one part of the subscripts gives to a tensor's axes."""
    if not (match := re.fullmatch(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)", part)):
        raise ArgumentError(f"einsum: {subscripts!r}: {part!r} must be letters, with at most one '...'")
    before, ellipsis, after = match.groups()
    return [*before, *range(len(before + after) - rank if ellipsis else 0, 0), *after]


def einsum(subscripts: str, /, *operands: TensorLike) -> Tensor:
    """The product of the operands, summed over the letters that the result lacks, as in `einsum("ij,jk->ik", a, b)`.

    The notation is NumPy's. Operands are multiplied in pairs, in an order that keeps the flops low.
    """
    if not isinstance(subscripts, str):
        raise ArgumentError(f"einsum: the subscripts must be a string such as 'ij,jk->ik', not {subscripts!r}")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(operands):
        raise ArgumentError(f"einsum: {subscripts!r} describes {len(parts)} operands, but there are {len(operands)}")
    tensors = unify(*operands)
    labels = [_labels(subscripts, part, x.ndim) for part, x in zip(parts, tensors, strict=True)]
    for part, x, own in zip(parts, tensors, labels, strict=True):
        if len(own) != x.ndim:
            raise ShapeError(f"einsum: {subscripts!r}: {part!r} does not fit shape {x.shape}")
    counts = Counter(label for own in labels for label in own)
    unnamed = sum(isinstance(label, int) for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(x for x, count in counts.items() if isinstance(x, str) and count == 1))
    output = _labels(subscripts, right, len(right.replace(".", "")) + unnamed)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ArgumentError(f"einsum: {subscripts!r}: each letter of the result must be an operand's, and come once")
    if unnamed and "..." not in right:
        raise ShapeError(f"einsum: {subscripts!r}: the result needs a '...' too, for the axes that have no letter")
    return _contract("einsum", tensors, labels, output)


def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Sums products over pairs of axes: the last `axes` of `x1` and the first of `x2`, or those in two lists.

    The result has the other axes of `x1`, and then those of `x2`.
    """
    a, b = unify(x1, x2)
    operands = f"{a.shape} and {b.shape}"
    pair: Any = axes
    if is_integer(pair) and 0 <= pair <= min(a.ndim, b.ndim):
        pair = range(-int(pair), 0), range(pair)
    if not isinstance(pair, tuple | list) or len(pair) != 2 or any(each is None for each in pair):
        raise ShapeError(f"tensordot: {operands}: axes must be a count that both have, or two lists, not {axes!r}")
    first, second = as_axes("tensordot", pair[0], a.shape), as_axes("tensordot", pair[1], b.shape)
    require_same("tensordot", operands, "the numbers of axes", len(first), len(second))
    labels = [*range(a.ndim)], [*range(a.ndim, a.ndim + b.ndim)]
    for i, j in zip(first, second, strict=True):
        require_same("tensordot", operands, "the summed sizes", a.shape[i], b.shape[j])
        labels[1][j] = i
    return _contract("tensordot", (a, b), labels, [x for own in labels for x in own if x not in first])


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of vectors along an axis, with those of `x1` conjugated. The other axes broadcast."""
    a, b = unify(x1, x2)
    i, j = (as_axis("vecdot", axis, x.shape) for x in (a, b))
    require_same("vecdot", f"{a.shape} and {b.shape}", "the lengths", a.shape[i], b.shape[j])
    labels = [[*range(1 - x.ndim, 0)] for x in (a, b)]
    labels[0].insert(i, 0)
    labels[1].insert(j, 0)
    return _contract("vecdot", (conj(a), b), labels, range(1 - max(a.ndim, b.ndim), 0))
