"""Text to token ids and back: what every kind of tokenizer offers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate

from ggjit.caching import cached_property
from ggjit.errors import ArgumentError, NotFoundError, as_flag
from ggjit.models.arguments import Tokens, token_list
from ggjit.models.chat import ChatTemplate, Messages, plain_messages
from ggjit.models.masking import mask_tokens

# Files often declare one end token where the model has several, so these end a text too, as they do in llama.cpp.
END_TOKENS = {
    "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>",
    "<|im_end|>", "<|end|>", "<|eot|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<end_of_utterance>", "<turn|>",
    "<EOT>", "_<EOT>", "[EOT]",
}  # fmt: skip
MAX_TOKEN_LENGTH = 256  # characters, on average over a prompt; ordinary text has about 4

_HARMONY_ENDS = {"<|return|>", "<|call|>"}
_LOOKS_SPECIAL = re.compile(r"<[|｜].*[|｜]>")  # files often mark a token that opens a turn as an ordinary word
_MOST_PENDING = 16  # tokens that a stream holds back
_SLICE = 1 << 15  # characters of a long prompt that are counted at a time
_TOKENS_A_CUT = 64  # more than cutting a text in two adds to it


def end_tokens(vocabulary: Collection[str]) -> set[str]:
    """In gpt-oss's format, `<|end|>` ends only a part of a reply, such as its reasoning."""
    if all(token in vocabulary for token in _HARMONY_ENDS):
        return END_TOKENS - {"<|end|>"} | _HARMONY_ENDS
    return END_TOKENS


class Tokenizer(ABC):
    def __init__(self, added: Mapping[int, str], special_ids: Iterable[int], stop_ids: Iterable[int]) -> None:
        """`added` has the tokens that are matched whole in a text, and `special_ids` those that are no words."""
        self.stop_ids = frozenset(stop_ids)
        marked = {*special_ids, *self.stop_ids}
        self.control_tokens = {
            index: token
            for index, token in added.items()
            if token and (index in marked or _LOOKS_SPECIAL.fullmatch(token))
        }
        """The tokens that a template may write, and a message may not."""

    @property
    def has_chat_template(self) -> bool:
        return self._find_chat_template() is not None

    @cached_property
    def chat_template(self) -> ChatTemplate:
        if template := self._find_chat_template():
            return template
        raise NotFoundError("this model has no chat template, so it only continues text, as `ggjit run` does")

    def encode(self, text: str, add_special: bool = True) -> list[int]:
        """`add_special` adds the tokens that the model expects around a text, such as a start token."""
        if not isinstance(text, str):
            raise ArgumentError(f"encode: the text must be a str, not {type(text).__name__}")
        return self.masked_ids(_checked(text), as_flag("encode", "add_special", add_special), {})

    def decode(self, ids: Tokens) -> str:
        """Special tokens are spelled out, and bytes that make no whole character become U+FFFD."""
        return self._text(token_list("decode", ids, self._size))

    def stream(self, ids: Iterable[int], after: list[int]) -> Iterator[str]:
        """Yields the text that `ids` add to the tokens `after`, as soon as its characters are whole."""
        pending: list[int] = []
        text = ""
        for token in ids:
            pending.append(token)
            text = self._added_text(after, pending)
            if text and not text.endswith("\ufffd"):
                yield text
                after, pending, text = pending, [], ""
            elif len(pending) > _MOST_PENDING:  # broken bytes, of which only the last few can still make a character
                head, tail = pending[:-4], pending[-4:]
                if (settled := self._added_text(after, head)) and text.startswith(settled):
                    yield settled
                    after, pending, text = head, tail, text.removeprefix(settled)
        if text:
            yield text

    def _added_text(self, after: list[int], ids: list[int]) -> str:
        """The text that `ids` add. Some tokenizers drop a space at the start, so the tokens before are decoded too."""
        return self._text(after + ids)[len(self._text(after)) :]

    @property
    @abstractmethod
    def _size(self) -> int:
        """One more than the largest id."""

    @abstractmethod
    def masked_ids(self, text: str, add_special: bool, masks: Mapping[str, str]) -> list[int]:
        """`masks` gives the characters to put back once the added tokens are matched; see `masking.py`."""

    @abstractmethod
    def _text(self, ids: list[int]) -> str: ...

    @abstractmethod
    def _find_chat_template(self) -> ChatTemplate | None: ...


def encode_prompt(tokenizer: Tokenizer, prompt: str | Messages, most: int) -> list[int] | None:
    """The ids of a text or a conversation, or None as soon as it is clear that they number more than `most`."""
    if isinstance(prompt, str):
        return None if _is_too_long(tokenizer, prompt, most) else tokenizer.encode(prompt)
    messages = plain_messages(prompt)
    if sum(len(message["content"]) for message in messages) > most * MAX_TOKEN_LENGTH:
        return None
    text = tokenizer.chat_template.render(messages)
    if _is_too_long(tokenizer, text, most):
        return None
    messages, masks = mask_tokens(messages, tokenizer.control_tokens.values(), text)
    if masks:
        text = tokenizer.chat_template.render(messages)
    return tokenizer.masked_ids(_checked(text), False, masks)  # a template spells its start token out


def _is_too_long(tokenizer: Tokenizer, text: str, most: int) -> bool:
    """Counts a long text's tokens slice by slice, so that the work is bounded by `most` and not by the text."""
    if len(text) <= _SLICE:
        return False
    if len(text) > most * MAX_TOKEN_LENGTH:
        return True
    starts = range(0, len(_checked(text)), _SLICE)
    counts = (len(tokenizer.masked_ids(text[start : start + _SLICE], False, {})) - _TOKENS_A_CUT for start in starts)
    return any(total > most for total in accumulate(counts))


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(
            f"encode: the text is not valid Unicode: it has {text[error.start]!r} at index {error.start}"
        ) from None
    return text
