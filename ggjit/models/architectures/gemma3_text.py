"""Gemma 3: norms on both sides of each branch, and five sliding-window layers for each one that sees everything."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.caching import cached_property
from ggjit.models.architectures.llama import Llama
from ggjit.models.batch import Batch
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.rotary import Rotary, read_rotary, read_sliding_rotary

_LAYERS_OF_27B = 62  # whose scale GGUF leaves out


class Gemma3Text(Llama):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {**Llama.CONFIG_KEYS, "attention.sliding_window": "sliding_window"}
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262_208,
        "max_position_embeddings": 131_072,
        "rope_theta": 1e6,
        "sliding_window": 4096,
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Llama.WEIGHT_NAMES,
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    }
    TIED = True
    GAINS_FROM_ONE: ClassVar[bool] = True

    def __init__(self, checkpoint: Checkpoint, batch: Batch) -> None:
        super().__init__(checkpoint, batch)
        config = checkpoint.settings
        checkpoint.require("attn_logit_softcapping", None)
        if config.values.get("use_bidirectional_attention") not in (None, False, "vision"):
            raise config.error("use_bidirectional_attention is set; only causal attention is supported")

    def check_activation(self) -> None:
        self.checkpoint.settings.choice("hidden_activation", "activation", ["gelu_pytorch_tanh"], "gelu_pytorch_tanh")

    def read_rotary(self) -> Rotary:
        return read_rotary(self.checkpoint, self.head_size(False), layer_type="full_attention")

    @cached_property
    def sliding_rotary(self) -> Rotary:
        return read_sliding_rotary(self.checkpoint, self.head_size(True))

    def head_size(self, is_sliding: bool) -> int:
        return self.head_dim

    def is_sliding(self, layer: int) -> bool:
        config, key = self.checkpoint.settings, self.checkpoint.key("attention.sliding_window_pattern")
        if type(config.values.get(key)) is list:
            return config.for_layer(key, layer).flag(key, False)
        period = config.size(key if self.checkpoint.is_gguf else "sliding_window_pattern", 6)
        usual = "sliding_attention" if (layer + 1) % period and super().window(layer) else "full_attention"
        return self.layer_type(layer, "sliding_attention", usual) == "sliding_attention"

    def window(self, layer: int) -> int | None:
        return super().window(layer) if self.is_sliding(layer) else None

    def logits(self) -> gg.Tensor:
        logits, key = super().logits(), self.checkpoint.key("final_logit_softcapping")
        if not self.checkpoint.settings.values.get(key):
            return logits
        return gg.tanh(logits / (cap := self.checkpoint.settings.number(key))) * cap

    def embed(self) -> gg.Tensor:
        return super().embed() * math.sqrt(self.width)

    def finish_block(self, layer: int, h: gg.Tensor, attended: gg.Tensor) -> gg.Tensor:
        block = f"blk.{layer}"
        h = h + self.norm(f"{block}.post_attention_norm", self.linear(f"{block}.attn_output", attended, self.width))
        return h + self.norm(f"{block}.post_ffw_norm", self.branch(layer, h))

    def branch(self, layer: int, h: gg.Tensor) -> gg.Tensor:
        return self.feed_forward(layer, self.norm(f"blk.{layer}.ffn_norm", h))

    def activation(self, x: gg.Tensor) -> gg.Tensor:
        return gg.gelu(x, approximate="tanh")

    def rotated(self, layer: int, name: str, x: gg.Tensor) -> gg.Tensor:
        frequencies, magnitude = self.sliding_rotary if self.is_sliding(layer) else self.rotary
        x = gg.rope(self.norm(f"{name}_norm", x), self.batch.positions, frequencies=frequencies)
        return x if magnitude == 1 else x * magnitude

    def scale(self, layer: int) -> float:
        in_gguf = self.width // self.heads if self.layers == _LAYERS_OF_27B else self.head_dim
        return float(
            self.checkpoint.number("query_pre_attn_scalar", in_gguf if self.checkpoint.is_gguf else 256) ** -0.5
        )
