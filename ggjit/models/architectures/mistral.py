"""Mistral: Llama with a sliding window."""

from ggjit.models.architectures.llama import Llama


class Mistral(Llama):
    def window(self, layer: int) -> int | None:
        config = self.checkpoint.settings
        kinds = config.list_of("layer_types", str, [])
        if layer < len(kinds) and kinds[layer] == "full_attention":
            return None
        return config.limit("sliding_window", default=4096)
