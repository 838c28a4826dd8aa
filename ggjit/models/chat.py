"""Turns a conversation into a prompt with the model's own template, which runs in a process of its own."""

from __future__ import annotations

import contextlib
import json
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ggjit.errors import ArgumentError, FormatError
from ggjit.workers import Workers

Messages: TypeAlias = Sequence[Mapping[str, str]]

MAX_SECONDS = 2.0  # published templates take a few milliseconds
_SECONDS_A_MESSAGE = 0.01  # more, as some look through the whole conversation at each message

_workers = Workers("a chat template runs", "-S", str(Path(__file__).with_name("template_worker.py")))


class ChatTemplate:
    """A template is code from a stranger, so `template_worker.py` runs it."""

    def __init__(self, origin: str, source: str, special_tokens: Mapping[str, str]) -> None:
        self._origin, self._source = origin, source
        self._variables = {**special_tokens, "add_generation_prompt": True, "tools": None, "documents": None}

    def render(self, messages: Messages) -> str:
        """The conversation so far, and then whatever opens the assistant's turn."""
        variables = {**self._variables, "messages": plain_messages(messages)}
        seconds = MAX_SECONDS + _SECONDS_A_MESSAGE * len(messages)
        match _workers.ask({"source": self._source, "variables": variables, "seconds": seconds}):
            case {"text": str(text)}:
                return text
            case {"refusal": reason}:
                raise ArgumentError(f"the model's chat template refuses this conversation: {reason}")
            case answer:
                cause = answer.get("failure", f"it crashed, or computed for more than {seconds:.1f} s")
                raise FormatError(f"{self._origin}: the chat template failed: {cause}")


def plain_messages(messages: Messages) -> list[dict[str, Any]]:
    """A checked copy of the messages that has only JSON's types. A value of any other type becomes its text."""
    if isinstance(messages, Sequence) and messages and all(map(_is_message, messages)):
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            text = json.dumps(list(messages), default=lambda x: dict(x) if isinstance(x, Mapping) else str(x))
            return list(json.loads(text))
    raise ArgumentError(
        f"a prompt is a str, or a list of messages that each have a 'role' and a 'content' "
        f"of type str, not {reprlib.repr(messages)}"
    )


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
