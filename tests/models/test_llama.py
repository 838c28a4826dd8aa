"""Llama, Mistral and Qwen give the logits of a float64 NumPy version, from either file format."""

import gguf
import ml_dtypes
import numpy as np
import pytest

from ggjit.models import load
from ggjit.models.checkpoint import ENCODABLE
from tests.formats.writers import write_sharded_safetensors
from tests.models.numpy_llama import relative_error
from tests.models.tiny import LINEAR, LLAMA3, YARN, TinyLlama

TOKENS = np.random.default_rng(1).integers(271, size=600).tolist()
PROMPT = TOKENS[:13]
FLOAT16_CACHE = 1e-5  # the error that rounding keys and values leaves
ROUNDED_ACTIVATIONS = 2e-3  # the bound of 1e-4 for one product, over the 15 products of two layers

VARIANTS = {
    "tied embeddings": {"tie_word_embeddings": True},
    "ungrouped heads": {"num_key_value_heads": 4},
    "heads wider than the model": {"head_dim": 24},
    "biases": {"attention_bias": True},
    "linear rope": {"rope_scaling": LINEAR},
    "llama3 rope": {"rope_scaling": LLAMA3},
    "yarn rope": {"rope_scaling": YARN},
    "mistral": {"model_type": "mistral", "sliding_window": 5},
    "mistral without a window": {"model_type": "mistral", "sliding_window": None},
    "qwen2, whose rows are not permuted": {"model_type": "qwen2", "attention_bias": True},
    "qwen3": {"model_type": "qwen3", "head_dim": 24},
}


def load_on_reference(path, **options):
    """For tests of the graph that a file gives, where generating kernels for new sizes would only be slow."""
    return load(path, devices=["reference"], **options)


def assert_matches(model, tiny, bound=FLOAT16_CACHE):
    assert relative_error(model.logits(PROMPT, all=True), tiny.logits(PROMPT)) < bound


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_logits_match_whole_and_token_by_token(tmp_path, form, device):
    tiny = TinyLlama()
    model = load(tiny.save(tmp_path, form), devices=[device])
    assert {step.device.name for step in model.plan.steps} == {device}
    assert_matches(model, tiny)
    model.reset()
    one_by_one = np.stack([model.logits([token]) for token in PROMPT])
    assert relative_error(one_by_one, tiny.logits(PROMPT)) < FLOAT16_CACHE


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_of_the_architecture_matches(tmp_path, form, variant):
    tiny = TinyLlama(**VARIANTS[variant])
    assert_matches(load_on_reference(tiny.save(tmp_path, form)), tiny)


@pytest.mark.parametrize(
    ("settings", "window"),
    [
        ({"use_sliding_window": False, "max_window_layers": 0}, None),
        ({"use_sliding_window": True, "max_window_layers": 2}, None),
        ({"use_sliding_window": True, "max_window_layers": 0}, 5),
        ({"use_sliding_window": True, "layer_types": ["sliding_attention"] * 2}, 5),
        ({"use_sliding_window": True, "layer_types": ["full_attention"] * 2}, None),
    ],
)
def test_qwen_has_a_window_only_where_its_config_asks(tmp_path, settings, window):
    tiny = TinyLlama(model_type="qwen2", sliding_window=window)
    assert_matches(load_on_reference(tiny.save_checkpoint(tmp_path, settings | {"sliding_window": 5})), tiny)


@pytest.mark.parametrize(
    ("scaling", "saved"),
    [
        (LINEAR, {"rope_scaling": {}, "rope_theta": None, "rope_parameters": LINEAR | {"rope_theta": 500.0}}),
        (LINEAR, {"rope_parameters": {"rope_type": "default"}}),
        (YARN, {"rope_scaling": YARN | {"beta_fast": 0, "beta_slow": None}}),
        (YARN, {"rope_scaling": YARN | {"factor": None}, "max_position_embeddings": 512}),
        (
            YARN,
            {"rope_scaling": YARN | {"original_max_position_embeddings": 8}, "original_max_position_embeddings": 128},
        ),
    ],
)
def test_rope_settings_that_are_empty_or_given_twice_mean_what_they_do_in_transformers(tmp_path, scaling, saved):
    tiny = TinyLlama(rope_scaling=scaling)
    assert_matches(load_on_reference(tiny.save_checkpoint(tmp_path, saved)), tiny)


