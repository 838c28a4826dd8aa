"""Byte-level BPE from GGUF metadata, as GPT-2, SmolLM, Llama 3 and Qwen use it."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from ggjit.caching import cached_property
from ggjit.models.merging import merge, ranks_of
from ggjit.models.settings import Settings
from ggjit.models.tokenizer_gguf import GgufTokenizer

_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_WORDS = (
    r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2_WORDS = _LLAMA3_WORDS.replace(r"\p{N}{1,3}", r"\p{N}")
_QWEN35_WORDS = _QWEN2_WORDS.replace(r"]?\p{L}+", r"]?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_UPPER, _LOWER = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"  # llama.cpp tells only ASCII's cases apart
_TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CONTRACTION = r"(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?"
_GPT4O_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class _Splitting:
    """What a file leaves unsaid when it only names its pre-tokenizer."""

    patterns: tuple[str, ...]  # each splits the words that the one before left
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    adds_start: bool = False


_FAMILIES = {  # llama.cpp has several names for most
    "gpt-2 phi-2 gigachat a.x-4.0 mellum mpt olmo jais trillion exaone4": _Splitting((_GPT2_WORDS,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": _Splitting((r"\p{N}", _GPT2_WORDS)),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2": _Splitting((_LLAMA3_WORDS,), True, True),
    "smaug-bpe dbrx": _Splitting((_LLAMA3_WORDS,)),
    "qwen2 deepseek-r1-qwen megrez kormo stablelm2 hunyuan": _Splitting((_QWEN2_WORDS,)),
    "qwen35": _Splitting((_QWEN35_WORDS,)),
    "gpt-4o": _Splitting((_GPT4O_WORDS,)),
    "tekken pixtral": _Splitting((_TEKKEN_WORDS,), True, True),
}
_PRE_TOKENIZERS = {name: splitting for names, splitting in _FAMILIES.items() for name in names.split()}


class ByteLevelTokenizer(GgufTokenizer):
    """Tokens spell each byte as a visible character, and merges are ranked by their place in a list."""

    def __init__(self, metadata: Settings) -> None:
        from tokenizers import Regex, decoders, pre_tokenizers

        splitting = _PRE_TOKENIZERS[metadata.choice("tokenizer.ggml.pre", "pre-tokenizer", _PRE_TOKENIZERS)]
        super().__init__(metadata, splitting.adds_start)
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        self._splitter = pre_tokenizers.Sequence([*splits, to_bytes])
        self._from_bytes = decoders.ByteLevel()
        self._whole_words = splitting.whole_words
        self._composes = metadata.flag("tokenizer.ggml.normalizer.nfc", False)
        self._merges = metadata.list_of("tokenizer.ggml.merges", str)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return ranks_of(self._merges)

    def _plain_ids(self, text: str) -> Iterator[int]:
        text = unicodedata.normalize("NFC", text) if self._composes else text
        words = [word for word, _ in self._splitter.pre_tokenize_str(text)]
        ids = {word: list(self._word_ids(word)) for word in dict.fromkeys(words)}
        return (index for word in words for index in ids[word])

    def _word_ids(self, word: str) -> Iterator[int]:
        is_whole = self._whole_words and word in self._index
        for piece in [word] if is_whole else merge(word, self._rank):
            if piece in self._index:
                yield self._index[piece]
            elif len(piece) > 1:  # SmolLM lacks a few control bytes, which its own tokenizer drops too
                raise self._metadata.error(f"the merges make {piece!r}, which is not in the vocabulary")

    def _rank(self, left: str, right: str) -> int | None:
        return None if left + right in self._control_texts else self._ranks.get(f"{left} {right}")

    def _plain_text(self, tokens: list[str]) -> str:
        return str(self._from_bytes.decode(tokens))
