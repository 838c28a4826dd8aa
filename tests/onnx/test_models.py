"""Real models, and PyTorch's two exporters, against ONNX Runtime."""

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
