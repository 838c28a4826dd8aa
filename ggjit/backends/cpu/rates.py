"""How fast this machine does each kind of work: a default for each ISA, or else what `calibrate` measured."""

from __future__ import annotations

import hashlib
import json
import math
import os
from pathlib import Path
from typing import NamedTuple

from ggjit import settings
from ggjit.backends.cpu.machine import processor_name
from ggjit.kernels.cpu.isa import Isa


class Rates(NamedTuple):
    """Each is for one thread, and for one second, unless it says otherwise."""

    float_products: float
    """Flops in float32."""
    half_products: float
    q8_products: float
    q4_products: float
    """Flops of many rows by weights of 16, 8 and 4 bits."""
    streamed_products: float
    """Flops of a few rows by 4-bit weights."""
    attention: float
    """Flops on a prompt."""
    loops: float
    """The ops' own counts of flops, in float32."""
    comparisons: float
    """In a merge sort."""
    library: float
    """The speed of NumPy's routines, as a multiple of a nominal core's."""
    own_cache: float
    shared_cache: float
    memory: float
    """Bytes from the core's own cache, from the last one, and from memory."""
    all_memory: float
    """Bytes from memory, for all the threads together."""


def default_rates(isa: Isa) -> Rates:
    """They were measured with `avx2` on Zen 3. Other ISAs are scaled by their widths and their products."""
    width = (isa.lanes / 8) ** 0.75
    integers = 1.4 if isa.dot(8).steps(32) <= 8 else 1  # it multiplies four bytes in a lane at once
    floats, q4 = 75e9 * width, 150e9 * width * integers
    half, q8, q4_on_many_rows = [350e9] * 3 if isa.matrix_unit else [0.85 * floats, q4 * 0.6 * integers, q4]
    products = floats, half, q8, q4_on_many_rows, 0.75 * q4
    return Rates(*products, 75e9 * width, 20e9 * width, 0.1e9, 0.5, 50e9, 30e9, 20e9, 30e9)


def _path(isa: Isa) -> Path:
    """Machines that share a folder each have their own file."""
    processor = hashlib.sha256(processor_name().encode()).hexdigest()[:12]
    return settings.cache_dir() / f"rates-{isa.name}-{processor}.json"


_measured: dict[Path, Rates] = {}


def rates_for(isa: Isa) -> Rates:
    """A file that is missing or damaged counts as no calibration."""
    if (path := _path(isa)) not in _measured:
        try:
            rates = Rates(**json.loads(path.read_bytes()))
            if not all(0 < rate < math.inf for rate in rates):
                raise ValueError
        except (OSError, ValueError, TypeError, RecursionError):
            return default_rates(isa)
        _measured[path] = rates
    return _measured[path]


def keep(isa: Isa, rates: Rates) -> None:
    """If the folder cannot be written, the rates hold for this process alone."""
    _measured[path := _path(isa)] = rates
    unfinished = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished.write_text(json.dumps(rates._asdict(), indent=1))
        unfinished.replace(path)
    except OSError:
        if unfinished.is_file():
            unfinished.unlink()
