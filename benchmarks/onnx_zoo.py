"""Trained ONNX models of nine kinds, with bounds and two calls for each. It needs the `oracles` extra.

The hub has ONNX files of the voices and of the int8 MiniLM. PyTorch exports the others, once, with changing sizes.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import NodeProto

import ggjit as gg
from benchmarks.onnx_models import SENTENCE_DIMS, kept_in

Inputs = dict[str, np.ndarray]


class Model(NamedTuple):
    repository: str
    dims: dict
    calls: dict[str, Inputs]
    """By a label. The benchmark times the last."""
    axes: dict[str, dict[int, str]] | None = None
    """The axes that change, for the exporter."""
    file: str | None = None
    magnifies: Callable[[NodeProto], bool] | None = None
    """Whether a node magnifies the rounding errors in its first input, so that two runtimes part ways there."""


random = np.random.default_rng(0)


def _ids(*shape: int) -> np.ndarray:
    return random.integers(1000, 30000, shape)


def _normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def _text(*shape: int) -> Inputs:
    return {"input_ids": _ids(*shape), "attention_mask": np.ones(shape, np.int64)}


def _phonemes(count: int) -> np.ndarray:
    return np.pad(random.integers(14, 60, (1, count - 2)), [(0, 0), (1, 1)])


def _calls(label: str, make: Callable[..., Inputs], *sizes: tuple[int, ...]) -> dict[str, Inputs]:
    return {label.format(*each): make(*each) for each in sizes}


def _images(*sizes: tuple[int, int]) -> dict[str, Inputs]:
    return _calls("{} × {} pixels", lambda *sides: {"pixel_values": _normal(1, 3, *sides)}, *sizes)


_TEXT_AXES = {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "attention_mask")}
_IMAGE_AXES = {"pixel_values": {2: "height", 3: "width"}}
_SIDES = {name: gg.Dim(name, min=64, max=512) for name in ("height", "width")}

ZOO = {
    "bert": Model(
        "google-bert/bert-base-uncased",
        {"batch": 4, "tokens": 128},
        _calls("{} × {} tokens", _text, (2, 19), (1, 128)),
        _TEXT_AXES,
    ),
    "t5": Model(
        "google-t5/t5-small",
        {"batch": 4, "tokens": 128, "decoded": 64},
        _calls(
            "{} × ({} + {}) tokens",
            lambda batch, tokens, decoded: _text(batch, tokens) | {"decoder_input_ids": _ids(batch, decoded)},
            (2, 19, 5),
            (1, 128, 32),
        ),
        _TEXT_AXES | {"decoder_input_ids": {0: "batch", 1: "decoded"}},
    ),
    "dinov2": Model("facebook/dinov2-small", _SIDES, _images((112, 154), (224, 224)), _IMAGE_AXES),
    "detr": Model("facebook/detr-resnet-50", _SIDES, _images((130, 200), (384, 384)), _IMAGE_AXES),
    "whisper": Model(
        "openai/whisper-tiny",
        {"decoded": 64},
        _calls(
            "30 s and {} tokens",
            lambda decoded: {"input_features": _normal(1, 80, 3000), "decoder_input_ids": _ids(1, decoded)},
            (5,),
            (32,),
        ),
        {"input_features": {}, "decoder_input_ids": {1: "decoded"}},
    ),
    "wav2vec2": Model(
        "facebook/wav2vec2-base-960h",
        {"samples": gg.Dim("samples", min=400, max=80_000)},
        _calls("{:,} samples", lambda count: {"input_values": _normal(1, count)}, (9001,), (32_000,)),
        {"input_values": {1: "samples"}},
    ),
    "piper": Model(
        "rhasspy/piper-voices",
        {"batch_size": 1, "phonemes": gg.Dim("phonemes", min=5, max=256), "computed": 1024},
        _calls(
            "{} phonemes",
            lambda count: {  # with no noise, so that two runtimes can agree
                "input": _phonemes(count),
                "input_lengths": np.array([count]),
                "scales": np.array([0, 1, 0], np.float32),
            },
            (17,),
            (100,),
        ),
        file="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        magnifies=lambda node: node.op_type == "ConvTranspose",  # each stage of the vocoder, up to tenfold
    ),
    "kokoro": Model(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        {"sequence_length": 128, "computed": 512},
        _calls(
            "{} phonemes",
            lambda count: {"input_ids": _phonemes(count), "style": _normal(1, 256) / 8, "speed": np.ones(1, "f")},
            (7,),
            (24,),
        ),
        file="onnx/model.onnx",
        # They lead to the sines of huge angles, and to the phases of STFT bins that hold only rounding errors.
        magnifies=lambda node: node.name.endswith(("/l_sin_gen/Sin", "/generator/Transpose_3")),
    ),
    "minilm-int8": Model(
        "Xenova/all-MiniLM-L6-v2",
        SENTENCE_DIMS,
        _calls(
            "{} × {} tokens",
            lambda *shape: _text(*shape) | {"token_type_ids": np.zeros(shape, np.int64)},
            (1, 16),
            (8, 128),
        ),
        file="onnx/model_quantized.onnx",
        magnifies=lambda node: node.op_type == "DynamicQuantizeLinear",
    ),
}


def _detr_options() -> dict:
    """DETR's checkpoint names its ResNet's weights as timm does. With these options it needs only transformers."""
    import transformers

    names = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
    }
    for stage in range(4):
        old, new = rf"layer{stage + 1}\.(\d+)\.", rf"encoder.stages.{stage}.layers.\1."
        for number, (short, long) in enumerate([("conv", "convolution"), ("bn", "normalization")]):
            names[rf"{old}downsample\.{number}"] = f"{new}shortcut.{long}"
            names |= {f"{old}{short}{layer + 1}": f"{new}layer.{layer}.{long}" for layer in range(3)}
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone)
    return {"config": config, "key_mapping": names}


def export(model, inputs: Inputs, axes: dict[str, dict[int, str]], path: Path, dynamo: bool = True) -> Path:
    """Writes a transformers model as a graph from these inputs to its first output."""
    import torch

    class First(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values):
            return self.model(**dict(zip(inputs, values, strict=True)))[0]

    model.config.use_cache = False
    sizes = {"dynamic_shapes": [tuple(axes.values())]} if dynamo else {"dynamic_axes": axes}
    example = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(First().eval(), example, path, input_names=[*inputs], dynamo=dynamo, verbose=False, **sizes)
    return path


def path_of(name: str, folder: Path) -> Path:
    """Downloads the model, or exports it unless the folder has it already."""
    model = ZOO[name]
    if model.file:
        return Path(hf_hub_download(model.repository, model.file))

    def write(path: Path) -> None:
        import transformers

        options = _detr_options() if name == "detr" else {}
        module, report = transformers.AutoModel.from_pretrained(model.repository, output_loading_info=True, **options)
        assert not [key for key in report["missing_keys"] if "masked_spec" not in key], report
        export(
            module, next(iter(model.calls.values())), model.axes, path, dynamo=name != "t5"
        )  # the newer one fails on T5

    return kept_in(folder, name, write)
