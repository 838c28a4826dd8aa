"""GPT-2: a decoder with layer normalisation, learned positions, multi-head attention and GELU."""

from collections.abc import Mapping
from typing import ClassVar

import ggjit as gg
from ggjit.models.batch import Batch
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.decoder import Decoder

_GELUS = {"gelu_new": "tanh", "gelu_pytorch_tanh": "tanh", "gelu_fast": "tanh", "gelu": "none"}


class Gpt2(Decoder):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        "context_length": "n_positions",
        "block_count": "n_layer",
        "embedding_length": "n_embd",
        "feed_forward_length": "n_inner",
        "attention.head_count": "n_head",
        "attention.layer_norm_epsilon": "layer_norm_epsilon",
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "token_embd": "transformer.wte",
        "position_embd": "transformer.wpe",
        "blk": "transformer.h",
        "attn_norm": "ln_1",
        "attn_qkv": "attn.c_attn",
        "attn_output": "attn.c_proj",
        "ffn_norm": "ln_2",
        "ffn_up": "mlp.c_fc",
        "ffn_down": "mlp.c_proj",
        "output_norm": "transformer.ln_f",
        "output": "lm_head",
    }
    DERIVED = (".attn.bias", ".attn.masked_bias")  # the causal mask
    TRANSPOSED = True
    BIASED = ("attn", "ffn")
    TIED = True

    def __init__(self, checkpoint: Checkpoint, batch: Batch) -> None:
        super().__init__(checkpoint, batch)
        self.hidden_width = checkpoint.size("feed_forward_length", 4 * self.width)
        self.eps = checkpoint.number("attention.layer_norm_epsilon", 1e-5)
        self.gelu = _GELUS[checkpoint.settings.choice("activation_function", "activation", _GELUS, "gelu_new")]
        checkpoint.require("scale_attn_weights", True)
        checkpoint.require("scale_attn_by_inverse_layer_idx", False)
        if self.width % self.heads:
            raise checkpoint.settings.error(f"{self.heads} heads cannot share {self.width} features evenly")

    def embed(self) -> gg.Tensor:
        table = self.checkpoint.floats("position_embd.weight", None, self.width)
        if self.batch.context > int(table.shape[0]):
            raise gg.ArgumentError(
                f"context is {self.batch.context}, but this model has learned only {table.shape[0]} positions"
            )
        return super().embed() + gg.take(table, self.batch.positions, axis=0)

    def attention(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        n = self.heads
        qkv = self.batch.split_heads(self.linear(f"blk.{layer}.attn_qkv", x, 3 * self.width), 3 * n)
        return self.batch.attend(qkv[:n], qkv[n : 2 * n], qkv[2 * n :])

    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        up = self.linear(f"blk.{layer}.ffn_up", x, self.hidden_width)
        return self.linear(f"blk.{layer}.ffn_down", gg.gelu(up, approximate=self.gelu), self.width)

    def norm(self, name: str, x: gg.Tensor) -> gg.Tensor:
        weight, bias = (self.checkpoint.floats(f"{name}.{part}", self.width) for part in ("weight", "bias"))
        return gg.layer_norm(x, weight, bias, eps=self.eps)
