"""A model's weights and settings as its files give them, each fetched only when it is needed."""

from dataclasses import dataclass

from ggjit.caching import cached_property
from ggjit.formats.files import read_json
from ggjit.formats.identify import identify
from ggjit.formats.loading import read_weights
from ggjit.formats.location import Location
from ggjit.formats.weights import Weights
from ggjit.models.settings import Settings


@dataclass
class ModelFiles:
    """Either a GGUF file, or a transformers checkpoint: safetensors beside a config.json."""

    location: Location

    @cached_property
    def is_gguf(self) -> bool:
        # Where the name is enough, a checkpoint can be refused before its weights are downloaded.
        if self.location.file_name is None:
            return self.location.model_name.lower().endswith(".gguf")
        return identify(self.location.model_path) == "gguf"

    @cached_property
    def weights(self) -> Weights:
        return read_weights(self.location)

    @cached_property
    def settings(self) -> Settings:
        if self.is_gguf:
            return Settings(self.location.label, self.weights.metadata)
        if not (path := self.location.folder.fetch("config.json")):
            raise self.location.lacks(
                "a language model needs config.json beside its weights, but this has none; "
                "gg.load_weights reads the tensors alone"
            )
        return Settings(self.location.label, read_json(path))
