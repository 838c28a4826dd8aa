"""Shows the code of a step's launches."""

from __future__ import annotations

from ggjit.backends.split import Step
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.launch import Piece
from ggjit.kernels.jit import cache

_REMEMBERED = 128
_listings: dict[tuple[str, str], str] = {}
"""The steps of a model have few distinct kernels, and each listing takes a compile."""


def listing(step: Step, isa: Isa, language: str) -> str:
    comment = ";" if language == "ir" else "#"
    return "\n".join(
        f"{comment} {step.kernel}: {piece.name}, for {piece.isa}\n{_listing(piece, language)}"
        for launch in step.work
        for piece in launch.pieces(isa)
    )


def _listing(piece: Piece, language: str) -> str:
    if (text := _listings.get(key := (piece.key, str(language)))) is None:
        if len(_listings) >= _REMEMBERED:
            _listings.clear()
        text = _listings[key] = cache.listing(piece.source(), piece.machine, language)
    return text
