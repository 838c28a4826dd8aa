"""The tokenizer in a tokenizer.json and the configuration files beside it, run by the `tokenizers` library."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ggjit.caching import cached_property
from ggjit.errors import FormatError
from ggjit.formats.files import read_json, read_text
from ggjit.formats.folders import Folder
from ggjit.formats.identify import refuse_lookalike
from ggjit.models.chat import ChatTemplate
from ggjit.models.settings import Settings
from ggjit.models.tokenizer import Tokenizer, end_tokens
from ggjit.models.tokenizer_config import configure


class JsonTokenizer(Tokenizer):
    def __init__(self, path: Path, folder: Folder) -> None:
        import tokenizers

        refuse_lookalike(path)  # names a Git LFS pointer or an error page for what it is
        text = read_text(path)
        try:
            self._engine = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # the library raises nothing narrower
            raise FormatError(f"{path}: this is not a tokenizer that ggjit can use: {error}") from None
        self._engine.no_truncation()
        self._engine.no_padding()
        self._folder = folder
        folder.fetch("chat_template.jinja")  # now, so that a model that has run once can also chat offline
        self._origin = str(path.parent)
        self._named_tokens = configure(self._engine, self._config)
        added = self._engine.get_added_tokens_decoder()
        end_texts = {*end_tokens([token.content for token in added.values()]), self._named_tokens.get("eos_token")}
        super().__init__(
            {index: token.content for index, token in added.items()},
            [index for index, token in added.items() if token.special],
            [*self._declared_stop_ids(), *(index for index, token in added.items() if token.content in end_texts)],
        )

    @cached_property
    def _size(self) -> int:
        return int(max(self._engine.get_vocab().values(), default=-1)) + 1  # the ids may have gaps

    def masked_ids(self, text: str, add_special: bool, masks: Mapping[str, str]) -> list[int]:
        try:
            if masks:
                return list(self._unmasked_ids(text, masks))
            return list(self._engine.encode(text, add_special_tokens=add_special).ids)
        except Exception as error:
            raise FormatError(f"{self._origin}: the tokenizer cannot encode this text: {error}") from None

    def _unmasked_ids(self, text: str, masks: Mapping[str, str]) -> Iterator[int]:
        """Runs a second engine over the same vocabulary, which removes the masks just before it splits words."""
        from tokenizers import Tokenizer, pre_tokenizers

        engine = Tokenizer(self._engine.model)
        engine.normalizer, engine.encode_special_tokens = self._engine.normalizer, self._engine.encode_special_tokens
        engine.add_tokens(list(self._engine.get_added_tokens_decoder().values()))
        steps = [pre_tokenizers.PreTokenizer.custom(_Unmasking(masks)), self._engine.pre_tokenizer]
        engine.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
        encoding = engine.encode(text)
        for token, (start, end) in zip(map(engine.id_to_token, encoding.ids), encoding.offsets, strict=True):
            index = self._engine.token_to_id(token or "")  # the two may number their added tokens differently
            assert token is not None and index is not None
            if index in self.control_tokens and any(mask in text[start:end] for mask in masks):  # merges led to it
                yield from (piece.id for character in token for piece in engine.model.tokenize(character))
            else:
                yield index

    def _text(self, ids: list[int]) -> str:
        return str(self._engine.decode(ids, skip_special_tokens=False))

    def _find_chat_template(self) -> ChatTemplate | None:
        config = self._config("tokenizer_config.json")
        if path := self._folder.fetch("chat_template.jinja"):
            source = read_text(path)
        elif isinstance(config.values.get("chat_template"), list):
            named = {str(each.get("name")): each.get("template") for each in config.list_of("chat_template", dict)}
            source = Settings(f"{self._origin}: chat_template", named).text("default")
        elif "chat_template" in config:
            source = config.text("chat_template")
        else:
            return None
        return ChatTemplate(self._origin, source, self._named_tokens)

    def _declared_stop_ids(self) -> Iterator[int]:
        for name in ("config.json", "generation_config.json"):
            declared = self._config(name).values.get("eos_token_id")
            ids = declared if isinstance(declared, list) else [declared]
            yield from (token for token in ids if isinstance(token, int))

    def _config(self, name: str) -> Settings:
        path = self._folder.fetch(name)
        return Settings(str(path), read_json(path) if path else {})


class _Unmasking:
    """A pre-tokenizer that puts back the characters that masks stand for."""

    def __init__(self, masks: Mapping[str, str]) -> None:
        self._masks = masks

    def pre_tokenize(self, pieces: Any) -> None:
        pieces.normalize(lambda piece: piece.map(lambda character: self._masks.get(character, character)))
