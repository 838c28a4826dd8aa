"""A module per architecture, named as GGUF's `general.architecture` and transformers' `model_type` are.

Each defines a `Decoder` of the same name, with a capital letter.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ggjit.models.decoder import Decoder


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def find(name: str) -> type[Decoder]:
    decoder: type[Decoder] = getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())
    return decoder
