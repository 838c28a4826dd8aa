"""Compares whole processes, from their start to the first token: time, and peak memory at a context of 2,048.

    python -m benchmarks.startup [--sizes 135m] [--dtypes q8_0] [--cold]

Both sides find the file in the page cache, and their Python bytecode compiled.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import models
from benchmarks.method import compare, print_headings, print_row

CONTEXT = 2048
OURS = """
from ggjit.models import load
engine = load({path!r}, context={context}, threads={threads})
encode = engine.tokenizer.encode
"""
PEER = """
from benchmarks.peer import Peer
engine = Peer({path!r}, {context}, {threads})
encode = engine.encode
"""
FIRST_TOKEN = 'print(engine.logits(encode("Rivers flow")).argmax(), flush=True)'
FULL_CONTEXT = (
    "engine.logits([1000] * {context}); print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


class Process:
    def __init__(self, script: str, path: Path, threads: int, scratch: Path, cold: bool = False) -> None:
        self.script = script.format(path=str(path), context=CONTEXT, threads=threads)
        self.scratch, self.cold = scratch, cold

    def __call__(self) -> float:
        """The seconds until it prints, which leaves out its exit."""
        code_cache = tempfile.mkdtemp(dir=self.scratch) if self.cold else str(self.scratch / "code")
        caches = {
            "GGJIT_CACHE_DIR": code_cache,
            "PYTHONPYCACHEPREFIX": str(self.scratch),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", self.script], env=os.environ | caches, stdout=subprocess.PIPE
        ) as run:
            self.printed = int(run.stdout.readline())
            return time.perf_counter() - start


def main() -> None:
    parser = models.argument_parser(__doc__)
    parser.add_argument("--cold", action="store_true", help="start each time with an empty code cache")
    parser.add_argument("--memory", action="store_true", help="fill the context, and compare peak memory instead")
    arguments = parser.parse_args()
    print_headings("File", "Work", "Ratio", "ggjit", "llama.cpp")
    for path in models.chosen(arguments):
        with tempfile.TemporaryDirectory() as scratch:
            ending = FULL_CONTEXT if arguments.memory else FIRST_TOKEN
            ours, peer = (
                Process(s + ending, path, arguments.threads, Path(scratch), arguments.cold) for s in (OURS, PEER)
            )
            if arguments.memory:
                ours(), peer()
                sizes = (f"{side.printed / 1024:,.0f} MiB" for side in (ours, peer))
                print_row(models.label(path), "peak memory", f"{ours.printed / peer.printed:.2f} of it", *sizes)
                continue
            result = compare(ours, peer, pairs=5)
            assert ours.printed == peer.printed, "the first tokens differ"
            work = f"first token, {'cold' if arguments.cold else 'warm'} code cache"
            print_row(models.label(path), work, result, f"{result.ours:.2f} s", f"{result.peer:.2f} s")


if __name__ == "__main__":
    main()
