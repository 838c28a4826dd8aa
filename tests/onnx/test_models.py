"""Real models, and PyTorch's two exporters, against ONNX Runtime."""

import warnings
from collections import Counter

import numpy as np
import pytest

import ggjit as gg
from benchmarks import onnx_models

pytestmark = pytest.mark.full
random = np.random.default_rng(0)


def fused_ops(path, feeds, dims=None):
    """Checks one plan on each feed, and counts its ops."""
    import onnxruntime

    plan = gg.compile(gg.load_onnx(path, dims), strict=True)
    assert "reference" not in {step.device.name for step in plan.steps}
    session = onnxruntime.InferenceSession(path)
    for feed in feeds:
        [got], [want] = plan(**feed).values(), session.run(None, feed)
        assert got.shape == want.shape
        assert np.sum((got - want) ** 2, dtype=float) <= 1e-9 * np.sum(want**2, dtype=float)  # both sides round
    return Counter(node.op for step in plan.steps for node in step.nodes)


def images(count, side):
    return {"pixels": random.standard_normal((count, 3, side, side), np.float32)}


def padded(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = random.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def test_minilm_on_padded_batches():
    feeds = padded(1), padded(3, 0), padded(16, 5, 11), padded(128, 1, 77)
    ops = fused_ops(onnx_models.minilm(), feeds, onnx_models.SENTENCE_DIMS)
    assert (ops["attention"], ops["layer_norm"], ops["gelu"], ops["softmax"]) == (6, 13, 6, 0)


@pytest.mark.parametrize(("name", "convolutions"), [("resnet50", 53), ("mobilenetv2", 52)])
def test_a_convolutional_network_from_the_older_exporter(name, convolutions, tmp_path):
    path = onnx_models.export(onnx_models.classifier(name), tmp_path / "model.onnx", dynamo=False)
    assert fused_ops(path, [images(1, 224)])["conv2d"] == convolutions


def test_a_vision_transformer_with_a_changing_batch(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=10, initializer_range=0.2, **sizes)
    model = transformers.ViTForImageClassification(config)
    path = onnx_models.export(model, tmp_path / "model.onnx", side=32, dynamic_shapes=[{0: "batch"}])
    ops = fused_ops(path, [images(1, 32), images(3, 32)], {"batch": 4})
    assert (ops["attention"], ops["layer_norm"], ops["gelu"]) == (2, 5, 2)


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_minilm_from_the_float16_converter(keep_io_types):
    import onnx
    import onnxruntime
    from onnxruntime.transformers.float16 import convert_float_to_float16

    proto = convert_float_to_float16(onnx.load(onnx_models.minilm()), keep_io_types=keep_io_types)
    feed = padded(16, 5, 11)
    [got] = gg.compile(gg.load_onnx(proto, onnx_models.SENTENCE_DIMS), strict=True)(**feed).values()
    [want] = onnxruntime.InferenceSession(onnx_models.minilm()).run(None, feed)
    assert got.dtype == (np.float32 if keep_io_types else np.float16)
    assert np.sum((got - want) ** 2, dtype=float) <= 1e-4 * np.sum(want**2, dtype=float)


@pytest.mark.parametrize("opset", [9, 10, 11, 17])
def test_sizes_that_pytorch_halves_through_floats(opset, tmp_path):
    import torch

    class Halving(torch.nn.Module):
        def forward(self, x):
            doubled = torch.nn.functional.interpolate(x, scale_factor=2.0)
            if opset < 11:  # Slice and Resize could not yet take changing sizes
                return doubled.reshape(1, 4, -1, (doubled.shape[3] / 2).long())
            return torch.nn.functional.interpolate(
                doubled[..., : (x.shape[3] / 2).long()], scale_factor=(0.5, 1.0), recompute_scale_factor=True
            )

    path, names = tmp_path / "model.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {2: "H", 3: "W"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Halving(), (torch.zeros(1, 2, 6, 6),), path, dynamo=False, opset_version=opset, **names)
    feeds = [{"x": random.standard_normal((1, 2, *sides), np.float32)} for sides in [(2, 2), (7, 9), (16, 12)]]
    fused_ops(path, feeds, {name: gg.Dim(name, min=2, max=16) for name in "HW"})
