"""What Linux's control groups allow this process: in a container, a systemd unit or a Slurm job."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil


def read_setting(path: Path) -> str:
    """A file of /proc or /sys, or nothing on a system that lacks it."""
    try:
        return path.read_text()
    except (OSError, UnicodeError):
        return ""


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folder of the process's own group and of each above it, since all their limits apply.

    Version 2 has one tree, under the name "". Version 1 has a tree for each controller.
    """
    lines = (line.split(":", 2) for line in read_setting(root / "proc/self/cgroup").splitlines())
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    own = Path(paths.get(controller, "").lstrip("/"))
    return (root / "sys/fs/cgroup" / controller / folder for folder in (own, *own.parents))


def cpu_quota(root: Path = Path("/")) -> float:
    """In CPUs' worth of time."""
    limits = [read_setting(group / "cpu.max") for group in _groups("", root)]
    for group in _groups("cpu", root):
        limits.append(" ".join(read_setting(group / f"cpu.cfs_{part}_us") for part in ("quota", "period")))
    quota = math.inf
    for limit in limits:
        with contextlib.suppress(ValueError):
            allowed, period = map(int, limit.split())
            quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def memory_limit(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [read_setting(group / "memory.max") for group in _groups("", root)]
    limits += (read_setting(group / "memory.limit_in_bytes") for group in _groups("memory", root))
    return min((int(limit) for limit in limits if limit.strip().isdecimal()), default=sys.maxsize)


def total_memory() -> int:
    """The machine's memory, or its control group's limit if that is less."""
    return min(memory_limit(), psutil.virtual_memory().total)
