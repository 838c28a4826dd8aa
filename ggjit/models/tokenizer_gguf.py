"""What the tokenizers in GGUF metadata have in common: a list of tokens, of which some are special."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import groupby

from ggjit.caching import cached_property
from ggjit.models.chat import ChatTemplate
from ggjit.models.settings import Settings
from ggjit.models.tokenizer import Tokenizer, end_tokens

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # the token types that are matched whole, before any splitting
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_ENDS = {"<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"}  # special, whatever type the file gives them
_PHI3_KEEPS_SPACE_AFTER = ("<unk>", "<s>", "<|endoftext|>")


class GgufTokenizer(Tokenizer):
    """Gives llama.cpp's ids. A subclass codes the plain text between special tokens."""

    def __init__(self, metadata: Settings, adds_start: bool) -> None:
        self._metadata = metadata
        self._tokens = metadata.list_of("tokenizer.ggml.tokens", str)
        types = metadata.list_of("tokenizer.ggml.token_type", int, [])[: len(self._tokens)]
        end_texts = end_tokens(self._tokens) | _ENDS
        ends = [index for index, token in enumerate(self._tokens) if token in end_texts]
        special = [index for index, kind in enumerate(types) if _UNKNOWN <= kind <= _USER_DEFINED] + ends
        self._special = {index: self._tokens[index] for index in special if self._tokens[index]}
        self._start, self._end = self._added("bos", adds_start), self._added("eos", False)
        # Phi-3's special tokens swallow the white space after them. Its files do not say so; their name does.
        self._is_phi3 = "phi3" in str(metadata.values.get("general.name")).lower().replace("phi-3", "phi3")
        control = [index for index in self._special if index >= len(types) or types[index] != _USER_DEFINED]
        super().__init__(self._special, control, [*self._roles(*_END_ROLES).values(), *ends])

    @abstractmethod
    def _plain_ids(self, text: str) -> Iterator[int]: ...

    @abstractmethod
    def _plain_text(self, tokens: list[str]) -> str: ...

    @property
    def _size(self) -> int:
        return len(self._tokens)

    @cached_property
    def _index(self) -> dict[str, int]:
        """The ids of the tokens that plain text can become."""
        index = dict(zip(self._tokens, range(len(self._tokens)), strict=True))
        for token in self._control_texts:
            index.pop(token, None)
        return index

    @cached_property
    def _control_texts(self) -> set[str]:
        return {
            token for token in self.control_tokens.values() if len(token) > 1
        }  # one character has no other spelling

    def masked_ids(self, text: str, add_special: bool, masks: Mapping[str, str]) -> list[int]:
        ids: list[int] = []
        unmasking = str.maketrans(dict(masks))
        for part in self._split_at_special(text):
            ids += [part] if isinstance(part, int) else self._plain_ids(part.translate(unmasking))
        return [*self._start, *ids, *self._end] if add_special else ids

    def _text(self, ids: list[int]) -> str:
        known = (index for index in ids if index < len(self._tokens))  # a model may have spare rows
        return "".join(
            ("".join if is_special else self._plain_text)([self._tokens[index] for index in run])
            for is_special, run in groupby(known, self._special.__contains__)
        )

    def _find_chat_template(self) -> ChatTemplate | None:
        if "tokenizer.chat_template" not in self._metadata:
            return None
        tokens = {f"{role}_token": self._tokens[index] for role, index in self._roles("bos", "eos").items()}
        return ChatTemplate(self._metadata.origin, self._metadata.text("tokenizer.chat_template"), tokens)

    def _split_at_special(self, text: str) -> list[str | int]:
        """The ids of the special tokens in a text, the longest first, and the text between them."""
        parts: list[str | int] = [text] if text else []
        present = [index for index, token in self._special.items() if token in text]
        for index in sorted(present, key=lambda index: -len(self._tokens[index].encode())):
            parts = [piece for part in parts for piece in self._split_at(index, part) if piece != ""]
        return parts

    def _split_at(self, index: int, part: str | int) -> Iterator[str | int]:
        if isinstance(part, int):
            yield part
            return
        token = self._tokens[index]
        swallowed = " \t\n\v\f\r" if self._is_phi3 and token not in _PHI3_KEEPS_SPACE_AFTER else ""
        first, *rest = part.split(token)
        yield first
        for text in rest:
            yield from (index, text.lstrip(swallowed))

    def _roles(self, *roles: str) -> dict[str, int]:
        """The token of each of these roles that the file declares."""
        return {role: self._token_of(role) for role in roles if role_key(role) in self._metadata}

    def _added(self, role: str, default: bool) -> list[int]:
        return [self._token_of(role)] if self._metadata.flag(f"tokenizer.ggml.add_{role}_token", default) else []

    def _token_of(self, role: str) -> int:
        return self._metadata.index(role_key(role), len(self._tokens))


def role_key(role: str) -> str:
    return f"tokenizer.ggml.{role}_token_id"
