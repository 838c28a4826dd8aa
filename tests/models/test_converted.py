"""Each architecture gives transformers' logits, from its checkpoint and from llama.cpp's conversion of it."""

import copy
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from benchmarks.llama_source import llama_cpp_source
from ggjit.models import batch, load, load_tokenizer
from ggjit.models.outline import outline
from tests.formats.writers import write_gguf
from tests.models.numpy_llama import relative_error
from tests.models.smollm2 import TEXTS
from tests.models.test_sequences import check_sequences
from tests.models.tiny import CONFIG, LINEAR, LLAMA3, YARN

pytestmark = pytest.mark.full

GPT2_REPOSITORY = "distilbert/distilgpt2"
TOKENS = np.random.default_rng(1).integers(3, 271, size=40).tolist()
FLOAT16_CACHE = 1e-5  # the error that rounding keys and values leaves

SIZES = {key: value for key, value in CONFIG.items() if key not in ("model_type", "rope_theta")}
SIZES |= {"vocab_size": 400, "max_position_embeddings": 512}
ROPE = {"rope_type": "default", "rope_theta": 500.0}
TUNED_YARN = YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 1.5, "truncate": False}
GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 64, "n_ctx": 64, "layer_norm_epsilon": 0.01}
GRANITE = {"num_local_experts": 5, "num_experts_per_tok": 2, "attention_multiplier": 0.2, "logits_scaling": 3.0}
GRANITE |= {"embedding_multiplier": 4.0, "residual_multiplier": 0.5}
QWEN_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LONG = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.5,
    "short_factor": [1.5] * 4,
    "long_factor": [1.0, 2.0, 4.0, 9.0],
}
PHI = {"original_max_position_embeddings": 16, "sliding_window": 9, "pad_token_id": 0, "eos_token_id": 2}
GEMMA = SIZES | {"sliding_window": 7, "final_logit_softcapping": 3.0, "tie_word_embeddings": True}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "num_hidden_layers": 6, "query_pre_attn_scalar": SIZES["head_dim"]}
GEMMA3 |= {"rope_parameters": {"full_attention": ROPE | LINEAR, "sliding_attention": ROPE | {"rope_theta": 90.0}}}
GEMMA4 = GEMMA | {"model_type": "gemma4_text", "num_hidden_layers": 4, "vocab_size_per_layer_input": 400}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "global_head_dim": 32}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
GEMMA_EXPERTS |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
HYBRID = {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "num_hidden_layers": 3}
HYBRID |= {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}


def rotary(model_type, scaling=(), **changes):
    return SIZES | {"model_type": model_type, "rope_parameters": ROPE | dict(scaling)} | changes


CONVERTED = {
    "llama": rotary("llama"),
    "llama-linear": rotary("llama", LINEAR),
    "llama-llama3": rotary("llama", LLAMA3, tie_word_embeddings=True),
    "llama-yarn": rotary("llama", YARN),
    "llama-tuned-yarn": rotary("llama", TUNED_YARN),
    "mistral": rotary("mistral", sliding_window=None),
    "qwen2": rotary("qwen2", sliding_window=7),  # which counts only with use_sliding_window
    "qwen2-yarn": rotary("qwen2", YARN, tie_word_embeddings=True),
    "qwen3": rotary("qwen3", head_dim=32),
    "smollm3": rotary("smollm3", no_rope_layer_interval=2, pad_token_id=0),
    "granitemoe": rotary("granitemoe", **GRANITE),
    "qwen3_moe": rotary("qwen3_moe", **QWEN_EXPERTS, norm_topk_prob=True),
    "phi3": rotary("phi3", LONG, **PHI),
    "gemma3": GEMMA3,
    "gemma4": GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 8},
    "gemma4-experts": GEMMA4 | GEMMA_EXPERTS,
    "qwen3_5": rotary("qwen3_5_text", {"partial_rotary_factor": 0.5}, **HYBRID),
    "qwen3_5_moe": rotary("qwen3_5_moe_text", **HYBRID, **QWEN_EXPERTS, shared_expert_intermediate_size=24),
    "gpt_oss": rotary("gpt_oss", TUNED_YARN, num_local_experts=4, num_experts_per_tok=2, sliding_window=7),
    "gpt2": GPT2 | {"model_type": "gpt2"},
}
# The converter leaves these settings out of the file.
NOT_CONVERTED = {
    "mistral-window": rotary("mistral", sliding_window=7),
    "qwen2-window": rotary("qwen2", sliding_window=7, use_sliding_window=True, max_window_layers=1),
    "smollm3-window": rotary(
        "smollm3", YARN, no_rope_layers=[0, 1], use_sliding_window=True, sliding_window=7, pad_token_id=0
    ),
    "qwen3_moe-dense-layer": rotary("qwen3_moe", **QWEN_EXPERTS, mlp_only_layers=[0]),
    "phi3-short": rotary("phi3", LONG, **PHI | {"original_max_position_embeddings": 64}),
    "gemma3-scalar": GEMMA3 | {"query_pre_attn_scalar": 40, "layer_types": ["full_attention", "sliding_attention"] * 3},
    "llama-mscale": rotary("llama", YARN | {"mscale": 3.0, "mscale_all_dim": 0.5}),
    "gpt2-exact-gelu": GPT2 | {"model_type": "gpt2", "activation_function": "gelu", "n_inner": 96},
}

