"""A tiny random Llama or relative with a tiny vocabulary, saved as transformers and llama.cpp would."""

import json

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.formats.writers import write_safetensors
from tests.models import numpy_llama
from tests.models.conversion import convert

SPECIAL = ["<|endoftext|>", "<|start|>", "<|stop|>"]
MERGES = ["Ġ t", "h e", "Ġt he", "e r", "1 2", "12 3", "3 4", "Ġ Ġ", "Ã ©", "' S", "Ċ Ċ"]
TOKENS = [
    *SPECIAL,
    *sorted(pre_tokenizers.ByteLevel.alphabet()),
    *(merge.replace(" ", "") for merge in MERGES),
    "Ġflow",  # no merge leads here
]
TEMPLATE = """{{ bos_token -}}
{% for message in messages %}
{{ message.role[0] }}:{{ message.content + eos_token -}}
{% endfor %}
{% if add_generation_prompt %}a:{% endif %}
"""
VOCABULARY = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "smollm",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [3 if token in SPECIAL else 1 for token in TOKENS],
    "tokenizer.ggml.merges": MERGES,
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.chat_template": TEMPLATE,
}
CONFIG = {
    "model_type": "llama",
    "hidden_act": "silu",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 600,  # tests share it, as other bounds would need other kernels
    "rms_norm_eps": 0.01,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "vocab_size": len(TOKENS),
    "eos_token_id": 2,
}
LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


def reference_tokenizer():
    """The tokenizer in the form that SmolLM's tokenizer.json has."""
    merges = [tuple(merge.split()) for merge in MERGES]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, merges))
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


class TinyLlama:
    def __init__(self, **changes):
        self.config = CONFIG | changes
        self.weights = _random_weights(self.config)

    def logits(self, tokens, positions=None):
        return numpy_llama.logits(self.config, self.weights, tokens, positions)

    def save(self, folder, form, **changes):
        """`changes` alter the saved settings alone; None removes one."""
        return {"gguf": self.save_gguf, "safetensors": self.save_checkpoint}[form](folder, changes)

    def save_checkpoint(self, folder, changes=()):
        write_safetensors(folder / "model.safetensors", self.weights)
        (folder / "config.json").write_text(json.dumps(self.config | dict(changes)))
        reference_tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    def save_gguf(self, folder, changes=(), **options):
        return convert(folder / "tiny.gguf", self.config, self.weights, VOCABULARY | dict(changes), **options)


def _random_weights(config):
    random = np.random.default_rng(0)
    width, hidden, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    q, kv = (config["head_dim"] * config[heads] for heads in ("num_attention_heads", "num_key_value_heads"))
    shapes = {"model.embed_tokens": (vocabulary, width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (vocabulary, width)
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (q, width),
        "self_attn.k_proj": (kv, width),
        "self_attn.v_proj": (kv, width),
        "self_attn.o_proj": (width, q),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    if config["model_type"] == "qwen3":
        layer |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], (config["head_dim"],))
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    weights = {}
    for name, shape in shapes.items():
        noise = random.standard_normal(shape, np.float32)
        weights[f"{name}.weight"] = noise / shape[-1] ** 0.5 if len(shape) == 2 else 1 + noise / 4
        if config.get("attention_bias") and "self_attn" in name:
            weights[f"{name}.bias"] = random.standard_normal(shape[0], np.float32)
    return weights
