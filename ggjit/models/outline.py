"""Builds a model's graph without its weights, from a GGUF file's header or a checkpoint's config.json."""

import os

import ggjit as gg
from ggjit.caching import cached_property
from ggjit.errors import NotFoundError
from ggjit.formats.folders import LocalFolder
from ggjit.formats.gguf import read_gguf
from ggjit.formats.location import Location, open_model
from ggjit.formats.weights import Weights
from ggjit.models.batch import Batch
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.loading import context_of
from ggjit.models.source import ModelFiles

_DTYPES = ("float32", "float16", "bfloat16")


class _Headers(ModelFiles):
    """A GGUF file may end anywhere after its header. A checkpoint's weights count only if they are on this disk."""

    @cached_property
    def has_weights(self) -> bool:
        if self.location.file_name == "config.json":
            return False
        try:
            return self.location.model_name.lower().endswith(".gguf") or isinstance(self.location.folder, LocalFolder)
        except NotFoundError:
            return False

    @cached_property
    def is_gguf(self) -> bool:
        return self.has_weights and super().is_gguf

    @cached_property
    def weights(self) -> Weights:
        if self.is_gguf:
            return read_gguf(self.location.model_path, self.location.folder, may_be_cut=True)
        return super().weights


class _FromConfig(Checkpoint):
    """Has a placeholder for each weight that the settings imply."""

    def has(self, name: str) -> bool:
        if name.endswith(".bias"):
            layer = name.split(".")[-2]
            flag = "attention_bias" if layer.startswith("attn") else "mlp_bias"
            return name != "output.bias" and self.settings.flag(flag, layer.startswith(self.architecture.BIASED))
        return name != "output.weight"

    def check_all_used(self) -> None:
        pass

    def mxfp4(self, name: str, count: int, rows: int, columns: int) -> gg.Tensor:
        return gg.placeholder((count, rows, columns), "mxfp4").named(name)

    def _stored_name(self, name: str) -> str:
        return name

    def _take(self, name: str, shape: tuple[int | None, ...]) -> gg.Tensor:
        rows = self.size("context_length") if name.startswith("position") else self.settings.size("vocab_size")
        named = (self.settings.values.get(key) for key in ("dtype", "torch_dtype"))
        dtype = next((each for each in named if each in _DTYPES), "float32")
        return gg.placeholder([rows if size is None else size for size in shape], dtype).named(name)


def outline(
    path_or_repo: str | os.PathLike[str], context: int | None, quantize: str | None, balance: bool, revision: str | None
) -> tuple[gg.Graph, int]:
    """The graph that `load` would compile, and the length of its context."""

    def read(location: Location) -> tuple[gg.Graph, int]:
        source = _Headers(location)
        checkpoint = (Checkpoint if source.has_weights else _FromConfig)(source, quantize)
        length = context_of(checkpoint, context)
        batch = Batch(length, balance, "float16")
        graph = batch.graph(checkpoint.architecture(checkpoint, batch).logits())
        checkpoint.check_all_used()
        return graph, length

    return open_model(path_or_repo, revision, read)
