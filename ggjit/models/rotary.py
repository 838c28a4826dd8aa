"""Works out how fast each pair of a head's features turns, under the RoPE scaling that a model names."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggjit.models.checkpoint import Checkpoint
from ggjit.models.settings import Settings

_DEFAULT_BASE = 10000.0
_MAX_HEAD_DIM = 1 << 16  # far above any real model's; a damaged size must not allocate

# transformers' name for each parameter → GGUF's names, of which the first that a file has counts
_GGUF_KEYS = {
    "rope_theta": ["rope.freq_base"],
    "factor": ["rope.scaling.factor", "rope.scale_linear"],
    "original_max_position_embeddings": ["rope.scaling.original_context_length", "context_length"],
    "attention_factor": ["rope.scaling.yarn_attn_factor"],
    "beta_fast": ["rope.scaling.yarn_beta_fast"],
    "beta_slow": ["rope.scaling.yarn_beta_slow"],
    "truncate": ["rope.scaling.yarn_truncate"],
}
_BESIDE_SECTION = ("rope_theta", "partial_rotary_factor", "max_position_embeddings")  # in a config.json
_GGUF_NEUTRAL = {"rope.scaling.yarn_ext_factor": 1, "rope.scaling.yarn_log_multiplier": 0}
_GGUF_SCALINGS = {"none": "default", "linear": "linear", "yarn": "yarn"}


class Rotary(NamedTuple):
    frequencies: NDArray[np.float64]  # radians per position, for each of the head_dim / 2 pairs
    magnitude: float = 1.0  # what queries and keys are each multiplied by


def read_rotary(checkpoint: Checkpoint, head_dim: int) -> Rotary:
    if head_dim % 2 or not 0 < head_dim <= _MAX_HEAD_DIM:
        raise checkpoint.settings.error(
            f"heads have {head_dim} features; RoPE needs an even number from 2 to {_MAX_HEAD_DIM}"
        )
    if checkpoint.is_gguf:
        return _from_gguf(checkpoint, head_dim)
    return _from_config(checkpoint.settings, head_dim)


def _from_gguf(checkpoint: Checkpoint, head_dim: int) -> Rotary:
    settings, key = checkpoint.settings, checkpoint.key
    _check_whole_head(settings, checkpoint.size("rope.dimension_count", head_dim), head_dim)
    for name, neutral in _GGUF_NEUTRAL.items():
        checkpoint.require(name, neutral)
    rope = _without_zeros(settings, key("rope.scaling.original_context_length")).aliased(
        {name: list(map(key, keys)) for name, keys in _GGUF_KEYS.items()}
    )
    kind = settings.choice(key("rope.scaling.type"), "RoPE scaling", _GGUF_SCALINGS, "linear")
    if rope.values.get(rope.aliases["factor"], 0) == 0:  # llama.cpp takes a factor of 0 for none
        kind = "none"
    frequencies, magnitude = _scaled(_GGUF_SCALINGS[kind], rope, head_dim)
    if checkpoint.has("rope_freqs.weight"):  # Llama 3's scaling, as the converter worked it out
        stored = checkpoint.floats("rope_freqs.weight", head_dim // 2)
        slowing = stored.numpy() if stored.is_known else np.ones(head_dim // 2)
        if not (np.isfinite(slowing).all() and slowing.min() > 0):
            raise settings.error("'rope_freqs.weight' is damaged: its values must be positive and finite")
        frequencies = frequencies / slowing
    return Rotary(frequencies, magnitude * checkpoint.number("rope.scaling.attn_factor", 1.0))


def _from_config(config: Settings, head_dim: int) -> Rotary:
    # transformers 5 keeps everything in rope_parameters; before, the base stood beside rope_scaling.
    section = config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    if nested := [name for name, value in section.values.items() if isinstance(value, dict)]:
        raise config.error(f"RoPE has settings of its own for {nested[0]!r}; all layers must share them")
    trained = "original_max_position_embeddings"
    given = {name: value for name, value in section.values.items() if value is not None}
    rope = Settings(config.origin, {name: config.values.get(name) for name in _BESIDE_SECTION} | given)
    if trained in config:  # of this one, transformers prefers the value outside the section
        rope = Settings(config.origin, {**rope.values, trained: config.values[trained]})
    rope = _without_zeros(rope, "beta_fast", "beta_slow").aliased({trained: [trained, "max_position_embeddings"]})
    _check_whole_head(rope, int(head_dim * rope.number("partial_rotary_factor", 1.0)), head_dim)
    section = section.aliased({"rope_type": ["rope_type", "type"]})
    return _scaled(section.choice("rope_type", "RoPE scaling", _SCALINGS, "default"), rope, head_dim)


def _without_zeros(settings: Settings, *keys: str) -> Settings:
    """For keys whose 0 means the same as leaving them out."""
    return Settings(
        settings.origin, {**settings.values, **{key: None for key in keys if settings.values.get(key) == 0}}
    )


def _check_whole_head(settings: Settings, rotated: int, head_dim: int) -> None:
    if rotated != head_dim:
        raise settings.error(f"RoPE turns {rotated} of a head's {head_dim} features; it must turn them all")


def _scaled(kind: str, rope: Settings, head_dim: int) -> Rotary:
    base = float(rope.number("rope_theta", _DEFAULT_BASE))
    if base <= 1:
        raise rope.error(f"RoPE's base is {base}; it must be above 1")
    return _SCALINGS[kind](np.power(base, -np.arange(0, head_dim, 2) / head_dim), rope)


def _llama3(frequencies: NDArray[np.float64], rope: Settings) -> Rotary:
    """Slows the pairs that turned few times over the original context, keeps the fast ones, and blends."""
    turns = frequencies * rope.size("original_max_position_embeddings") / math.tau
    slowed = np.interp(turns, [rope.number("low_freq_factor"), rope.number("high_freq_factor")], [1, 0])
    return Rotary(frequencies * (1 - slowed + slowed / rope.number("factor")))


def _yarn(frequencies: NDArray[np.float64], rope: Settings) -> Rotary:
    """The same idea, but it blends by the index of the pair, and sharpens attention (arXiv 2309.00071)."""
    pairs, trained = len(frequencies), rope.size("original_max_position_embeddings")
    factor = rope.number("factor") if "factor" in rope else rope.size("max_position_embeddings") / trained

    def pair_that_turns(times: float) -> float:
        turns_of_first = trained / math.tau
        return pairs * math.log(turns_of_first / times, rope.number("rope_theta", _DEFAULT_BASE))

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    low, high = pair_that_turns(rope.number("beta_fast", 32)), pair_that_turns(rope.number("beta_slow", 1))
    if rope.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs) - low) / (high - low or 0.001), 0, 1)
    magnitude = sharpening(1)
    if rope.values.get("mscale") and rope.values.get("mscale_all_dim"):
        magnitude = sharpening(rope.number("mscale")) / sharpening(rope.number("mscale_all_dim"))
    return Rotary(frequencies * (1 - slowed + slowed / factor), rope.number("attention_factor", magnitude))


_SCALINGS: dict[str, Callable[[NDArray[np.float64], Settings], Rotary]] = {
    "default": lambda frequencies, rope: Rotary(frequencies),
    "linear": lambda frequencies, rope: Rotary(frequencies / rope.number("factor")),
    "llama3": _llama3,
    "yarn": _yarn,
}
