"""Small random models of a dozen families, through `torch.compile`, against eager PyTorch."""

import pytest

import ggjit as gg

pytestmark = pytest.mark.full

LAYER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
WORDS = {**LAYER, "vocab_size": 99}
PAIR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
PAIR |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
BACKBONE = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
FAMILIES = {
    "bert": ("text", WORDS),
    "deberta-v2": (
        "text",
        {**WORDS, "relative_attention": True, "position_buckets": 8, "pos_att_type": ["c2p", "p2c"]},
    ),
    "llama": ("text", {**WORDS, "num_key_value_heads": 1}),
    "gpt2": ("text", {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 99}),
    "t5": ("pair", {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2, "vocab_size": 99}),
    "whisper": ("speech", {**PAIR, "max_source_positions": 20, "num_mel_bins": 8, "vocab_size": 99, "pad_token_id": 0}),
    "wav2vec2": ("sound", {**LAYER, "conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3]}),
    "dinov2": ("image", {**LAYER, "image_size": 24, "patch_size": 8}),
    "swin": ("image", {"embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4, "image_size": 32}),
    "convnext": ("image", {"num_stages": 2, "hidden_sizes": [16, 24], "depths": [1, 1]}),
    "segformer": ("image", {"num_encoder_blocks": 1, "depths": [1], "hidden_sizes": [16], "sr_ratios": [2]}),
    "detr": ("image", {**PAIR, "num_queries": 5, "backbone_config": BACKBONE}),
}
DYNAMIC = "bert", "llama", "wav2vec2"  # PyTorch takes up to two minutes to trace the others with symbolic sizes


def inputs(torch, kind, larger):
    batch, ids = 2 + larger, torch.randint(3, 99, (2 + larger, 9 + 4 * larger))
    mask = (torch.arange(ids.shape[1]) < 7 + torch.arange(batch)[:, None]).long()
    return {
        "text": {"input_ids": ids, "attention_mask": mask},
        "pair": {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": ids[:, 4:].clone()},
        "speech": {"input_features": torch.randn(batch, 8, 40), "decoder_input_ids": ids},
        "sound": {"input_values": torch.randn(batch, 400 + 77 * larger)},
        "image": {"pixel_values": torch.randn(batch, 3, 32, 32 + 16 * larger)},
    }[kind]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_eager_pytorchs_results_and_needs_no_slow_device(torch, compiled, plans, family):
    from transformers import AutoConfig, AutoModel

    kind, settings = FAMILIES[family]
    model = AutoModel.from_config(AutoConfig.for_model(family, **settings)).eval()
    ours = compiled(model, dynamic=family in DYNAMIC, devices=["cpu" if family == "bert" else "reference"])
    for larger in (False, True) if family in DYNAMIC else (False,):
        given = inputs(torch, kind, larger)
        torch.testing.assert_close(*(each(**given).last_hidden_state for each in (ours, model)), rtol=1e-4, atol=1e-4)
    [plan] = plans
    assert gg.schedule(plan.graph, devices=["cpu"]).steps  # it raises if `cpu` lacks a node
