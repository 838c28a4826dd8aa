"""The forms that some ops have in opsets 7 to 10, where the later converters do not cover them.

onnx's version converter cannot serve here. It changes which pixels a nearest Resize picks, and it refuses a Pad in
float16 and a BatchNormalization with `spatial=0`.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from ggjit.formats.onnx.converters import Known, converts
from ggjit.formats.onnx.ops import indexing, resizing
from ggjit.graph.leaves import constant
from ggjit.graph.ops import arithmetic
from ggjit.graph.ops.creation import full
from ggjit.graph.tensor import Tensor

_LARGEST = float(np.finfo(np.float32).max)


@converts("Clip", before=11)
def clip(x: Tensor, *, min: float = -_LARGEST, max: float = _LARGEST) -> Tensor:
    return arithmetic.clip(x, min, max)


@converts("Pad", before=11)
def pad(
    x: Tensor, *, pads: list[int], mode: Literal["constant", "reflect", "edge"] = "constant", value: float = 0
) -> Tensor:
    return indexing.pad(x, pads, constant(value, "float32"), mode=mode)


@converts("Dropout", before=10)
def dropout(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, 1, dtype=x.dtype)


@converts("Upsample", before=10)
@converts("Resize", before=11)
def resize(x: Tensor, scales: Known, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    """The standard leaves the coordinates open. These are ONNX Runtime's, which rounds up on an axis that shrinks."""
    shrinking = [scale if isinstance(scale, float) and scale < 1 else 1 for scale in scales]
    growing = [1 if isinstance(scale, float) and scale < 1 else scale for scale in scales]
    x = resizing.resize(x, None, shrinking, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode="ceil")
    return resizing.resize(
        x, None, growing, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode="floor"
    )