SLOW = ("gpt_oss.", "gemma3", "gemma4.", "gemma4-", "phi3-", "qwen3_5.", "qwen3_5_moe", "qwen3_moe", "smollm3")
"""These would take long to compile, and need no kernel that another does not."""

# One process converts them all, as each would spend seconds on importing PyTorch.
CONVERT = """
import runpy, sys
tree, *folders = sys.argv[1:]
sys.path[:0] = [tree, f"{tree}/gguf-py"]
from conversion import gemma, gpt_oss, qwen
qwens = qwen.Qwen3MoeModel, qwen.Qwen3_5TextModel, qwen.Qwen3_5MoeTextModel
for kind in (gemma.Gemma4Model, gpt_oss.GptOssModel, *qwens):
    kind.set_vocab = lambda model: None  # they take only their real vocabularies
    kind.no_mtp = kind.__name__.startswith("Qwen3_5")
for folder in folders:
    sys.argv = ["convert", folder, "--outtype", "f32", "--outfile", f"{folder}.gguf"]
    runpy.run_path(f"{tree}/convert_hf_to_gguf.py", run_name="__main__")
"""


def save_random_model(folder, settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(settings))).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():  # as made, biases are 0 and attention is nearly even
            is_gain = weight.ndim == 1 and name.endswith("weight")
            weight.normal_(mean=float(is_gain), std=1 / 8 if weight.ndim > 1 else 1 / 4)
        for name, buffer in model.named_buffers():
            buffer.mul_(0.9 if name.endswith("layer_scalar") else 1)
    model.save_pretrained(folder)
    return model


def logits_of(model, tokens):
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.fixture(scope="module")
def pieces():
    """A small SentencePiece model, trained with Llama 2's options."""
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    options = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
    SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:1]), model_writer=model, model_type="bpe", vocab_size=400, **options
    )
    return model.getvalue()


@pytest.fixture(scope="module")
def saved(tmp_path_factory, pieces):
    """A folder of checkpoints and their conversions, and transformers' logits for each."""
    root, wanted = tmp_path_factory.mktemp("converted"), {}
    for name, settings in (CONVERTED | NOT_CONVERTED).items():
        wanted[name] = logits_of(save_random_model(root / name, settings), TOKENS)
        (root / name / "tokenizer.model").write_bytes(pieces)
    for name in ("tokenizer.json", "merges.txt", "vocab.json"):
        shutil.copy(hf_hub_download(GPT2_REPOSITORY, name), root / "gpt2")
    folders = [root / name for name in (*CONVERTED, "mistral-window")]
    command = [sys.executable, "-c", CONVERT, llama_cpp_source(), *folders]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return root, wanted


@pytest.mark.parametrize("file", [*CONVERTED, *(f"{name}.gguf" for name in CONVERTED), *NOT_CONVERTED])
def test_logits_match_transformers_for_uneven_pieces_and_then_token_by_token(saved, file):
    root, wanted = saved
    model = load(root / file, context=64, devices=["reference"] if file.startswith(SLOW) else None)
    pieces = TOKENS[:11], TOKENS[11:13], TOKENS[13:37]
    got = np.vstack([*(model.logits(x, all=True) for x in pieces), *(model.logits([token]) for token in TOKENS[37:])])
    assert relative_error(got, wanted[Path(file).stem]) < FLOAT16_CACHE


@pytest.mark.parametrize("name", ["granitemoe", "qwen3_moe"])
def test_experts_are_quantised_on_request_and_a_config_is_enough_for_a_dry_run(saved, name):
    root, wanted = saved
    model = load(root / name, context=64, quantize="q8_0")
    steps = [step for step in model.plan.steps if step.kernel == "packed_experts"]
    assert [node.inputs[1].dtype for step in steps for node in step.nodes if node.op == "expert_linear"] == ["q8_0"] * 6
    assert len(steps) == 4 and relative_error(model.logits(TOKENS, all=True), wanted[name]) < 0.05
    assert outline(root / name / "config.json", 64, "q8_0", False, None)[0].outputs.shape[-1] == model.vocabulary


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4", "gpt_oss"])
def test_sequences_of_a_hybrid_give_what_they_give_alone(saved, monkeypatch, name):
    alone = load(saved[0] / name, context=48, devices=["reference"])
    monkeypatch.setattr(batch, "MAX_TOKENS", 4)
    check_sequences(alone, load(saved[0] / name, context=48, devices=["reference"], sequences=3))
    assert outline(saved[0] / name / "config.json", 64, None, False, None)[0].outputs.shape[-1] == alone.vocabulary


