"""Hides the special tokens that a chat message spells, so that only the template's own are matched.

The first character of each spelling is swapped for a private-use character, its mask. The template is rendered and
the special tokens are matched, and then the characters are swapped back, before the rest of the text is tokenized.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from ggjit.errors import ArgumentError

_PRIVATE_USE = range(0xF0000, 0x110000)


def mask_tokens(messages: list[dict[str, Any]], tokens: Iterable[str], rendered: str) -> tuple[Any, dict[str, str]]:
    """The masked messages, and the character that each mask stands for. No mask is a character of `rendered`."""
    written = json.dumps(messages, ensure_ascii=False)
    spelled = [token for token in tokens if json.dumps(token, ensure_ascii=False)[1:-1] in written]
    if not spelled:
        return messages, {}
    taken = {*written, *rendered}
    unused = (mask for mask in map(chr, _PRIVATE_USE) if mask not in taken)
    firsts = {token[0] for token in spelled}
    if len(masks := dict(zip(firsts, unused, strict=False))) < len(firsts):
        raise ArgumentError("the conversation spells a special token, and also has every private-use character")
    starts = re.compile(f"(?={'|'.join(map(re.escape, spelled))}).", re.DOTALL)  # spellings may overlap

    def masked(value: Any) -> Any:
        match value:
            case str():
                return starts.sub(lambda first: masks[first[0]], value)
            case list():
                return list(map(masked, value))
            case dict():
                return {masked(key): masked(item) for key, item in value.items()}
        return value

    return masked(messages), {mask: first for first, mask in masks.items()}
