"""Qwen3.5's mixture of experts, beside which one gated expert serves every token."""

from collections.abc import Mapping
from typing import ClassVar

import ggjit as gg
from ggjit.models.architectures.qwen3_5_text import Qwen35Text
from ggjit.models.architectures.qwen3_moe import Qwen3Moe
from ggjit.models.experts import mixture, route


class Qwen35MoeText(Qwen35Text):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        **Qwen3Moe.CONFIG_KEYS,
        **Qwen35Text.CONFIG_KEYS,
        "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Qwen3Moe.WEIGHT_NAMES,
        **Qwen35Text.WEIGHT_NAMES,
        "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
        **{f"ffn_{name}_shexp": f"mlp.shared_expert.{name}_proj" for name in ("gate", "up", "down")},
    }

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        checkpoint = self.checkpoint
        share = gg.sigmoid(gg.linear(x, checkpoint.row(f"blk.{layer}.ffn_gate_inp_shexp.weight", self.width)))
        shared = self.gated(layer, x, checkpoint.size("expert_shared_feed_forward_length"), "_shexp") * share
        size = checkpoint.size("expert_feed_forward_length")
        return shared + mixture(checkpoint, layer, x, route(checkpoint, layer, x), size)
