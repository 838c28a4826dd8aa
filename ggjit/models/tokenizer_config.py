"""Applies the files beside a tokenizer.json to it, where transformers lets them override it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ggjit.models.settings import Settings

if TYPE_CHECKING:
    from tokenizers import AddedToken, Tokenizer

_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]  # in the order of new ids
_LLAMA_ROLES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_IGNORE_LLAMA_CLASS = ("mistral", "qwen2")  # the model types for which transformers does


def configure(engine: Tokenizer, read: Callable[[str], Settings]) -> dict[str, str]:
    """Changes the engine, and gives the text of each named token, such as "eos_token". `read` opens a JSON file."""
    from tokenizers import decoders

    config, model = read("tokenizer_config.json"), read("config.json").values
    kind = str(config.values.get("tokenizer_class") or model.get("tokenizer_class")).removesuffix("Fast")
    values, older = dict(config.values), read("special_tokens_map.json").values
    values = {**older, **values} if "added_tokens_decoder" in config else {**values, **older}
    is_byte_level = isinstance(engine.decoder, decoders.ByteLevel) or bool(_byte_level_steps(engine))
    if kind == "LlamaTokenizer" and not is_byte_level and model.get("model_type") not in _IGNORE_LLAMA_CLASS:
        _split_as_llama(engine, config)
        values = _LLAMA_ROLES | values
    elif kind in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        for step in _byte_level_steps(engine):
            step.add_prefix_space = config.flag("add_prefix_space", False)
    engine.encode_special_tokens = config.flag("split_special_tokens", False)
    return _add_tokens(engine, Settings(config.origin, values), read("added_tokens.json"))


def _byte_level_steps(engine: Tokenizer) -> list[Any]:
    from tokenizers.pre_tokenizers import ByteLevel, Sequence

    steps: Any = engine.pre_tokenizer if isinstance(engine.pre_tokenizer, Sequence) else [engine.pre_tokenizer]
    return [step for step in steps if isinstance(step, ByteLevel)]


def _split_as_llama(engine: Tokenizer, config: Settings) -> None:
    """A space goes before the text, and with "legacy" also after each special token."""
    from tokenizers import decoders, models, pre_tokenizers

    has_prefix = config.flag("add_prefix_space", True)
    scheme = "never" if not has_prefix else "always" if config.flag("legacy", False) else "first"
    if isinstance(engine.model, models.BPE):
        engine.model.byte_fallback = True
    engine.normalizer = None
    engine.pre_tokenizer = pre_tokenizers.Metaspace("▁", prepend_scheme=scheme, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    engine.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)] if has_prefix else steps)


def _add_tokens(engine: Tokenizer, config: Settings, older: Settings) -> dict[str, str]:
    """Adds the tokens that are listed by id, and then the special ones that are only named."""
    named = {role: _token(config, value, special=True) for role, value in _named(config)}
    extra = config.values.get("extra_special_tokens") or config.values.get("additional_special_tokens")
    special = [*named.values(), *(_token(config, each, special=True) for each in extra or () if type(extra) is list)]
    if "added_tokens_decoder" in config:
        by_id = config.section("added_tokens_decoder").values
        listed = [_token(config, by_id[key]) for key in sorted(by_id, key=lambda digits: (len(digits), digits))]
    else:
        known, names = _added(engine), {token.content for token in special}
        texts = sorted(older.values, key=lambda text: older.count(text, 0))
        listed = [_token(older, text, special=text in names) for text in texts if text not in known]
    engine.add_tokens(listed)
    known = _added(engine)
    engine.add_tokens([token for token in special if token.content not in known])
    return {role: token.content for role, token in named.items()}


def _added(engine: Tokenizer) -> set[str]:
    return {token.content for token in engine.get_added_tokens_decoder().values()}


def _named(config: Settings) -> Iterator[tuple[str, object]]:
    for role in dict.fromkeys([*_ROLES, *config.values]):
        if role.endswith("_token") and isinstance(config.values.get(role), str | dict):
            yield role, config.values[role]
    if isinstance(extra := config.values.get("extra_special_tokens"), dict):
        yield from extra.items()


def _token(file: Settings, value: object, **flags: bool) -> AddedToken:
    """A token from its text, or from an object of its text and flags."""
    from tokenizers import AddedToken

    fields = Settings(f"{file.origin}: an added token", value if isinstance(value, dict) else {"content": value})
    flags = {flag: fields.flag(flag, False) for flag in _FLAGS if flag in fields} | flags
    return AddedToken(fields.text("content").encode(errors="replace").decode(), **flags)
