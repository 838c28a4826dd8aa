"""Hides the special tokens that a chat message spells, so that only the template's own are matched.

The first character of each spelling is swapped for a private-use character, its mask. The template is rendered and
the special tokens are matched, and then the characters are swapped back, before the rest of the text is tokenized.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from ggjit.errors import ArgumentError

_PRIVATE_USE = range(0xF0000, 0x110000)


def mask_tokens(messages: list[dict[str, Any]], tokens: Collection[str], rendered: str) -> tuple[Any, dict[str, str]]:
    """The masked messages, and the character that each mask stands for. No mask is a character of `rendered`."""
    written = json.dumps(messages, ensure_ascii=False)
    spelled = [token for token in tokens if json.dumps(token, ensure_ascii=False)[1:-1] in written]
    # A template may join two messages, so the start of a spelling at the end of one is masked too.
    beginnings = {token[:size] for token in tokens if not token[0].isalnum() for size in range(1, len(token))}
    sizes, contents = set(map(len, beginnings)), [message["content"].rstrip() for message in messages]
    begun = [*beginnings.intersection(content[-size:] for content in contents for size in sizes)]
    if not (spelled or begun):
        return messages, {}
    taken = {*written, *rendered}
    unused = (mask for mask in map(chr, _PRIVATE_USE) if mask not in taken)
    firsts = {text[0] for text in spelled + begun}
    if len(masks := dict(zip(firsts, unused, strict=False))) < len(firsts):
        raise ArgumentError("the conversation spells a special token, and also has every private-use character")
    patterns = [*map(re.escape, spelled), *(rf"{re.escape(text)}\s*\Z" for text in begun)]
    starts = re.compile(f"(?={'|'.join(patterns)}).", re.DOTALL)  # spellings may overlap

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
