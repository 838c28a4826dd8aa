"""A module per architecture, named as GGUF's `general.architecture` and transformers' `model_type` are.

Each defines a `Decoder` of the same name, in capitalised words. GGUF writes most names without underscores or "text".
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ggjit.models.decoder import Decoder


def names(as_in_gguf: bool) -> dict[str, str]:
    """The module for each name that a file may have."""
    modules = (module.name for module in pkgutil.iter_modules(__path__))
    return {_in_gguf(name) if as_in_gguf else name: name for name in modules}


def _in_gguf(name: str) -> str:
    return "gpt-oss" if name == "gpt_oss" else name.removesuffix("_text").replace("_", "")


def find(module: str) -> type[Decoder]:
    decoder: type[Decoder] = getattr(importlib.import_module(f"{__name__}.{module}"), module.title().replace("_", ""))
    return decoder
