"""Runs Graphviz in a process of its own, where a layout that takes too long can be stopped."""

from __future__ import annotations

import base64
import importlib.util
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ggjit.errors import GraphError, NotFoundError

_MOST_SECONDS = 30
INSTALL = 'pip install "pygraphviz>=2"'  # all of the viz extra, and right however ggjit was installed
TOO_LARGE = "group its nodes with gg.scope and leave fold on, draw a part of it, or write a .dot file"


def is_installed() -> bool:
    return importlib.util.find_spec("pygraphviz") is not None


def require() -> None:
    if not is_installed():
        raise NotFoundError(f"draw: every format but .dot needs Graphviz, which comes with: {INSTALL}")


def render(sources: Sequence[str], format: str, options: str = "") -> list[bytes]:
    """Lays out each DOT source. `options` are as on Graphviz's command line."""
    require()
    request = {"path": list(map(str, sys.path)), "sources": sources, "format": format, "options": options}
    command = [sys.executable, "-P", str(Path(__file__).with_name("graphviz_worker.py"))]
    try:
        done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise GraphError(f"draw: the graph was not laid out in {_MOST_SECONDS} s; {TOO_LARGE}") from None
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GraphError(f"draw: Graphviz failed with status {done.returncode}: {last_words}")
    return [base64.b64decode(line) for line in done.stdout.splitlines()]
