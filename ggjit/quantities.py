"""Reads the quantities in a device's options."""

from __future__ import annotations

import re

from ggjit.errors import ArgumentError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def parse_bytes(option: str, text: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?(?:e\d\d?)?) *([kmgt]i?|)b?", text.lower())
    if not found:
        raise ArgumentError(f"{option}={text!r} is not a size such as 2GiB, 500MB or 1048576")
    return int(float(found[1]) * _UNITS[found[2]])