@pytest.mark.parametrize("kind", [None, "linear", "yarn"])
@pytest.mark.parametrize("factor", [{}, {"llama.rope.scaling.factor": 0.0}, {"llama.rope.scale_linear": 0.0}])
def test_a_gguf_rope_factor_that_is_0_or_absent_is_no_scaling(tmp_path, kind, factor):
    tiny = TinyLlama()
    assert_matches(load_on_reference(tiny.save_gguf(tmp_path, {"llama.rope.scaling.type": kind} | factor)), tiny)


def test_tied_weights_may_be_stored_under_the_name_of_the_head(tmp_path):
    tiny, renamed = TinyLlama(tie_word_embeddings=True), TinyLlama(tie_word_embeddings=True)
    renamed.weights["lm_head.weight"] = renamed.weights.pop("model.embed_tokens.weight")
    assert_matches(load_on_reference(renamed.save_checkpoint(tmp_path)), tiny)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(("larger", "smaller"), [("v_proj", "o_proj"), ("k_proj", "q_proj")])
def test_keys_and_values_past_the_range_of_float16_give_the_right_logits(tmp_path, device, larger, smaller):
    tiny = TinyLlama()
    tiny.weights[f"model.layers.1.self_attn.{larger}.weight"] *= 2**20
    tiny.weights[f"model.layers.1.self_attn.{smaller}.weight"] /= 2**20
    assert_matches(load(tiny.save_gguf(tmp_path), devices=[device]), tiny)


def test_an_overflow_at_a_later_token_keeps_the_tokens_before_it(tmp_path):
    tiny = TinyLlama()
    embeddings = tiny.weights["model.embed_tokens.weight"]
    embeddings[:, 0], embeddings[9, 0] = 0, 1
    tiny.weights["model.layers.0.self_attn.v_proj.weight"][0, 0] = 1e6
    model = load_on_reference(tiny.save_gguf(tmp_path))
    first_plan, _ = model.plan, model.logits([5, 6, 7])
    assert model.plan is first_plan
    assert relative_error(model.logits([9, 8], all=True), tiny.logits([5, 6, 7, 9, 8])[3:]) < FLOAT16_CACHE
    assert model.position == 5


def test_a_key_whose_overflow_would_only_score_minus_infinity_is_noticed(tmp_path):
    tiny = TinyLlama(attention_bias=True, rope_theta=1e30)  # so the last feature of a head does not turn
    tiny.weights["model.layers.0.self_attn.k_proj.bias"][15] = 1e5
    tiny.weights["model.layers.0.self_attn.q_proj.weight"][[15, 31]] = 0
    tiny.weights["model.layers.0.self_attn.q_proj.bias"][[15, 31]] = -1e-5
    assert_matches(load_on_reference(tiny.save_checkpoint(tmp_path)), tiny)


def test_a_gguf_window_of_0_is_no_window(tmp_path):
    tiny = TinyLlama()
    assert_matches(load_on_reference(tiny.save_gguf(tmp_path, {"llama.attention.sliding_window": 0})), tiny)


@pytest.mark.parametrize("count", [512, 513, 597])
def test_a_long_prompt_goes_in_pieces(tmp_path, count):
    tiny = TinyLlama()
    model, want = load(tiny.save_gguf(tmp_path)), tiny.logits(TOKENS[: 3 + count])
    assert relative_error(model.logits(TOKENS[: 3 + count], all=True), want) < FLOAT16_CACHE
    model.reset()
    model.logits(TOKENS[:3])
    assert relative_error(model.logits(TOKENS[3 : 3 + count]), want[-1]) < FLOAT16_CACHE


