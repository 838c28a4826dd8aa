"""Phi-3 and Phi-4: a Llama that stores Q, K and V as one matrix, and the gate with the up projection."""

from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.models.architectures.llama import Llama
from ggjit.models.rotary import Rotary, read_rotary


class Phi3(Llama):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {**Llama.CONFIG_KEYS, "attention.sliding_window": "sliding_window"}
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Llama.WEIGHT_NAMES,
        "attn_qkv": "self_attn.qkv_proj",
        "ffn_up": "mlp.gate_up_proj",
    }
    PERMUTED = False

    def read_rotary(self) -> Rotary:
        return read_rotary(self.checkpoint, self.head_dim, may_be_partial=True, context=self.batch.context)

    def attention(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        name, heads, shared = f"blk.{layer}.attn_qkv", self.heads, self.kv_heads
        qkv = self.project(name, x, heads + 2 * shared)
        q, k = (self.rotated(layer, name, part) for part in (qkv[:heads], qkv[heads:-shared]))
        return self.batch.attend(q * self.rotary.gains(self.head_dim), k, qkv[-shared:], window=self.window(layer))

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        size = self.hidden_width(layer)
        both = self.checkpoint.matrix(f"blk.{layer}.ffn_up.weight", 2 * size, self.width)
        hidden = gg.silu(gg.linear(x, both[:size])) * gg.linear(x, both[size:])
        return self.linear(f"blk.{layer}.ffn_down", hidden, self.width)
