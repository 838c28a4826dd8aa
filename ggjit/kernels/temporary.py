"""The tensors that a backend adds to a split, to pass values between the launches of a step."""

from __future__ import annotations

from ggjit.graph.building import new_tensor
from ggjit.graph.dims import Shape
from ggjit.graph.dtypes import BYTES, DType
from ggjit.graph.op import op
from ggjit.graph.tensor import Tensor


@op()
def temporary(shape: Shape, dtype: DType = BYTES) -> Tensor:
    """Memory that one launch writes for another to read."""
    return new_tensor("temporary", (), shape, dtype)
