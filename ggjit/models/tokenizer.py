"""Text to token ids and back: what every kind of tokenizer offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

from ggjit.errors import ArgumentError, NotFoundError
from ggjit.models.arguments import Tokens, token_list
from ggjit.models.chat import ChatTemplate

# Files often declare one end token where the model has several, so these special tokens end a text too.
END_TOKENS = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|eot_id|>", "<|eom_id|>", "</s>"}
_MOST_PENDING = 16  # tokens that a stream holds back


class Tokenizer(ABC):
    def __init__(self, stop_ids: Iterable[int]) -> None:
        self.stop_ids = frozenset(stop_ids)

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        if template := self._find_chat_template():
            return template
        raise NotFoundError("this model has no chat template, so it only continues text, as `ggjit run` does")

    def encode(self, text: str, add_special: bool = True) -> list[int]:
        """`add_special` adds the tokens that the model expects around a text, such as a start token."""
        if not isinstance(text, str):
            raise ArgumentError(f"encode: the text must be a str, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(
                f"encode: the text is not valid Unicode: it has {text[error.start]!r} at index {error.start}"
            ) from None
        return self._ids(text, add_special)

    def decode(self, ids: Tokens) -> str:
        """Special tokens are spelled out, and bytes that make no whole character become U+FFFD."""
        return self._text(token_list("decode", ids, self._size))

    def _stream(self, ids: Iterable[int], after: list[int]) -> Iterator[str]:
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
        """Some tokenizers drop a space at the start of a text, so the tokens before are decoded too."""
        return self._text(after + ids)[len(self._text(after)) :]

    @property
    @abstractmethod
    def _size(self) -> int:
        """One more than the largest id."""

    @abstractmethod
    def _ids(self, text: str, add_special: bool) -> list[int]: ...

    @abstractmethod
    def _text(self, ids: list[int]) -> str: ...

    @abstractmethod
    def _find_chat_template(self) -> ChatTemplate | None: ...
