"""A model that ggjit would get wrong is refused, and one that it can run is fetched with care."""

import numpy as np
import pytest

from ggjit.errors import ArgumentError, FormatError, NotFoundError
from ggjit.models import load, load_tokenizer
from tests.models.tiny import TinyLlama

REFUSALS = [
    ("safetensors", {"model_type": "mamba"}, "model_type is 'mamba', which is not a known architecture"),
    ("safetensors", {"model_type": "__init__"}, "not a known architecture"),
    ("safetensors", {"hidden_act": "gelu"}, "'gelu', which is not a known activation"),
    ("safetensors", {"rope_scaling": {"type": "dynamic"}}, "'dynamic', which is not a known RoPE scaling"),
    ("safetensors", {"rope_parameters": {"rope_type": "longrope"}}, "not a known RoPE scaling"),
    ("safetensors", {"rope_scaling": {"rope_type": "linear"}}, "factor is missing"),
    ("safetensors", {"partial_rotary_factor": 0.5}, "RoPE turns 8 of a head's 16 features"),
    ("safetensors", {"hidden_size": "64"}, "hidden_size is '64', which is not a positive integer"),
    ("safetensors", {"head_dim": 2**40}, "RoPE needs an even number from 2 to"),
    ("safetensors", {"num_hidden_layers": 10**9}, "no tensor named 'model.layers.2.input_layernorm.weight'"),
    ("gguf", {"llama.rope.scaling.type": "longrope"}, "'longrope', which is not a known RoPE scaling"),
    ("safetensors", {"rope_parameters": {"full_attention": {}}}, "settings of its own for 'full_attention'"),
    ("safetensors", {"rope_theta": 1}, "base is 1.0; it must be above 1"),
    ("safetensors", {"model_type": "mistral", "sliding_window": -1}, "sliding_window is -1"),
    ("gguf", {"llama.rope.scaling.factor": -2.0}, "llama.rope.scaling.factor is -2.0"),
    ("gguf", {"llama.rope.scaling.yarn_ext_factor": 0.5}, "is 0.5; only 1 is supported"),
    ("gguf", {"llama.attention.causal": False}, "llama.attention.causal is False; only True is supported"),
    ("gguf", {"llama.rope.dimension_count": 8}, "RoPE turns 8 of a head's 16 features"),
    ("gguf", {"tokenizer.ggml.pre": "novel"}, "'novel', which is not a known pre-tokenizer"),
    ("gguf", {"llama.block_count": None}, "llama.block_count is missing"),
    ("gguf", {"llama.attention.head_count": 0}, "is 0, which is not a positive integer"),
    ("gguf", {"llama.block_count": 1}, "no use for 'blk.1.attn_norm.weight', .* and 6 more"),
    ("gguf", {"llama.feed_forward_length": 32}, r"has shape \(96, 64\), but the settings imply \(32, 64\)"),
]


@pytest.mark.parametrize(("saved_as", "changes", "message"), REFUSALS)
def test_unknown_or_inconsistent_settings_are_refused(tmp_path, saved_as, changes, message):
    with pytest.raises(FormatError, match=message):
        load(TinyLlama().save(tmp_path, saved_as, **changes))


def test_an_unknown_gguf_architecture_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(FormatError, match=r"'mamba', which is not a known architecture \(.*llama"):
        load(TinyLlama().save_gguf(tmp_path, architecture="mamba"))


def test_a_weight_that_the_model_does_not_use_is_refused(tmp_path, form):
    tiny = TinyLlama()
    tiny.weights["model.layers.0.self_attn.q_norm.weight"] = np.ones(16, np.float32)
    with pytest.raises(FormatError, match=r"llama has no use for '.*q_norm\.weight'"):
        load(tiny.save(tmp_path, form))


def test_an_untied_checkpoint_needs_its_output_matrix(tmp_path):
    with pytest.raises(FormatError, match=r"no tensor named 'lm_head\.weight'"):
        load(TinyLlama(tie_word_embeddings=True).save_checkpoint(tmp_path, {"tie_word_embeddings": False}))


def test_integer_weights_are_refused(tmp_path):
    tiny = TinyLlama()
    tiny.weights["model.norm.weight"] = np.ones(64, np.int32)
    with pytest.raises(FormatError, match="is int32; a weight must be float or quantised"):
        load(tiny.save_checkpoint(tmp_path))


def test_safetensors_need_a_config(tmp_path):
    (TinyLlama().save_checkpoint(tmp_path) / "config.json").unlink()
    with pytest.raises(NotFoundError, match=r"needs config\.json beside its weights"):
        load(tmp_path / "model.safetensors")


def test_a_model_without_a_tokenizer_gives_logits_but_no_text(tmp_path):
    (TinyLlama().save_checkpoint(tmp_path) / "tokenizer.json").unlink()
    model = load(tmp_path)
    assert model.logits([5]).shape == (model.vocabulary,)
    with pytest.raises(NotFoundError, match="without a tokenizer"):
        model.generate("Rivers")
    with pytest.raises(NotFoundError, match=r"there is no tokenizer\.json"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 0}, "context is 0; it must be an integer, 1 or more"),
        ({"context": 2.5}, "context is 2.5"),
        ({"quantize": "float16"}, "quantize is 'float16'; it must be one of q8_0, "),
        ({"quantize": "q4_k"}, "quantize is 'q4_k'; it must be one of q8_0, "),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(ArgumentError, match=message):
        load(TinyLlama().save_gguf(tmp_path), **options)


@pytest.mark.parametrize(("trained", "context"), [(64, 64), (131072, 4096)])
def test_the_default_context_is_the_trained_one_up_to_4096(tmp_path, form, trained, context):
    path = TinyLlama(max_position_embeddings=trained).save(tmp_path, form)
    assert load(path, devices=["reference"]).context == context


def test_a_tokenizer_from_the_hub_downloads_no_weights(hub):
    TinyLlama().save_checkpoint(hub.folder)
    load_tokenizer("owner/name")
    assert hub.downloaded == {"tokenizer.json", "config.json"}


def test_a_model_that_was_loaded_once_has_its_chat_template_offline(hub):
    TinyLlama().save_checkpoint(hub.folder)
    (hub.folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    load_tokenizer("owner/name")
    hub.failure = 503, {}
    assert "Hello" in load_tokenizer("owner/name").chat_template.render([{"role": "user", "content": "Hello"}])
    with pytest.raises(NotFoundError, match=r"no GGUF or safetensors file here \(this is an earlier download"):
        load("owner/name")


def test_an_unknown_architecture_is_refused_before_its_weights_are_downloaded(hub):
    TinyLlama(model_type="mamba").save_checkpoint(hub.folder)
    with pytest.raises(FormatError, match="not a known architecture"):
        load("owner/name")
    assert hub.downloaded == {"config.json"}


def test_a_flag_that_is_neither_true_nor_false_is_refused(tmp_path):
    model = load(TinyLlama().save_gguf(tmp_path), devices=["reference"])
    with pytest.raises(ArgumentError, match="balance"):
        load("missing.gguf", balance="banana")
    with pytest.raises(ArgumentError, match="all"):
        model.logits([1], all="banana")
    with pytest.raises(ArgumentError, match="add_special"):
        model.tokenizer.encode("a", add_special="banana")
