"""SmolLM3: a Llama in which some layers, by default every fourth, have no positions."""

from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.models.architectures.llama import Llama


class Smollm3(Llama):
    CONFIG_KEYS: ClassVar[Mapping[str, str]] = {**Llama.CONFIG_KEYS, "attention.rope_pattern": "no_rope_layers"}
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {"rope_theta": 2e6}
    TIED = True

    def has_positions(self, layer: int) -> bool:
        config, key = self.checkpoint.settings, self.checkpoint.key("attention.rope_pattern")
        if key not in config:
            return (layer + 1) % config.size("no_rope_layer_interval", 4) != 0
        if len(marks := config.list_of(key, bool if self.checkpoint.is_gguf else int)) < self.layers:
            raise config.error(f"{key} has {len(marks)} entries for {self.layers} layers")
        return bool(marks[layer])

    def rotated(self, layer: int, name: str, x: gg.Tensor) -> gg.Tensor:
        return super().rotated(layer, name, x) if self.has_positions(layer) else x

    def scale(self, layer: int) -> float:
        return super().scale(layer) if self.has_positions(layer) else float(self.head_dim**-0.5)

    def window(self, layer: int) -> int | None:
        config = self.checkpoint.settings
        by_default = config.flag("use_sliding_window", False) and not self.has_positions(layer)
        usual = "sliding_attention" if by_default else "full_attention"
        is_sliding = self.layer_type(layer, "sliding_attention", usual) == "sliding_attention"
        return config.count("sliding_window", 0) or None if is_sliding else None
