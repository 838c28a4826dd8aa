"""Fetches or exports the ONNX models that the benchmark and the tests run. It needs the `oracles` extra."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

SENTENCE_DIMS = {"batch_size": 8, "sequence_length": 128}


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def classifier(name: str):
    """A transformers model: "resnet50" and "vit" are trained, and "mobilenetv2" has random weights."""
    import torch
    import transformers

    if name != "mobilenetv2":
        repository = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}[name]
        return transformers.AutoModelForImageClassification.from_pretrained(repository)
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():  # with statistics from one batch, its activations neither vanish nor explode
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def export(model, path: Path, side: int = 224, **options) -> Path:
    """Writes an image classifier as a graph from "pixels" to "logits", for one image unless `options` say more."""
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, pixels):
            return self.model(pixel_values=pixels).logits

    pixels = torch.zeros(2 if "dynamic_shapes" in options else 1, 3, side, side)
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(Logits().eval(), (pixels,), path, verbose=False, **names, **options)
    return path


def kept_in(folder: Path, name: str, write: Callable[[Path], object]) -> Path:
    """The path of a model, which is written unless the folder has it already."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            write(Path(scratch, path.name))
            for part in sorted(Path(scratch).iterdir(), reverse=True):  # the weights first
                shutil.move(part, folder / part.name)
    return path


def exported(name: str, folder: Path) -> Path:
    """The path of a classifier."""
    return kept_in(folder, name, lambda path: export(classifier(name), path))
