"""Llama: a decoder with RMS normalisation, rotary positions, grouped-query attention and SwiGLU."""

from collections.abc import Mapping
from typing import ClassVar

import ggjit as gg
from ggjit.models.batch import Batch
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.decoder import Decoder
from ggjit.models.rotary import Rotary, read_rotary


class Llama(Decoder):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        "context_length": "max_position_embeddings",
        "block_count": "num_hidden_layers",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
        "attention.causal": "is_causal",
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "token_embd": "model.embed_tokens",
        "blk": "model.layers",
        "attn_norm": "input_layernorm",
        "attn_q": "self_attn.q_proj",
        "attn_k": "self_attn.k_proj",
        "attn_v": "self_attn.v_proj",
        "attn_output": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
        "output_norm": "model.norm",
        "output": "lm_head",
    }
    DERIVED = ("rotary_emb.inv_freq",)
    PERMUTED: ClassVar[bool] = True  # llama.cpp's converter moves the rows of Q and K that turn together
    GAINS_FROM_ONE: ClassVar[bool] = False  # transformers stores a norm's gains less 1

    def __init__(self, checkpoint: Checkpoint, batch: Batch) -> None:
        super().__init__(checkpoint, batch)
        self.kv_heads = checkpoint.size("attention.head_count_kv", self.heads)
        self.head_dim = checkpoint.size("attention.key_length", self.width // self.heads)
        self.eps = checkpoint.number("attention.layer_norm_rms_epsilon", 1e-6)
        self.rotary = self.read_rotary()
        self.check_activation()

    def read_rotary(self) -> Rotary:
        return read_rotary(self.checkpoint, self.head_dim)

    def check_activation(self) -> None:
        self.checkpoint.settings.choice("hidden_act", "activation", ["silu", "swish"], default="silu")

    def hidden_width(self, layer: int) -> int:
        return self.checkpoint.size("feed_forward_length", layer=layer)

    def layer_type(self, layer: int, special: str, usual: str) -> str:
        """A layer's entry in `layer_types`, which is either full attention or the special kind."""
        config = self.checkpoint.settings.for_layer("layer_types", layer)
        return config.choice("layer_types", "kind of layer", ["full_attention", special], usual)

    def attention(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        q = self.rotated(layer, f"blk.{layer}.attn_q", self.project(f"blk.{layer}.attn_q", x, self.heads))
        k = self.rotated(layer, f"blk.{layer}.attn_k", self.project(f"blk.{layer}.attn_k", x, self.kv_heads))
        v = self.project(f"blk.{layer}.attn_v", x, self.kv_heads)
        return self.batch.attend(q, k, v, scale=self.scale(layer), window=self.window(layer), sinks=self.sinks(layer))

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        return self.gated(layer, x, self.hidden_width(layer))

    def gated(self, layer: int, x: gg.Tensor, size: int, ending: str = "") -> gg.Tensor:
        """A gated feed-forward layer, whose weights' names may have an ending."""
        gate, up = (self.linear(f"blk.{layer}.ffn_{part}{ending}", x, size) for part in ("gate", "up"))
        return self.linear(f"blk.{layer}.ffn_down{ending}", self.activation(gate) * up, self.width)

    def activation(self, x: gg.Tensor) -> gg.Tensor:
        return gg.silu(x)

    def norm(self, name: str, x: gg.Tensor) -> gg.Tensor:
        gains = self.checkpoint.floats(f"{name}.weight", int(x.shape[-1]))
        return gg.rms_norm(x, gains + 1 if self.GAINS_FROM_ONE and not self.checkpoint.is_gguf else gains, eps=self.eps)

    def project(self, name: str, x: gg.Tensor, heads: int) -> gg.Tensor:
        return self.batch.split_heads(self.linear(name, x, heads * self.head_dim), heads)

    def rotated(self, layer: int, name: str, x: gg.Tensor) -> gg.Tensor:
        """The queries or keys that the projection `name` gave, with their positions."""
        interleaved = self.PERMUTED and self.checkpoint.is_gguf
        return gg.rope(x, self.batch.positions, interleaved=interleaved, frequencies=self.rotary.frequencies)

    def scale(self, layer: int) -> float:
        """The factor on attention's scores."""
        return float(self.rotary.magnitude**2 / self.head_dim**0.5)

    def sinks(self, layer: int) -> gg.Tensor | None:
        """For each head, the score of one more key, whose value is zero."""
        return None

    def window(self, layer: int) -> int | None:
        """How many of the latest tokens a query sees, if not all. As GGUF, a Mistral is a Llama."""
        return self.checkpoint.settings.count(self.checkpoint.key("attention.sliding_window"), 0) or None
