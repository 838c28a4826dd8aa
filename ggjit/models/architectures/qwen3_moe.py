"""Qwen3's mixture of experts, in which some layers may stay dense."""

from collections.abc import Mapping
from typing import ClassVar

import ggjit as gg
from ggjit.models.architectures.qwen3 import Qwen3
from ggjit.models.experts import mixture, route


class Qwen3Moe(Qwen3):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        **Qwen3.CONFIG_KEYS,
        "expert_count": "num_local_experts num_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
        "expert_weights_norm": "norm_topk_prob",
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Qwen3.WEIGHT_NAMES,
        "ffn_gate_inp": "mlp.gate",
        "ffn_gate_up_exps": "mlp.experts.gate_up_proj",
        **{f"ffn_{name}_exps": f"mlp.experts.{{expert}}.{name}_proj" for name in ("gate", "up", "down")},
    }

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        checkpoint, config = self.checkpoint, self.checkpoint.settings
        if layer in config.list_of("mlp_only_layers", int, []) or (layer + 1) % config.size("decoder_sparse_step", 1):
            return super().feed_forward(layer, x)
        routes = route(checkpoint, layer, x, checkpoint.flag("expert_weights_norm", default=checkpoint.is_gguf))
        return mixture(checkpoint, layer, x, routes, checkpoint.size("expert_feed_forward_length"))

    def window(self, layer: int) -> int | None:
        config = self.checkpoint.settings
        return config.limit("sliding_window", default=4096) if config.flag("use_sliding_window", False) else None
