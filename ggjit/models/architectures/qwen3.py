"""Qwen3: Qwen2 with an RMS norm on each head of Q and K, in place of the biases."""

from collections.abc import Mapping
from typing import ClassVar

import ggjit as gg
from ggjit.models.architectures.qwen2 import Qwen2


class Qwen3(Qwen2):
    BIASED: ClassVar[tuple[str, ...]] = ()
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Qwen2.WEIGHT_NAMES,
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
    }

    def rotated(self, layer: int, name: str, x: gg.Tensor) -> gg.Tensor:
        return super().rotated(layer, name, self.norm(f"{name}_norm", x))
