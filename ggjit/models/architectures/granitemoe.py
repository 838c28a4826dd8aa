"""Granite's mixture of experts: a Llama with routed feed-forward layers, and four constant multipliers."""

from collections.abc import Mapping
from typing import ClassVar

import ggjit as gg
from ggjit.models.architectures.llama import Llama
from ggjit.models.experts import mixture, route


class Granitemoe(Llama):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        **Llama.CONFIG_KEYS,
        "expert_count": "num_local_experts",
        "expert_used_count": "num_experts_per_tok",
        "attention.scale": "attention_multiplier",
        "embedding_scale": "embedding_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_scale": "logits_scaling",
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Llama.WEIGHT_NAMES,
        "ffn_gate_inp": "block_sparse_moe.router.layer",
        "ffn_gate_up_exps": "block_sparse_moe.input_linear",
        "ffn_down_exps": "block_sparse_moe.output_linear",
    }

    def logits(self) -> gg.Tensor:
        return super().logits() / self.checkpoint.number("logit_scale", 1.0)

    def embed(self) -> gg.Tensor:
        return super().embed() * self.checkpoint.number("embedding_scale", 1.0)

    def residual(self, h: gg.Tensor, branch: gg.Tensor) -> gg.Tensor:
        return h + branch * self.checkpoint.number("residual_scale", 1.0)

    def scale(self, layer: int) -> float:
        usual = self.head_dim**-0.5 if self.checkpoint.is_gguf else 1.0
        return self.rotary.magnitude**2 * self.checkpoint.number("attention.scale", usual)

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        return mixture(self.checkpoint, layer, x, route(self.checkpoint, layer, x), self.hidden_width(layer))
