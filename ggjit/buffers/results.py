"""Makes the arrays that calls return."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ggjit.errors import OutOfMemoryError
from ggjit.graph.dtypes import Array

ArrayForm: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]


def new_arrays(forms: Sequence[ArrayForm]) -> list[Array]:
    try:
        return [np.empty(shape, dtype) for shape, dtype in forms]
    except MemoryError:
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms)
        raise OutOfMemoryError(f"there is no room for the {size:,} bytes of this call's results") from None
