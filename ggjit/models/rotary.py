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
    magnitude: float = 1.0  # what queries and keys are each multiplied by, where they turn

    def gains(self, head_dim: int) -> NDArray[np.float64]:
        """The factor on each feature of a query that does for the magnitude on both."""
        return np.where(np.arange(head_dim) < 2 * len(self.frequencies), self.magnitude**2, 1)


def read_rotary(
    checkpoint: Checkpoint, head_dim: int, *, may_be_partial: bool = False, layer_type: str = "", context: int = 0
) -> Rotary:
    """A model that gives its `context` may use LongRoPE, whose factors depend on it."""
    _check_size(checkpoint.settings, head_dim)
    if checkpoint.is_gguf:
        turned = checkpoint.size("rope.dimension_count", head_dim)
        return _from_gguf(checkpoint, _turned(checkpoint.settings, turned, head_dim, may_be_partial), context)
    return _from_config(checkpoint.settings, head_dim, may_be_partial, layer_type, context)


def read_sliding_rotary(checkpoint: Checkpoint, head_dim: int) -> Rotary:
    """Of the sliding-window layers of a model in which they have settings of their own."""
    config = checkpoint.settings
    base = checkpoint.number("rope.freq_base_swa" if checkpoint.is_gguf else "rope_local_base_freq", _DEFAULT_BASE)
    own = config.section("rope_parameters").section("sliding_attention").values
    _check_size(config, head_dim)
    return _from_config(Settings(config.origin, {"rope_theta": base, "rope_parameters": own}), head_dim, False, "", 0)


def _check_size(settings: Settings, head_dim: int) -> None:
    if head_dim % 2 or not 0 < head_dim <= _MAX_HEAD_DIM:
        raise settings.error(f"heads have {head_dim} features; RoPE needs an even number from 2 to {_MAX_HEAD_DIM}")


def _from_gguf(checkpoint: Checkpoint, head_dim: int, context: int) -> Rotary:
    settings, key = checkpoint.settings, checkpoint.key
    for name, neutral in _GGUF_NEUTRAL.items():
        checkpoint.require(name, neutral)
    rope = _without_zeros(settings, key("rope.scaling.original_context_length")).aliased(
        {name: list(map(key, keys)) for name, keys in _GGUF_KEYS.items()}
    )
    kind = settings.choice(key("rope.scaling.type"), "RoPE scaling", _GGUF_SCALINGS, "linear")
    if rope.values.get(rope.aliases["factor"], 0) == 0:  # llama.cpp takes a factor of 0 for none
        kind = "none"
    frequencies, magnitude = _scaled(_GGUF_SCALINGS[kind], rope, head_dim)
    name = "rope_freqs.weight"  # Llama 3's scaling or Gemma's, as the converter worked it out
    if context and checkpoint.has("rope_factors_long.weight"):
        name = f"rope_factors_{'long' if context > rope.size('original_max_position_embeddings') else 'short'}.weight"
        checkpoint.ignore("rope_factors_")
    if checkpoint.has(name):
        stored = checkpoint.floats(name, head_dim // 2)
        slowing = stored.numpy() if stored.is_known else np.ones(head_dim // 2)
        if not (np.isfinite(slowing).all() and slowing.min() > 0):
            raise settings.error(f"{name!r} is damaged: its values must be positive and finite")
        frequencies = frequencies / slowing
    return Rotary(frequencies, magnitude * checkpoint.number("rope.scaling.attn_factor", 1.0))


def _from_config(config: Settings, head_dim: int, may_be_partial: bool, layer_type: str, context: int) -> Rotary:
    # transformers 5 keeps everything in rope_parameters; before, the base stood beside rope_scaling.
    section = config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    section = section.section(layer_type) if layer_type in section else section
    if nested := [name for name, value in section.values.items() if isinstance(value, dict)]:
        raise config.error(f"RoPE has settings of its own for {nested[0]!r}; all layers must share them")
    trained = "original_max_position_embeddings"
    given = {name: value for name, value in section.values.items() if value is not None}
    rope = Settings(config.origin, {name: config.values.get(name) for name in _BESIDE_SECTION} | given)
    if trained in config:  # of this one, transformers prefers the value outside the section
        rope = Settings(config.origin, {**rope.values, trained: config.values[trained]})
    rope = _without_zeros(rope, "beta_fast", "beta_slow").aliased({trained: [trained, "max_position_embeddings"]})
    kinds = {*_SCALINGS, *["proportional"] * bool(layer_type), *["longrope", "su"] * bool(context)}
    kind = section.aliased({"rope_type": ["rope_type", "type"]}).choice(
        "rope_type", "RoPE scaling", sorted(kinds), "default"
    )
    turned = int(head_dim * rope.number("partial_rotary_factor", 1.0))
    if kind == "proportional":  # the slowest pairs stand still
        frequencies = _scaled("default", rope, head_dim).frequencies / rope.number("factor", 1.0)
        return Rotary(frequencies * (np.arange(head_dim // 2) < turned // 2))
    turned = _turned(rope, turned, head_dim, may_be_partial)
    if context and kind in ("longrope", "su", "yarn"):  # Phi-3's older files have the last two names for it
        return _long(_scaled("default", rope, turned).frequencies, rope, context)
    return _scaled(kind, rope, turned)


def _without_zeros(settings: Settings, *keys: str) -> Settings:
    """For keys whose 0 means the same as leaving them out."""
    return Settings(
        settings.origin, {**settings.values, **{key: None for key in keys if settings.values.get(key) == 0}}
    )


def _turned(settings: Settings, turned: int, head_dim: int, may_be_partial: bool) -> int:
    if turned != head_dim and not (may_be_partial and 0 < turned < head_dim and turned % 2 == 0):
        rule = "an even number of them" if may_be_partial else "them all"
        raise settings.error(f"RoPE turns {turned} of a head's {head_dim} features; it must turn {rule}")
    return turned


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


def _long(frequencies: NDArray[np.float64], rope: Settings, context: int) -> Rotary:
    """Slows each pair by a factor of its own, from one list for the trained length and another for more."""
    trained = rope.size("original_max_position_embeddings")
    key = "long_factor" if context > trained else "short_factor"
    if type(factors := rope.values.get(key)) is not list or len(factors) != len(frequencies):
        raise rope.error(f"{key} must be a list of {len(frequencies)} numbers")
    slowing = [rope.for_layer(key, pair).number(key) for pair in range(len(frequencies))]
    factor = rope.number("factor") if "factor" in rope else rope.size("max_position_embeddings") / trained
    magnitude = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(trained, 2)))
    return Rotary(frequencies / slowing, rope.number("attention_factor", magnitude))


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
