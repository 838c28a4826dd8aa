"""Qwen2: Llama with biases on Q, K and V, and on request Mistral's window in the upper layers."""

from typing import ClassVar

from ggjit.models.architectures.mistral import Mistral


class Qwen2(Mistral):
    PERMUTED = False
    BIASED: ClassVar[tuple[str, ...]] = ("attn_q", "attn_k", "attn_v")

    def window(self, layer: int) -> int | None:
        config = self.checkpoint.settings
        first = 0 if "layer_types" in config else config.count("max_window_layers", 28)
        return super().window(layer) if config.flag("use_sliding_window", False) and layer >= first else None