@pytest.mark.parametrize("scaling", [LINEAR, LLAMA3, YARN], ids=["linear", "llama3", "yarn"])
def test_scaled_rope_is_right_at_position_100_000(tmp_path, form, scaling):
    tiny = TinyLlama(rope_scaling=scaling, num_hidden_layers=1)
    tiny.weights["model.layers.0.self_attn.q_proj.weight"] *= 8  # so that 100,000 empty rows weigh little
    plan = load(tiny.save(tmp_path, form), context=100_008).plan
    tokens, positions = TOKENS[:40], [*range(32), *range(100_000, 100_008)]
    plan(tokens=tokens[:32], positions=positions[:32], rows=[0])
    got = plan(tokens=tokens[32:], positions=positions[32:], rows=np.arange(8))
    assert relative_error(got, tiny.logits(tokens, positions)[32:]) < 1e-4
    tiny.config["rope_scaling"] = scaling | {"factor": scaling["factor"] * 1.001}
    assert relative_error(got, tiny.logits(tokens, positions)[32:]) > 1e-2


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_scaling": None, "rope_theta": None, "rope_parameters": LINEAR | {"rope_theta": 500.0}},
    ],
    ids=["oldest", "newest"],
)
def test_each_spelling_of_rope_in_a_config_is_understood(tmp_path, spelling):
    tiny = TinyLlama(rope_scaling=LINEAR)
    assert_matches(load(tiny.save_checkpoint(tmp_path, spelling)), tiny)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_weights_run(tmp_path, form, dtype):
    tiny = TinyLlama()
    tiny.weights = {name: array.astype(dtype) for name, array in tiny.weights.items()}
    assert_matches(load_on_reference(tiny.save(tmp_path, form)), tiny)


@pytest.mark.parametrize(("dtype", "device"), [("q4_0", "cpu"), *((dtype, "reference") for dtype in ENCODABLE)])
def test_quantising_on_load_equals_loading_a_quantised_file(tmp_path, dtype, device):
    tiny, kind = TinyLlama(tie_word_embeddings=True), gguf.GGMLQuantizationType[dtype.upper()]
    on_load = load(tiny.save_checkpoint(tmp_path), quantize=dtype, devices=[device])
    from_file = load(tiny.save_gguf(tmp_path, dtype=dtype), quantize="q4_0", devices=[device])  # blocks stay
    for name, array in tiny.weights.items():
        tiny.weights[name] = gguf.dequantize(gguf.quantize(array, kind), kind) if array.ndim == 2 else array
    assert_matches(on_load, tiny, ROUNDED_ACTIVATIONS)
    assert_matches(from_file, tiny, ROUNDED_ACTIVATIONS)


def test_a_file_of_a_type_without_kernels_runs_as_float32(tmp_path):
    tiny, kind = TinyLlama(hidden_size=256, intermediate_size=256, head_dim=64), gguf.GGMLQuantizationType.TQ2_0
    model = load_on_reference(tiny.save_gguf(tmp_path, dtype="tq2_0"))
    for name, array in tiny.weights.items():
        tiny.weights[name] = gguf.dequantize(gguf.quantize(array, kind), kind) if array.ndim == 2 else array
    assert_matches(model, tiny)


def test_a_matrix_whose_rows_are_not_whole_blocks_stays_float(tmp_path):
    tiny = TinyLlama(hidden_size=40, intermediate_size=50, head_dim=10)
    assert_matches(load_on_reference(tiny.save_gguf(tmp_path), quantize="q4_0"), tiny)


def test_sharded_gguf_gives_the_same_logits(tmp_path):
    tiny = TinyLlama()
    tiny.save_gguf(tmp_path, split_max_tensors=8, small_first_shard=True)
    assert_matches(load(tmp_path / "tiny-00003-of-00004.gguf"), tiny)


def test_sharded_safetensors_give_the_same_logits(tmp_path):
    tiny = TinyLlama()
    (tiny.save_checkpoint(tmp_path) / "model.safetensors").unlink()
    write_sharded_safetensors(tmp_path, tiny.weights, 3)
    assert_matches(load(tmp_path), tiny)


def test_the_frequencies_that_older_checkpoints_store_are_passed_over(tmp_path):
    tiny = TinyLlama()
    tiny.weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert_matches(load(tiny.save_checkpoint(tmp_path)), tiny)
