"""Small random models of a dozen families, exported with changing sizes, against PyTorch at two of them.

To save compile time, most are computed on `reference`, and only scheduled for `cpu`.
"""

import numpy as np
import pytest

import ggjit as gg
from benchmarks.onnx_zoo import export
from tests.onnx.writing import normal, random

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
WORDS = LAYERS | {"vocab_size": 50}
SEQ2SEQ = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
SEQ2SEQ |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "vocab_size": 50}
SEQ2SEQ |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)


def ids(size):
    return random.integers(1, 50, (2, size))


def text(size):
    return {"input_ids": (ids(size), 1), "attention_mask": (1 * (np.arange(size) < [[size], [size - 3]]), 1)}


def image(size):
    return {"pixel_values": (normal(1, 3, 32, 4 * size), 3)}


def sound(size):
    return {"input_values": (normal(1, 40 * size), 1)}


FAMILIES = {
    "DebertaV2": (WORDS | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 4}, text),
    "Llama": (WORDS | {"num_key_value_heads": 1}, text),
    "GPT2": ({"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 50}, text),
    "Bloom": ({"hidden_size": 16, "n_layer": 1, "n_head": 2, "vocab_size": 50}, text),
    "T5": (
        {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "vocab_size": 50},
        lambda size: text(size) | {"decoder_input_ids": (ids(size), 1)},
    ),
    "Bart": (SEQ2SEQ, text),
    "Wav2Vec2": (
        LAYERS | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8},
        sound,
    ),
    "Dinov2": (LAYERS | {"image_size": 12, "patch_size": 4}, image),
    "ConvNext": ({"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, image),
    "Segformer": (
        {"num_encoder_blocks": 1, "depths": [1], "sr_ratios": [2], "hidden_sizes": [8], "num_attention_heads": [2]},
        image,
    ),
    "VideoMAE": (
        LAYERS | {"image_size": 8, "patch_size": 4, "num_frames": 4},
        lambda size: {"pixel_values": (normal(size, 4, 3, 8, 8), 0)},
    ),
    "Encodec": (
        {"hidden_size": 8, "num_filters": 2, "upsampling_ratios": [4, 2], "codebook_size": 16, "num_lstm_layers": 1},
        lambda size: {"hidden_states": (normal(1, 8, size), 2)},
    ),
}
COMPILED = {"Dinov2"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_what_pytorch_does(family, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    options, inputs = FAMILIES[family]
    config = getattr(transformers, f"{family}Config")(**options, initializer_range=0.3)
    module = transformers.AutoModel.from_config(config).eval()
    if family == "Encodec":  # its decoder has an LSTM and transposed convolutions
        module = module.decoder
        module.config = config
    feeds = [{name: array for name, (array, _) in inputs(size).items()} for size in (9, 14)]
    axes = {name: {axis: "size"} for name, (_, axis) in inputs(9).items()}
    *_, (last, (_, axis)) = inputs(9).items()
    least, most = (feed[last].shape[axis] for feed in feeds)
    path = export(module, feeds[0], axes, tmp_path / "model.onnx", dynamo=False)
    graph = gg.load_onnx(path, {"size": gg.Dim("size", min=least, max=most)})
    assert {step.device.name for step in gg.schedule(graph, devices=["cpu"]).steps} == {"cpu"}
    plan = gg.compile(graph, devices=["cpu" if family in COMPILED else "reference"])
    for feed in feeds:
        want = module(**{name: torch.from_numpy(array) for name, array in feed.items()})[0].detach().numpy()
        [got] = plan(**feed).values()
        assert got.shape == want.shape
        assert np.sum((got - want) ** 2, dtype=float) <= 1e-9 * np.sum(want**2, dtype=float)
