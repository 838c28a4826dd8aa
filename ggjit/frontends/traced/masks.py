"""`x[mask]`, whose length depends on data, and the uses of it that need no such length.

`x[mask] = f(x[mask])` is a `where`, and `x[mask].sum()` a sum of one. So each selection also remembers the rows that
it was taken from, and elementwise work on it is done on those too. The graph keeps whichever form the results need.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ggjit.errors import BoundsError
from ggjit.frontends.traced.trace import Selection, open_trace
from ggjit.graph.dims import Expr, product, same
from ggjit.graph.ops.items import getitem
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.views import reshape
from ggjit.graph.shapes import require_broadcasts
from ggjit.graph.tensor import Tensor


def _rows(x: Tensor, mask: Tensor) -> Tensor:
    if not same(x.shape[: mask.ndim], mask.shape):
        raise BoundsError(f"a boolean index of shape {mask.shape} does not match an array of shape {x.shape}")
    return reshape(x, (product(mask.shape), *x.shape[mask.ndim :]))


def select(x: Tensor, mask: Tensor) -> Tensor:
    """`x[mask]`, for a mask of its first axes. Two selections have one Dim as their length if their masks are equal."""
    rows, selected = _rows(x, mask), getitem(x, mask)
    if isinstance(selected.shape[0], Expr):
        open_trace().selections[selected] = Selection(rows, reshape(mask, rows.shape[:1]))
    return selected


def _on_all_rows(operands: Sequence[Tensor], like: Tensor) -> list[Tensor] | None:
    """The operands of elementwise work, each as all its rows. None unless those that vary by row are selected alike."""
    selections, found = open_trace().selections, []
    for x in operands:
        if x in selections and x.ndim == like.ndim and same(x.shape[0], like.shape[0]):
            found.append(selections[x].rows)
        elif x not in selections and (x.ndim < like.ndim or (x.ndim == like.ndim and same(x.shape[0], 1))):
            found.append(x)
        else:
            return None
    return found


def elementwise(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
    result = function(*operands)
    if selections := open_trace().selections:
        mask = next((selections[x].mask for x in operands if x in selections), None)
        if mask is not None and (rows := _on_all_rows(operands, result)) is not None:
            selections.setdefault(result, Selection(function(*rows), mask))
    return result


def assigned(x: Tensor, mask: Tensor, value: Tensor) -> Tensor | None:
    """`x` after `x[mask] = value`, if the value is a selection by that mask."""
    rows = _rows(x, mask)
    if value not in open_trace().selections or (found := _on_all_rows([value], getitem(x, mask))) is None:
        return None
    require_broadcasts("assignment", "a value", found[0].shape, rows.shape)
    return reshape(where(_column(reshape(mask, rows.shape[:1]), rows.ndim), found[0], rows), x.shape)


def padded(x: Tensor, neutral: Tensor) -> Selection | None:
    """If `x` is a selection: all its rows, with a neutral value in those that are left out, and its mask."""
    if (selection := open_trace().selections.get(x)) is None:
        return None
    return Selection(where(_column(selection.mask, x.ndim), selection.rows, neutral), selection.mask)


def _column(mask: Tensor, ndim: int) -> Tensor:
    return reshape(mask, (*mask.shape, *[1] * (ndim - 1)))
