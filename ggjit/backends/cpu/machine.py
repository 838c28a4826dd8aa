"""What the operating system says of the processor, and how many threads that allows."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

import numpy as np
import psutil

from ggjit import settings
from ggjit.cgroups import cpu_quota, read_setting
from ggjit.errors import ArgumentError

MOST_THREADS = 512


def processor_name() -> str:
    found = re.search(r"^model name\s*: (.+)", read_setting(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else platform.machine()


def physical_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on. Two hardware threads of one core share its vector units."""
    if not hasattr(os, "sched_getaffinity"):  # only Linux says which of the allowed CPUs share a core
        process = psutil.Process()
        allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else MOST_THREADS
        return min(psutil.cpu_count(logical=False) or os.cpu_count() or 1, allowed)
    cpus = os.sched_getaffinity(0)
    topology = root / "sys/devices/system/cpu"
    return len({read_setting(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def thread_count(asked: int | None) -> int:
    count = settings.threads() if asked is None else asked
    if count is None:
        return max(1, int(min(physical_cores(), cpu_quota(), MOST_THREADS)))
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_THREADS:
        raise ArgumentError(f"threads must be an integer from 1 to {MOST_THREADS}, not {count!r}")
    return int(count)
