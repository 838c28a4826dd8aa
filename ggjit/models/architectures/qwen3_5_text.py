"""Qwen3.5: three layers of linear attention, a gated delta rule, for each layer of gated softmax attention."""

from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.models.architectures.qwen3 import Qwen3
from ggjit.models.batch import Batch, Tensors
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.rotary import Rotary, read_rotary


class Qwen35Text(Qwen3):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        **Qwen3.CONFIG_KEYS,
        "ssm.conv_kernel": "linear_conv_kernel_dim",
        "ssm.state_size": "linear_key_head_dim",
        "ssm.group_count": "linear_num_key_heads",
        "ssm.time_step_rank": "linear_num_value_heads",
    }
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {"head_dim": 256, "partial_rotary_factor": 0.25}
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Qwen3.WEIGHT_NAMES,
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_a": "linear_attn.A_log",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
    }
    FFN_NORM = "post_attention_norm"
    GAINS_FROM_ONE = True

    def __init__(self, checkpoint: Checkpoint, batch: Batch) -> None:
        super().__init__(checkpoint, batch)
        extra = checkpoint.settings.count(checkpoint.key("nextn_predict_layers"), 0)  # they guess further tokens
        self.layers -= min(extra, self.layers - 1)
        checkpoint.ignore("mtp.", *(f"blk.{self.layers + number}." for number in range(min(extra, 8))))

    def read_rotary(self) -> Rotary:
        return read_rotary(self.checkpoint, self.head_dim, may_be_partial=True)

    def is_linear(self, layer: int) -> bool:
        config, key = self.checkpoint.settings, self.checkpoint.key("attention.recurrent_layers")
        by_interval = (layer + 1) % self.checkpoint.size("full_attention_interval", 4) != 0
        usual = "linear_attention" if config.for_layer(key, layer).flag(key, by_interval) else "full_attention"
        return self.layer_type(layer, "linear_attention", usual) == "linear_attention"

    def output_name(self, layer: int) -> str:
        return "ssm_out" if self.is_linear(layer) else super().output_name(layer)

    def attention(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        if self.is_linear(layer):
            return self.delta_rule(f"blk.{layer}", x)
        name = f"blk.{layer}.attn"
        both = self.project(f"{name}_q", x, 2 * self.heads)
        q = self.rotated(layer, f"{name}_q", both[::2])
        k = self.rotated(layer, f"{name}_k", self.project(f"{name}_k", x, self.kv_heads))
        q = q * self.rotary.gains(self.head_dim)
        attended = self.batch.attend(q, k, self.project(f"{name}_v", x, self.kv_heads))
        return attended * gg.sigmoid(both[1::2].swapaxes(0, 1).reshape(attended.shape))

    def delta_rule(self, block: str, x: gg.Tensor) -> gg.Tensor:
        """Each head holds a matrix from keys to values, which decays, and is corrected toward each token's value."""
        checkpoint, is_gguf = self.checkpoint, self.checkpoint.is_gguf
        names = "conv_kernel", "state_size", "group_count", "time_step_rank"
        taps, key_dim, key_heads, heads = (checkpoint.size(f"ssm.{name}") for name in names)
        dim = checkpoint.size("ssm.inner_size") // heads if is_gguf else checkpoint.size("linear_value_head_dim")
        if heads % key_heads:
            raise checkpoint.settings.error(f"{heads} value heads cannot share {key_heads} key heads evenly")
        keys = key_heads * key_dim
        channels = 2 * keys + heads * dim
        mixed, gate = self.pair(block, x, "attn_qkv_gate", attn_qkv=channels, attn_gate=heads * dim)
        beta, alpha = self.pair(block, x, "ssm_beta_alpha", ssm_beta=heads, ssm_alpha=heads)
        kernel = checkpoint.floats(f"{block}.ssm_conv1d.weight", channels, *[1] * (not is_gguf), taps)
        rates, bias = (checkpoint.floats(f"{block}.{name}", heads) for name in ("ssm_a", "ssm_dt.bias"))
        decay = gg.exp((rates if is_gguf else -gg.exp(rates)) * gg.logaddexp(alpha + bias, 0))
        kernel = gg.copy(kernel.reshape((channels, taps)).T)

        def for_each_head(x: gg.Tensor) -> gg.Tensor:
            """GGUF's value heads go round the key heads, where transformers' take them in runs."""
            x = x.reshape((key_heads, key_dim, 1))
            x = x * gg.rsqrt(gg.sum(x * x, axis=1, keepdims=True) + 1e-6)
            return gg.take(x, gg.arange(heads) % key_heads if is_gguf else gg.arange(heads) // (heads // key_heads), 0)

        def turn(held: Tensors, token: Tensors) -> tuple[Tensors, gg.Tensor]:
            (recent, memory), (mixed, decay, rate) = held, token
            recent = gg.concat([recent[1:], mixed[None]])
            qkv = gg.silu(gg.sum(recent * kernel, axis=0))
            q, k, v = for_each_head(qkv[:keys]), for_each_head(qkv[keys : 2 * keys]), qkv[2 * keys :]
            change = (v.reshape((heads, dim)) - gg.sum(memory * k, axis=1) * decay[:, None]) * rate[:, None]
            memory = memory * decay[:, None, None] + k * change[:, None]
            return [recent, memory], gg.sum(memory * q, axis=1) / key_dim**0.5

        y = self.batch.recur(turn, [(taps, channels), (heads, key_dim, dim)], [mixed, decay, gg.sigmoid(beta)])
        y = gg.rms_norm(y, checkpoint.floats(f"{block}.ssm_norm.weight", dim), eps=self.eps)
        return y.reshape(gate.shape) * gg.silu(gate)

    def pair(self, block: str, x: gg.Tensor, joined: str, **sizes: int) -> list[gg.Tensor]:
        """Two projections, which GGUF may store as one."""
        if not (self.checkpoint.is_gguf and self.checkpoint.has(f"{block}.{joined}.weight")):
            return [self.linear(f"{block}.{name}", x, size) for name, size in sizes.items()]
        both, (first, _) = self.linear(f"{block}.{joined}", x, sum(sizes.values())), sizes.values()
        return [both[:, :first], both[:, first:]]
