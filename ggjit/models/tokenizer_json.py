"""The tokenizer in a tokenizer.json and the configuration files beside it, run by the `tokenizers` library."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ggjit.errors import FormatError
from ggjit.formats.files import read_json, read_text
from ggjit.formats.folders import Folder
from ggjit.formats.identify import identify
from ggjit.models.chat import ChatTemplate
from ggjit.models.settings import Settings
from ggjit.models.tokenizer import END_TOKENS, Tokenizer


class JsonTokenizer(Tokenizer):
    def __init__(self, path: Path, folder: Folder) -> None:
        import tokenizers

        identify(path)  # names a Git LFS pointer or an error page for what it is
        try:
            self._engine = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise FormatError(f"{path}: this is not a tokenizer that ggjit can use: {error}") from None
        self._engine.no_truncation()
        self._engine.no_padding()
        self._folder = folder
        for name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.jinja"):
            folder.fetch(name)  # now, so that a model that has run once can also chat offline
        self._origin = str(path.parent)
        added = self._engine.get_added_tokens_decoder()
        ends = [index for index, token in added.items() if token.special and token.content in END_TOKENS]
        super().__init__([*self._declared_stop_ids(), *ends])

    @cached_property
    def _size(self) -> int:
        return int(max(self._engine.get_vocab().values(), default=-1)) + 1  # the ids may have gaps

    def _ids(self, text: str, add_special: bool) -> list[int]:
        try:
            return list(self._engine.encode(text, add_special_tokens=add_special).ids)
        except Exception as error:
            raise FormatError(f"{self._origin}: the tokenizer cannot encode this text: {error}") from None

    def _text(self, ids: list[int]) -> str:
        return str(self._engine.decode(ids, skip_special_tokens=False))

    def _find_chat_template(self) -> ChatTemplate | None:
        values = self._config("special_tokens_map.json") | self._config("tokenizer_config.json")
        config = Settings(self._origin, values)
        if path := self._folder.fetch("chat_template.jinja"):
            source = read_text(path)
        elif isinstance(values.get("chat_template"), list):
            named = {str(each.get("name")): each.get("template") for each in config.list_of("chat_template", dict)}
            source = Settings(f"{self._origin}: chat_template", named).text("default")
        elif "chat_template" in config:
            source = config.text("chat_template")
        else:
            return None
        tokens = {
            name: value.get("content", "") if isinstance(value, dict) else value
            for name, value in values.items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }
        return ChatTemplate(self._origin, source, tokens)

    def _declared_stop_ids(self) -> Iterator[int]:
        for name in ("config.json", "generation_config.json"):
            declared = self._config(name).get("eos_token_id")
            ids = declared if isinstance(declared, list) else [declared]
            yield from (token for token in ids if isinstance(token, int))

    def _config(self, name: str) -> dict[str, Any]:
        path = self._folder.fetch(name)
        return read_json(path) if path else {}
