"""Chooses which of PyTorch's own decompositions break up the ops that have no converter."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ggjit.frontends.pytorch.ops import converter_for

# PyTorch counts these as core ops, or leaves them out of its usual table, but can decompose them.
_MORE = """
_native_batch_norm_legit _native_batch_norm_legit_functional addmv adaptive_max_pool2d col2im
elu grid_sampler_2d hardtanh leaky_relu masked_scatter native_batch_norm var_mean
reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
linalg_vector_norm upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
"""


@cache
def decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _MORE.split()])
    return {op: rule for op, rule in {**more, **core_aten_decompositions()}.items() if converter_for(op) is None}
