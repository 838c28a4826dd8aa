"""Turns PyTorch's symbolic sizes into Dims. They have no upper bound, so each plan chooses one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ggjit.graph.dims import Dim, Size

Ranges = Mapping[str, tuple[int, int]]
"""The least and the greatest value of each symbol, by its name."""

_UNKNOWN_SIZE = 3
_SMALLEST_BOUND = 16


def hint(value: Any) -> Any:
    """A number's value when the graph was traced. One that depends on data gets a likely value."""
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    expression, known = value.node.expr, value.node.shape_env.backed_var_to_val
    return value.node.pytype(expression.xreplace({x: known.get(x, _UNKNOWN_SIZE) for x in expression.free_symbols}))


def _expression(size: Any) -> Any:
    """An int, or SymPy's form of a size that changes."""
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return expression if getattr(expression, "free_symbols", None) else int(expression)


class Symbols:
    """The sizes that can change among a region's arguments. A polynomial in the others is no symbol itself."""

    def __init__(self, examples: Sequence[Any]) -> None:
        found: dict[Any, tuple[int, int | None]] = {}
        for number, example in enumerate(examples):
            sizes = [(None, example)] if isinstance(example, torch.SymInt) else enumerate(getattr(example, "shape", ()))
            for axis, size in sizes:
                if not isinstance(expression := _expression(size), int):
                    found.setdefault(expression, (number, axis))
        self._plain = {each for each in found if each.is_Symbol}
        self._places = {str(each): place for each, place in found.items() if not self._is_derived(each)}

    def _is_derived(self, expression: Any) -> bool:
        def is_polynomial(part: Any) -> bool:
            is_operation = part.is_Add or part.is_Mul or (part.is_Pow and part.exp.is_Integer and part.exp > 0)
            return part.is_Integer or part in self._plain or (is_operation and all(map(is_polynomial, part.args)))

        return not expression.is_Symbol and is_polynomial(expression)

    def read(self, arguments: Sequence[Any]) -> dict[str, int]:
        places = self._places.items()
        return {name: arguments[n] if axis is None else arguments[n].shape[axis] for name, (n, axis) in places}

    def size(self, size: Any, ranges: Ranges) -> Size:
        def value(part: Any) -> Size:
            if isinstance(part, int) or part.is_Integer:
                return int(part)
            if (name := str(part)) in ranges:
                low, high = ranges[name]
                return low if low == high else Dim(name, min=low, max=high)
            operands = [*map(value, part.args)]
            return (
                sum(operands) if part.is_Add else math.prod(operands if part.is_Mul else [operands[0]] * int(part.exp))
            )

        return value(_expression(size))


def ranges_to_try(sizes: Mapping[str, int], seen: Ranges) -> Iterator[Ranges]:
    """Ranges round some sizes, widest first. `seen` spans the sizes of the calls so far, this one included.

    PyTorch may know more of a size than its range, such as that it is even, so a graph may need a narrower one.
    """

    def wide(name: str, lowest: int) -> tuple[int, int]:
        low, high = seen[name]
        if sizes[name] < 2:  # which broadcasts, or is no size at all
            return sizes[name], sizes[name]
        return max(2, min(low, lowest)), max(_SMALLEST_BOUND, 1 << high.bit_length())

    fixed = {name: (size, size) for name, size in sizes.items()}
    varying = [name for name, (low, high) in seen.items() if low < high]
    attempts = [
        fixed | {name: wide(name, sizes[name] // 2 if is_narrow else 0) for name in names}
        for names in (sizes, varying)
        for is_narrow in (False, True)
    ]
    for number, ranges in enumerate(attempts):
        if ranges != fixed and ranges not in attempts[:number]:
            yield ranges
    yield fixed
