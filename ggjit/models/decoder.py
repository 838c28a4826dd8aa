"""What all architectures share: embeddings, a stack of pre-normalised residual blocks, and logits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import ggjit as gg
from ggjit.models.batch import Batch
from ggjit.models.checkpoint import Checkpoint


class Decoder(ABC):
    """Settings and weights go by their GGUF names. The class attributes say how transformers differs."""

    CONFIG_KEYS: ClassVar[Mapping[str, str]]  # GGUF's name for a setting → its names in config.json
    CONFIG_DEFAULTS: ClassVar[Mapping[str, Any]] = {}  # for keys that config.json may leave out
    WEIGHT_NAMES: ClassVar[
        Mapping[str, str]
    ]  # a dotted part of a GGUF tensor name, or its last two → transformers' part
    DERIVED: ClassVar[tuple[str, ...]] = ()  # endings of stored tensors that follow from the settings
    TRANSPOSED: ClassVar[bool] = False  # transformers stores the blocks' matrices as (in, out)
    BIASED: ClassVar[tuple[str, ...]] = ()  # beginnings of the layers that have a bias, unless the config says
    FFN_NORM: ClassVar[str] = "ffn_norm"  # GGUF's name for the norm before the feed-forward layer
    VARIED: ClassVar[bool] = False  # its layers may differ in size
    TIED: ClassVar[bool] = False  # the default of `tie_word_embeddings`

    def __init__(self, checkpoint: Checkpoint, batch: Batch) -> None:
        self.checkpoint = checkpoint
        self.batch = batch
        self.linear = checkpoint.linear
        self.layers = checkpoint.size("block_count")
        self.width = checkpoint.size("embedding_length")
        self.heads = checkpoint.size("attention.head_count")
        self.tied = checkpoint.flag("tie_word_embeddings", default=self.TIED or checkpoint.is_gguf)
        is_under_head = self.tied and checkpoint.has("output.weight") and not checkpoint.has("token_embd.weight")
        self.has_head = not self.tied or (checkpoint.has("output.weight") and not is_under_head)
        self.embeddings = checkpoint.matrix("output.weight" if is_under_head else "token_embd.weight", None, self.width)
        checkpoint.require("attention.causal", True)

    def logits(self) -> gg.Tensor:
        """The logits of the batch's wanted rows, shaped (rows, vocabulary)."""
        h, rows = self.embed(), self.batch.rows
        for layer in range(self.layers):
            with gg.scope(f"layer.{layer}"):
                attended = self.attention(layer, self.norm(f"blk.{layer}.attn_norm", h))
                if layer == self.layers - 1:  # the cache is written, so only the wanted rows go on
                    h, attended = gg.take(h, rows, axis=0), gg.take(attended, rows, axis=0)
                h = self.finish_block(layer, h, attended)
        h = self.norm("output_norm", h)
        if not self.has_head:
            return gg.linear(h, self.embeddings)
        return self.linear("output", h, int(self.embeddings.shape[0]))

    def embed(self) -> gg.Tensor:
        return gg.take(self.embeddings, self.batch.tokens, axis=0).astype("float32")

    def finish_block(self, layer: int, h: gg.Tensor, attended: gg.Tensor) -> gg.Tensor:
        """The rest of a block, in which each row is computed alone."""
        h = self.residual(h, self.linear(f"blk.{layer}.{self.output_name(layer)}", attended, self.width))
        return self.residual(h, self.feed_forward(layer, self.norm(f"blk.{layer}.{self.FFN_NORM}", h)))

    def output_name(self, layer: int) -> str:
        """That of the projection after attention."""
        return "attn_output"

    def residual(self, h: gg.Tensor, branch: gg.Tensor) -> gg.Tensor:
        return h + branch

    @abstractmethod
    def attention(self, layer: int, x: gg.Tensor) -> gg.Tensor:
        """The heads' results side by side, before the output projection."""

    @abstractmethod
    def feed_forward(self, layer: int, x: gg.Tensor) -> gg.Tensor: ...

    @abstractmethod
    def norm(self, name: str, x: gg.Tensor) -> gg.Tensor: ...
