"""The shapes of workgroups and tiles, by adapter family.

No row has been measured on its hardware. Each follows from the family's published subgroup width, register file and
shared memory, and a result never depends on a row being good.
"""

from __future__ import annotations

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int = 128
    """In a workgroup of a kernel that streams through memory."""


TUNINGS = {
    "generic": Tuning(),
    "apple": Tuning(),
    "nvidia": Tuning(),
    "amd": Tuning(threads=256),
    "intel": Tuning(),
    "mobile": Tuning(threads=64),
    "software": Tuning(threads=64),
}
