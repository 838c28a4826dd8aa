"""A program that renders chat templates in Jinja's sandbox, within limits on time and memory.

The sandbox keeps a template from Python's insides, but one expression can still compute for hours or fill the
memory, and only a process can be stopped in the middle of that. Each line of stdin is a request in JSON, and each
line of stdout its answer. Nothing of ggjit is imported, so that it starts quickly.
"""

import contextlib
import faulthandler
import functools
import json
import re
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

_TRAINING_MARK = re.compile(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})")  # transformers' tag, a plain block here
_SPARE_MEMORY = 256 << 20
_SPARE_TEXT = 1 << 20
_GROWTH = 16  # both limits grow by this many times the size of the request


class _Refusal(Exception):
    """The template itself rejects the conversation."""


def _refuse(reason: str) -> NoReturn:
    raise _Refusal(reason)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    """A template gets the helpers that transformers gives it, and nothing else."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _to_json
    helpers = {"raise_exception": _refuse, "strftime_now": time.strftime}
    return sandbox.from_string(_TRAINING_MARK.sub(r"\1with", source), helpers)


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Past it, the process ends. It counts CPU time where the system can, so that a busy machine does no harm."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            faulthandler.dump_traceback_later(seconds, exit=True)
            stack.callback(faulthandler.cancel_dump_traceback_later)
        else:
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            stack.callback(signal.setitimer, signal.ITIMER_PROF, 0)
        yield


@contextlib.contextmanager
def _memory_limit(spare: int) -> Iterator[None]:
    """Allocating this many more bytes raises MemoryError. Only Linux enforces such a limit."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            import resource

            with open("/proc/self/statm") as status:
                limit = int(status.read().split()[0]) * resource.getpagesize() + spare
            soft, hard = resource.getrlimit(resource.RLIMIT_AS)
            if soft == resource.RLIM_INFINITY or limit < soft:
                resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
                stack.callback(resource.setrlimit, resource.RLIMIT_AS, (soft, hard))
        yield


def _answer(line: bytes) -> dict[str, str]:
    request, room = json.loads(line), _GROWTH * len(line)
    try:
        with _time_limit(request["seconds"]), _memory_limit(_SPARE_MEMORY + room):
            text = _compiled(request["source"]).render(request["variables"])
    except _Refusal as refusal:
        return {"refusal": str(refusal)[:1000]}
    except MemoryError:
        return {"failure": f"it needs more than {(_SPARE_MEMORY + room) >> 20} MiB of memory"}
    except Exception as error:  # a template's expressions can raise anything
        return {"failure": f"{type(error).__name__}: {error}"[:1000]}
    if len(text) > _SPARE_TEXT + room:
        return {"failure": f"it wrote more than {_SPARE_TEXT + room:,} characters"}
    return {"text": text}


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal's Ctrl-C is for the program that started this one
    for line in sys.stdin.buffer:
        print(json.dumps(_answer(line)), flush=True)
