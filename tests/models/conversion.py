"""Saves a Llama or a relative as GGUF as llama.cpp's converter does, for the tests that download nothing."""

import gguf
import numpy as np

from tests.formats.writers import write_gguf
from tests.models.numpy_llama import frequencies


def convert(path, config, weights, metadata, dtype=None, **options):
    """`metadata` adds to the settings, and None in it removes one. `dtype` quantises the matrices."""
    kind = config["model_type"].replace("mistral", "llama")
    settings, tensors = _settings(config), _tensors(config, weights, permute=kind == "llama")
    scaling = config.get("rope_scaling") or {}
    if scaling.get("rope_type") == "llama3":
        slowing = frequencies(config | {"rope_scaling": None}) / frequencies(config)
        tensors["rope_freqs.weight"] = slowing.astype(np.float32)
    elif scaling:
        settings["llama.rope.scaling.type"] = scaling["rope_type"]
        settings["llama.rope.scaling.factor"] = scaling["factor"]
        settings["llama.rope.scaling.original_context_length"] = scaling.get("original_max_position_embeddings")
    settings = {key.replace("llama", kind): value for key, value in settings.items()}
    present = {key: value for key, value in (settings | metadata).items() if value is not None}
    types = {name: dtype for name, array in tensors.items() if dtype and array.ndim == 2}
    return write_gguf(path, tensors, present, types=types, **{"architecture": kind} | options)


def _settings(config):
    return {
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.key_length": config["head_dim"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.attention.sliding_window": config.get("sliding_window"),  # which the converter leaves out
        "llama.rope.freq_base": float(config["rope_theta"]),
    }


def _tensors(config, weights, permute):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    tensors = {}
    for name, array in weights.items():
        if permute and ("q_proj" in name or "k_proj" in name):
            halves = array.reshape(-1, 2, config["head_dim"] // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias")) or name] = array
    return tensors
