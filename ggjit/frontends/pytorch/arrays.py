"""Passes memory between PyTorch's tensors and NumPy's arrays, with no copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ggjit.graph import dtypes
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dtypes import BFLOAT16, Array, DType
from ggjit.graph.leaves import Source, from_source
from ggjit.graph.tensor import Tensor

_REAL = dtypes.BOOL, *dtypes.SIGNED, *dtypes.UNSIGNED, dtypes.FLOAT16, BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64
DTYPES: dict[Any, DType] = {getattr(torch, dtype.name): dtype for dtype in _REAL}


def is_usable(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.dtype in DTYPES and not tensor.is_nested


def as_array(tensor: torch.Tensor) -> Array:
    is_bfloat = tensor.dtype is torch.bfloat16
    array: Array = (tensor.resolve_neg().view(torch.int16) if is_bfloat else tensor).numpy(force=True)
    return array.view(BFLOAT16.dtype) if is_bfloat else array


def as_torch(array: Array) -> torch.Tensor:
    if array.dtype == BFLOAT16.dtype:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_constant(tensor: torch.Tensor) -> Tensor:
    """It reads the tensor's own memory if that is dense, and keeps it alive."""
    memory = raw_bytes(as_array(tensor.contiguous()).reshape(-1))
    return from_source(Source(memory), DTYPES[tensor.dtype], tuple(tensor.shape))
