"""Gemma 4: Gemma 3 with wider heads in its full layers, shared caches, an input for each layer, and perhaps experts."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.caching import cached_property
from ggjit.models.architectures.gemma3_text import Gemma3Text
from ggjit.models.batch import Batch, Cache
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.experts import mixture, route
from ggjit.models.settings import Settings


class Gemma4Text(Gemma3Text):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {
        **Gemma3Text.CONFIG_KEYS,
        "attention.key_length_swa": "head_dim",
        "attention.shared_kv_layers": "num_kv_shared_layers",
        "embedding_length_per_layer_input": "hidden_size_per_layer_input",
        "expert_count": "num_experts",
        "expert_used_count": "top_k_experts",
        "expert_feed_forward_length": "moe_intermediate_size",
    }
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **Gemma3Text.CONFIG_DEFAULTS,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}},
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        **Gemma3Text.WEIGHT_NAMES,
        "per_layer_token_embd": "model.embed_tokens_per_layer",
        "per_layer_model_proj": "model.per_layer_model_projection",
        "per_layer_proj_norm": "model.per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale": "layer_scalar",
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_gate_up_exps": "experts.gate_up_proj",
        "ffn_down_exps": "experts.down_proj",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
    }
    GAINS_FROM_ONE = False
    VARIED = True

    def __init__(self, checkpoint: Checkpoint, batch: Batch) -> None:
        super().__init__(checkpoint, batch)
        config, key = checkpoint.settings, checkpoint.key
        self.first_shared = self.layers - config.count(key("attention.shared_kv_layers"), 0)
        self.input_width = config.count(key("embedding_length_per_layer_input"), 0)
        self.has_experts = config.flag("enable_moe_block", checkpoint.is_gguf and key("expert_count") in config)
        self.caches: dict[bool, Cache] = {}

    @cached_property
    def full_layers(self) -> Settings:
        """What config.json says of the layers that see everything. It may change only their heads."""
        config = self.checkpoint.settings
        if "per_layer_config" not in config:
            heads = config.values.get("num_global_key_value_heads") if config.flag("attention_k_eq_v", False) else None
            return Settings(
                config.origin, {"head_dim": config.size("global_head_dim", 512), "num_key_value_heads": heads}
            )
        given = {name.lstrip("0"): value for name, value in config.section("per_layer_config").values.items()}
        own = Settings(config.origin, given).section(str(self.layers - 1).lstrip("0"))
        wanted = {str(layer).lstrip("0"): own.values for layer in range(self.layers) if not self.is_sliding(layer)}
        if (given and given != wanted) or own.values.keys() - {"head_dim", "num_key_value_heads"}:
            raise config.error("per_layer_config may only give all full layers one head_dim and num_key_value_heads")
        return own

    def is_sliding(self, layer: int) -> bool:
        return layer < self.layers - 1 and super().is_sliding(layer)

    def head_size(self, is_sliding: bool) -> int:
        if is_sliding:
            return self.checkpoint.size("attention.key_length_swa")
        return self.head_dim if self.checkpoint.is_gguf else self.full_layers.size("head_dim", self.head_dim)

    def hidden_width(self, layer: int) -> int:
        is_double = layer >= self.first_shared and self.checkpoint.settings.flag("use_double_wide_mlp", False)
        return super().hidden_width(layer) * (1 + is_double)

    def embed(self) -> gg.Tensor:
        h, width = super().embed(), self.layers * self.input_width
        if width:
            table = self.checkpoint.matrix("per_layer_token_embd.weight", None, width)
            own, projected = gg.take(table, self.batch.tokens, axis=0), self.linear("per_layer_model_proj", h, width)
            shape = self.batch.length, self.layers, self.input_width
            normal = self.norm("per_layer_proj_norm", (projected / math.sqrt(self.width)).reshape(shape))
            self.inputs = (normal + own.astype("float32").reshape(shape) * math.sqrt(self.input_width)) / math.sqrt(2)
        return h

    def attention(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        checkpoint, name, is_sliding = self.checkpoint, f"blk.{layer}.attn", self.is_sliding(layer)

        def project(part: str, heads: int) -> gg.Tensor:
            return self.batch.split_heads(self.linear(f"{name}_{part}", x, heads * self.head_size(is_sliding)), heads)

        q = self.rotated(layer, f"{name}_q", project("q", self.heads))
        if layer < self.first_shared:
            heads = checkpoint.size("attention.head_count_kv", self.heads, layer)
            heads = heads if is_sliding or checkpoint.is_gguf else self.full_layers.size("num_key_value_heads", heads)
            lacks_values = checkpoint.is_gguf and not checkpoint.has(f"{name}_v.weight")
            k = project("k", heads)
            v = (
                k
                if not is_sliding and checkpoint.settings.flag("attention_k_eq_v", lacks_values)
                else project("v", heads)
            )
            k, v = self.rotated(layer, f"{name}_k", k), gg.rms_norm(v, eps=self.eps)
            self.caches[is_sliding] = self.batch.cache(k, v, self.window(layer))
        elif is_sliding in self.caches:
            checkpoint.ignore(f"{name}_k.", f"{name}_v.", f"{name}_k_norm.")
        else:
            raise checkpoint.settings.error(f"{checkpoint.key('attention.shared_kv_layers')} leaves a layer no cache")
        return self.batch.attend_to(q, self.caches[is_sliding], scale=1)

    def finish_block(self, layer: int, h: gg.Tensor, attended: gg.Tensor) -> gg.Tensor:
        h, block = super().finish_block(layer, h, attended), f"blk.{layer}"
        if self.input_width:
            own = self.inputs[:, layer]
            own = gg.take(own, self.batch.rows, axis=0) if layer == self.layers - 1 else own
            gated = self.activation(self.linear(f"{block}.inp_gate", h, self.input_width)) * own
            h = h + self.norm(f"{block}.post_norm", self.linear(f"{block}.proj", gated, self.width))
        return h * self.checkpoint.floats(f"{block}.layer_output_scale.weight", 1)

    def branch(self, layer: int, h: gg.Tensor) -> gg.Tensor:
        dense, checkpoint, block = super().branch(layer, h), self.checkpoint, f"blk.{layer}"
        if not self.has_experts:
            return dense
        gains = checkpoint.floats(f"{block}.ffn_gate_inp.scale", self.width) / math.sqrt(self.width)
        shares, chosen = route(checkpoint, layer, gg.rms_norm(h, gains, eps=self.eps))
        shares = shares * gg.take(
            checkpoint.floats(f"{block}.ffn_down_exps.scale", checkpoint.size("expert_count")), chosen
        )
        x, size = self.norm(f"{block}.pre_ffw_norm_2", h), checkpoint.size("expert_feed_forward_length")
        routed = mixture(checkpoint, layer, x, (shares, chosen), size, self.activation)
        return self.norm(f"{block}.post_ffw_norm_1", dense) + self.norm(f"{block}.post_ffw_norm_2", routed)
