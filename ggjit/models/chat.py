"""Turns a conversation into a prompt with the model's own template, in Jinja's sandbox."""

from __future__ import annotations

import json
import re
import reprlib
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from ggjit.errors import ArgumentError, FormatError

Messages: TypeAlias = Sequence[Mapping[str, str]]

_TRAINING_MARK = re.compile(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})")  # transformers' tag, a plain block here


class ChatTemplate:
    """A template is code from a stranger. It gets the helpers that transformers gives it, and nothing else."""

    def __init__(self, origin: str, source: str, special_tokens: Mapping[str, str]) -> None:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        self._origin = origin
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        names = {**special_tokens, "raise_exception": _refuse, "strftime_now": time.strftime}
        try:
            self._template = sandbox.from_string(_TRAINING_MARK.sub(r"\1with", source), names)
        except Exception as error:  # besides Jinja's own, deep nesting raises Python's
            raise self._failure(error) from None

    def render(self, messages: Messages) -> str:
        """The conversation so far, and then whatever opens the assistant's turn."""
        if not (isinstance(messages, Sequence) and messages and all(map(_is_message, messages))):
            raise ArgumentError(
                f"a prompt is a str, or a list of messages that each have a 'role' and a 'content' "
                f"of type str, not {reprlib.repr(messages)}"
            )
        try:
            return self._template.render(messages=messages, add_generation_prompt=True, tools=None, documents=None)
        except ArgumentError:
            raise
        except Exception as error:  # a template's expressions can raise anything
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> FormatError:
        return FormatError(f"{self._origin}: the chat template failed: {type(error).__name__}: {error}")


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses this conversation: {reason}")


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)