@pytest.mark.parametrize(
    ("name", "kind", "prefix"),
    [("gemma3", "gemma3", "language_model.model."), ("qwen3_5_moe", "qwen3_5_moe", "model.language_model.")],
)
def test_the_text_part_of_a_checkpoint_with_vision_loads(saved, tmp_path, name, kind, prefix):
    from safetensors.numpy import load_file, save_file

    root, wanted = saved
    weights = {key.replace("model.", prefix, 1): x for key, x in load_file(root / name / "model.safetensors").items()}
    save_file(weights | {"vision_tower.weight": np.ones(3, "f")}, tmp_path / "model.safetensors")
    text = json.loads((root / name / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind, "text_config": text}))
    got = load(tmp_path, context=64, devices=["reference"]).logits(TOKENS, all=True)
    assert relative_error(got, wanted[name]) < FLOAT16_CACHE


def test_experts_in_mxfp4_stay_packed_and_give_what_their_values_do(saved, tmp_path):
    import torch
    from safetensors.numpy import load_file, save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    floats, packed, random = load_file(saved[0] / "gpt_oss/model.safetensors"), {}, np.random.default_rng(0)
    for name in [name for name in floats if name.endswith("_proj")]:
        count, columns, rows = floats[name].shape
        packed[f"{name}_blocks"] = codes = random.integers(0, 256, (count, rows, columns // 32, 16), np.uint8)
        packed[f"{name}_scales"] = scales = random.integers(120, 124, codes.shape[:-1], np.uint8)
        values = convert_moe_packed_tensors(torch.tensor(codes), torch.tensor(scales), dtype=torch.float32)
        floats[name] = np.ascontiguousarray(values.numpy())
    packed |= {name: array for name, array in floats.items() if not name.endswith("_proj")}
    config, logits = json.loads((saved[0] / "gpt_oss/config.json").read_text()), []
    for weights, more in ((floats, {}), (packed, {"quantization_config": {"quant_method": "mxfp4"}})):
        (folder := tmp_path / str(len(logits))).mkdir()
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config | more))
        logits.append((model := load(folder, context=64, devices=["reference"])).logits(TOKENS, all=True))
    assert [node.inputs[1].dtype for node in model.plan.graph.nodes if node.op == "expert_linear"] == ["mxfp4"] * 6
    assert relative_error(*logits) < 1e-9
    assert relative_error(load(folder, context=64).logits(TOKENS, all=True), logits[0]) < 0.01


@pytest.mark.filterwarnings("ignore:<top_k")
def test_a_mixture_with_sinks_and_a_ring_runs_on_webgpu(saved, monkeypatch):
    monkeypatch.setattr(batch, "MAX_TOKENS", 8)
    model = load(saved[0] / "gpt_oss", context=40, devices=["webgpu:0", "reference"])
    assert {step.device.name for step in model.plan.steps if step.kernel == "dot"} == {"webgpu:0"}
    assert relative_error(model.logits(TOKENS, all=True), saved[1]["gpt_oss"]) < FLOAT16_CACHE


def test_a_converted_mistral_has_lost_its_window_until_the_key_is_added(saved):
    from gguf import GGUFReader

    root, wanted = saved
    path, want = root / "mistral-window.gguf", wanted["mistral-window"]
    fields = GGUFReader(path).fields
    assert "llama.attention.sliding_window" not in fields
    assert relative_error(load(path, context=64).logits(TOKENS[:7], all=True), want[:7]) < FLOAT16_CACHE
    metadata = {key: field.contents() for key, field in fields.items() if key.startswith("llama.")}
    tensors = {tensor.name: tensor.data for tensor in GGUFReader(path).tensors}
    path = write_gguf(root / "windowed.gguf", tensors, metadata | {"llama.attention.sliding_window": 7})
    assert relative_error(load(path, context=64).logits(TOKENS, all=True), want) < FLOAT16_CACHE


def test_a_converted_sentencepiece_model_gives_its_ids(saved, pieces):
    from sentencepiece import SentencePieceProcessor

    ours, theirs = load_tokenizer(saved[0] / "llama.gguf"), SentencePieceProcessor(model_proto=pieces)
    for text in TEXTS:
        assert ours.encode(text) == [theirs.bos_id(), *theirs.encode(text)]
        assert ours.decode(theirs.encode(text)) == text


def test_a_published_gpt2_matches_transformers():
    from transformers import AutoModelForCausalLM

    model = load(GPT2_REPOSITORY)
    ids = model.tokenizer.encode(TEXTS[0])
    want = logits_of(AutoModelForCausalLM.from_pretrained(GPT2_REPOSITORY), ids)
    got = model.logits(ids, all=True)
    assert relative_error(got - got.mean(-1, keepdims=True), want - want.mean(-1, keepdims=True)) < 1e-5
