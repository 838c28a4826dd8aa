"""SentencePiece's BPE from GGUF metadata, as Llama 2, Mistral, Phi-3 and Gemma use it."""

import re
from collections.abc import Iterator

from ggjit.caching import cached_property
from ggjit.models.merging import merge, ranks_of
from ggjit.models.settings import Settings
from ggjit.models.tokenizer_gguf import GgufTokenizer, role_key

_USUAL_IDS = {role_key("unknown"): 0, role_key("bos"): 1, role_key("eos"): 2}
_SPACE = "▁"
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_BYTES = {token: bytes([byte]) for byte, token in enumerate(_BYTE_TOKENS)}


class SentencePieceTokenizer(GgufTokenizer):
    """Neighbours merge in the order of the scores of the tokens that they make. What is left goes as bytes."""

    def __init__(self, metadata: Settings) -> None:
        super().__init__(Settings(metadata.origin, {**_USUAL_IDS, **metadata.values}), adds_start=True)
        self._prefix = " " if metadata.flag("tokenizer.ggml.add_space_prefix", True) else ""
        scores = metadata.values.get("tokenizer.ggml.scores")
        kind: type[float] = int if isinstance(scores, list) and scores and type(scores[0]) is int else float
        self._scores = metadata.list_of("tokenizer.ggml.scores", kind, [0.0] * len(self._tokens))
        if len(self._scores) < len(self._tokens):
            raise metadata.error(f"there are {len(self._scores)} scores for {len(self._tokens)} tokens")

    def _plain_ids(self, text: str) -> Iterator[int]:
        for piece in merge((self._prefix + text).replace(" ", _SPACE), self._rank):
            tokens = [piece] if piece in self._index else [_BYTE_TOKENS[byte] for byte in piece.encode()]
            if all(token in self._index for token in tokens):
                yield from (self._index[token] for token in tokens)
            else:
                yield self._token_of("unknown")

    def _rank(self, left: str, right: str) -> float | None:
        index = self._index.get(left + right)
        return None if index is None else -self._scores[index]

    def _text(self, ids: list[int]) -> str:
        """Only the space that was put before the whole text is dropped."""
        text = super()._text(ids)
        return text if ids and ids[0] in self._special else text.removeprefix(self._prefix)

    def _plain_text(self, tokens: list[str]) -> str:
        data = b"".join(_BYTES.get(token) or token.replace(_SPACE, " ").encode() for token in tokens)
        return data.decode(errors="replace")


class GemmaTokenizer(SentencePieceTokenizer):
    """Gemma 4's: the same pieces, but merged by their place in a list, and never across the end of a line."""

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return ranks_of(self._metadata.list_of("tokenizer.ggml.merges", str))

    def _plain_ids(self, text: str) -> Iterator[int]:
        for run in re.findall("\n+|[^\n]+", text):
            yield from [self._index[run]] if run[0] == "\n" and run in self._index else super()._plain_ids(run)

    def _rank(self, left: str, right: str) -> float | None:
        return self._ranks.get(f"{left} {right}") if left + right in self._index else None
