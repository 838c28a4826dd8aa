"""Child processes for work that could end its process. Each line to one is a request in JSON, and one line answers."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from ggjit.errors import NotFoundError


class Workers:
    """Runs Python with some arguments. A worker starts when none is idle, and stays for later requests."""

    def __init__(self, purpose: str, *arguments: str) -> None:
        self._purpose, self._arguments = purpose, arguments
        self._idle: list[subprocess.Popen[bytes]] = []  # a thread takes one out while it uses it, so there is no lock
        atexit.register(self._stop_idle)

    def ask(self, request: Mapping[str, Any]) -> dict[str, str]:
        """The answer. If the request ends the worker, that is `{"last words": what it printed}`."""
        worker, answer, printed = self._take(), None, b""
        assert worker.stdin and worker.stdout
        try:
            with contextlib.suppress(OSError, ValueError):
                worker.stdin.write(f"{json.dumps(request)}\n".encode())
                worker.stdin.flush()
                while (line := worker.stdout.readline()) and not line.startswith(b'{"'):
                    printed += line
                answer = json.loads(line)
        finally:
            (self._idle.append if answer else _stop)(worker)
        return answer or {"last words": printed.decode(errors="replace").strip()}

    def _take(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(IndexError):
            while (worker := self._idle.pop()).poll() is not None:  # a forked child sees its parent's as ended
                _stop(worker)
            return worker
        command, pipe = [sys.executable, "-P", *self._arguments], subprocess.PIPE
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        try:
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment)
        except OSError as error:
            raise NotFoundError(f"{self._purpose} in another Python process, which cannot start: {error}") from None

    def _stop_idle(self) -> None:
        while self._idle:
            _stop(self._idle.pop())


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), worker:  # leaving the block closes the pipes, and waits
        worker.kill()
