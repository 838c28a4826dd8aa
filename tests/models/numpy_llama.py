"""Llama and its relatives in plain float64 NumPy, on transformers' names and layout, as an oracle."""

import math

import numpy as np


def frequencies(config):
    dim = config["head_dim"]
    plain = config["rope_theta"] ** (-np.arange(0, dim, 2) / dim)
    scaling = config.get("rope_scaling") or {"rope_type": "default"}
    if scaling["rope_type"] == "llama3":
        return np.array([_llama3_frequency(frequency, **scaling) for frequency in plain])
    if scaling["rope_type"] == "yarn":
        turns = plain * scaling["original_max_position_embeddings"] / (2 * math.pi)
        last_kept, first_slowed = max(np.sum(turns >= 32) - 1, 0), np.sum(turns > 1)
        return plain * np.interp(np.arange(dim // 2), [last_kept, first_slowed], [1, 1 / scaling["factor"]])
    return plain / scaling.get("factor", 1)


def _llama3_frequency(frequency, factor, low_freq_factor, high_freq_factor, **scaling):
    wavelength, trained = 2 * math.pi / frequency, scaling["original_max_position_embeddings"]
    if wavelength < trained / high_freq_factor:
        return frequency
    if wavelength > trained / low_freq_factor:
        return frequency / factor
    smooth = (trained / wavelength - low_freq_factor) / (high_freq_factor - low_freq_factor)
    return (1 - smooth) * frequency / factor + smooth * frequency


def logits(config, weights, tokens, positions=None):
    """Every token's logits. A position that `positions` skips counts as a key and a value of zeros."""
    weights = {name: array.astype(np.float64) for name, array in weights.items()}
    count, dim = len(tokens), config["head_dim"]
    positions = np.arange(count) if positions is None else np.asarray(positions)
    skipped = (positions - np.arange(count))[:, None]
    turn = np.exp(1j * positions[:, None] * frequencies(config))
    if (scaling := config.get("rope_scaling")) and scaling["rope_type"] == "yarn":
        turn *= 1 + 0.1 * math.log(scaling["factor"])
    group = config["num_attention_heads"] // config["num_key_value_heads"]

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def heads(name, x):
        x, norm_name = linear(name, x).reshape(count, -1, dim).swapaxes(0, 1), name.replace("proj", "norm")
        return norm(norm_name, x) if f"{norm_name}.weight" in weights else x

    def rotate(x):
        turned = (x[..., : dim // 2] + 1j * x[..., dim // 2 :]) * turn
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def attention(name, x):
        q, k = rotate(heads(f"{name}.q_proj", x)), rotate(heads(f"{name}.k_proj", x)).repeat(group, axis=0)
        shares = np.tril(np.exp(q @ k.swapaxes(1, 2) / math.sqrt(dim)))
        shares = np.triu(shares, 1 - (config.get("sliding_window") or count))
        shares /= shares.sum(-1, keepdims=True) + skipped
        mixed = shares @ heads(f"{name}.v_proj", x).repeat(group, axis=0)
        return linear(f"{name}.o_proj", mixed.swapaxes(0, 1).reshape(count, -1))

    def feed_forward(name, x):
        gate = linear(f"{name}.gate_proj", x)
        return linear(f"{name}.down_proj", gate / (1 + np.exp(-gate)) * linear(f"{name}.up_proj", x))

    h = weights["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        h = h + attention(f"{layer}.self_attn", norm(f"{layer}.input_layernorm", h))
        h = h + feed_forward(f"{layer}.mlp", norm(f"{layer}.post_attention_layernorm", h))
    return linear("model.embed_tokens" if config["tie_word_embeddings"] else "lm_head", norm("model.norm", h))


def relative_error(got, want):
    assert got.shape == want.shape
    return np.sum((got - want) ** 2) / np.sum(want**2)
