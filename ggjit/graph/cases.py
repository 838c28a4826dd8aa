"""The vocabulary in which an op lists its conformance cases. `ggjit.testing` runs them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ggjit.graph.dims import Dim, Shape, Size

N = Dim("n", max=41)
"""A size that changes between the calls of one case."""


@dataclass(frozen=True, eq=False)
class Data:
    """A random operand with values from `low` up to `high`. Integers stop short of `high`."""

    shape: Shape
    dtype: str = "float32"
    low: float = -3
    high: float = 3
    leaf: Literal["input", "constant", "state"] = "input"
    special: tuple[float, ...] = ()
    """Values to plant among the random ones."""

    def __repr__(self) -> str:
        leaf = "" if self.leaf == "input" else f"{self.leaf} "
        return f"{leaf}{self.dtype}[{','.join(map(str, self.shape))}]"


def floats(*shape: Size, **options: Any) -> Data:
    return Data(shape, **options)


def ints(*shape: Size, dtype: str = "int32", low: int = -50, high: int = 50, **options: Any) -> Data:
    return Data(shape, dtype, low, high, **options)


def bools(*shape: Size) -> Data:
    return Data(shape, "bool", 0, 2)


def weights(*shape: Size, dtype: str = "float32") -> Data:
    return Data(shape, dtype, leaf="constant")


class Case:
    """One call of an op's public function, with `Data` in place of tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def __repr__(self) -> str:
        return ", ".join([*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())])
