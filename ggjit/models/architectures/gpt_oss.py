"""gpt-oss: experts with biases and clamped gates, a window in every other layer, and a sink for each head."""

from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.models.architectures.llama import Llama
from ggjit.models.experts import route

_YARN = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}


class GptOss(Llama):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        **Llama.CONFIG_KEYS,
        "attention.sliding_window": "sliding_window",
        "expert_count": "num_experts num_local_experts",
        "expert_used_count": "num_experts_per_tok",
    }
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "head_dim": 64,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150_000,
        "rope_parameters": _YARN,
        "sliding_window": 128,
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Llama.WEIGHT_NAMES,
        "post_attention_norm": "post_attention_layernorm",
        "attn_sinks": "self_attn.sinks",
        "ffn_gate_inp": "mlp.router",
        **{
            f"ffn_{name}_exps.{part}": f"mlp.experts.{name}_proj{ending}"
            for name in ("gate_up", "down")
            for part, ending in (("weight", ""), ("bias", "_bias"), ("blocks", "_blocks"), ("scales", "_scales"))
        },
    }
    BIASED: ClassVar[tuple[str, ...]] = ("attn", "ffn")
    FFN_NORM = "post_attention_norm"
    PERMUTED = False

    def window(self, layer: int) -> int | None:
        usual = "full_attention" if layer % 2 else "sliding_attention"
        return super().window(layer) if self.layer_type(layer, "sliding_attention", usual) != "full_attention" else None

    def sinks(self, layer: int) -> gg.Tensor:
        return self.checkpoint.floats(f"blk.{layer}.attn_sinks.weight", self.heads)

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        checkpoint, size, (shares, chosen) = self.checkpoint, self.hidden_width(layer), route(self.checkpoint, layer, x)
        if checkpoint.is_gguf:
            parts = [self.experts(layer, name, size, self.width) for name in ("gate", "up")]
        else:
            both, biases = self.experts(layer, "gate_up", 2 * size, self.width)
            parts = [(both[:, first::2], biases[:, first::2]) for first in (0, 1)]
        rows, limit = x[:, None], checkpoint.number("swiglu_limit", 7.0)
        gate, up = (gg.expert_linear(rows, weight, chosen, bias) for weight, bias in parts)
        gate, sharpness = gg.minimum(gate, limit), checkpoint.number("swiglu_alpha", 1.702)
        hidden = gate * gg.sigmoid(gate * sharpness) * (gg.clip(up, -limit, limit) + 1)
        weight, bias = self.experts(layer, "down", self.width, size)
        return gg.sum(gg.expert_linear(hidden, weight, chosen, bias) * shares[..., None], axis=1)

    def experts(self, layer: int, part: str, rows: int, columns: int) -> tuple[gg.Tensor, gg.Tensor]:
        checkpoint, name = self.checkpoint, f"blk.{layer}.ffn_{part}_exps"
        count = checkpoint.size("expert_count")
        if not checkpoint.is_gguf and "quantization_config" in checkpoint.settings:
            checkpoint.settings.section("quantization_config").choice("quant_method", "quantisation", ["mxfp4"])
            weight = checkpoint.mxfp4(name, count, rows, columns)
        else:
            weight = checkpoint.experts(f"{name}.weight", count, rows, columns, transposed=not checkpoint.is_gguf)
        return weight, checkpoint.floats(f"{name}.bias", count, rows)
