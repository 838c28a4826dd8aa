"""Finds the names that a function's code reads, from its bytecode."""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType
from typing import Literal, NamedTuple

_PLACES: dict[str, Literal["global", "cell", "attribute", "module"]] = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_DEREF": "cell",
    "LOAD_CLASSDEREF": "cell",
    "LOAD_FROM_DICT_OR_DEREF": "cell",
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "attribute",
    "LOAD_SUPER_ATTR": "attribute",
    "IMPORT_FROM": "attribute",
    "IMPORT_NAME": "module",
}
_UNIMPORTANT = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "COPY")
_ADDS_ONLY = re.compile(r"(\.append|\.extend|(constant (BINARY_SUBSCR|\[\]) )?constant \+=) ")


class NameRead(NamedTuple):
    place: Literal["global", "cell", "attribute", "module"]
    name: str
    adds_only: bool = False
    """Whether the code only adds to the value, as in `log.append(x)`, `count += 1` and `counts["a"] += 1`."""
    is_bare_call: bool = False
    """Whether the code calls the value with no arguments."""


@functools.lru_cache(4096)
def reads(code: CodeType) -> frozenset[NameRead]:
    """What the code reads, with the functions and classes that it defines. A string may name an attribute."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _UNIMPORTANT]
    words = list(map(_word, instructions))
    found = set()
    for position, instruction in enumerate(instructions):
        if place := _PLACES.get(instruction.opname):
            rest = " ".join(words[position + 1 : position + 5]) + " "
            found.add(NameRead(place, instruction.argval, bool(_ADDS_ONLY.match(rest)), rest.startswith("CALL ")))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found |= reads(constant)
        for text in constant if isinstance(constant, tuple) else [constant]:
            if isinstance(text, str) and text.isidentifier():
                found.add(NameRead("attribute", text))
    return frozenset(found)


def _word(instruction: dis.Instruction) -> str:
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return f".{instruction.argval}"
    if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "constant"
    if instruction.opname == "CALL" and instruction.arg:
        return "CALL_WITH_ARGUMENTS"
    return instruction.argrepr if instruction.opname == "BINARY_OP" else instruction.opname
