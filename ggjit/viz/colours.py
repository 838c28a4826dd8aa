"""The colours of pictures. page.css has the same."""

from __future__ import annotations

from collections.abc import Iterable

INK, MUTED, LINE, FRAME, PAPER = "#1f2933", "#5f6b7a", "#8793a1", "#c9d1da", "#f6f8fa"

# Okabe and Ito's colours, which readers with any common kind of colour blindness can tell apart.
_PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")


def colours_of(devices: Iterable[str]) -> dict[str, str]:
    names = sorted(set(devices), key=lambda name: (name != "cpu", name))
    return {name: _PALETTE[number % len(_PALETTE)] for number, name in enumerate(names)}


def mixed(colour: str, grey: int, share: float) -> str:
    return "#" + bytes(round(part + (grey - part) * share) for part in bytes.fromhex(colour[1:])).hex()
