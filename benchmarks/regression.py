"""Compares this checkout with another one, such as the last release, in turns.

    python -m benchmarks.regression OTHER_CHECKOUT --gguf FILE [FILE ...] [--only decode resnet50 ...]

Each side is a process of its own, with its own code cache. It needs the `oracles` extra.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.method import compare, print_headings, print_row
from benchmarks.onnx_models import SENTENCE_DIMS, exported, minilm

# Each of these defines `work()`, on the public interface alone.
_MODEL = """
model = gg.models.load({path!r}, context=512, threads=2)
def work():
    model.reset()
    for _ in range({calls}):
        model.logits([1000 + 7 * n for n in range({tokens})])
"""
_ONNX = """
plan = gg.compile(gg.load_onnx({path!r}, {dims}), devices=["cpu"], threads=2)
inputs = {{name: np.ones({shape}, x.dtype) for name, x in plan.graph.inputs.items()}}
def work():
    for _ in range({calls}):
        plan(**inputs)
"""
_COMPILE = """
x, weights = gg.input("x", (64, 64)), gg.constant(np.eye(64), "float32")
for _ in range(50_000 // 4):
    x = x + gg.tanh(gg.linear(gg.softmax(x), weights))
graph = gg.Graph(x)
def work():
    gg.compile(graph)
"""
_SERVE = """
import sys, time
for _ in sys.stdin:
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start, flush=True)
"""
_START = "print(gg.models.load({path!r}, context=2048, threads=2).logits([1000, 1001]).argmax(), flush=True)"

Side = Callable[[], float]


def _process(checkout: Path, script: str, cache: str) -> subprocess.Popen[str]:
    settings = {"GGJIT_CACHE_DIR": cache, "PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", f"import numpy as np, ggjit as gg\n{script}"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, env=os.environ | settings, stdin=pipe, stdout=pipe, text=True)


@contextmanager
def served(checkout: Path, script: str) -> Iterator[Side]:
    """A process that does the work each time that it is asked."""
    with tempfile.TemporaryDirectory() as cache, _process(checkout, script + _SERVE, cache) as process:

        def side() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        side()
        yield side


@contextmanager
def started(checkout: Path, script: str, cold: bool) -> Iterator[Side]:
    """A new process each time, which is timed until it prints."""
    with tempfile.TemporaryDirectory() as caches:

        def side() -> float:
            start = time.perf_counter()
            with _process(checkout, script, tempfile.mkdtemp(dir=caches) if cold else caches) as process:
                int(process.stdout.readline())
                return time.perf_counter() - start

        side()
        yield side


def works(files: list[Path], wanted: Callable[[str], bool]) -> Iterator[tuple[str, Callable[..., object], tuple]]:
    for file in files:
        path = str(file.resolve())
        yield f"{file.stem}, prompt of 512", served, (_MODEL.format(path=path, calls=1, tokens=512),)
        yield f"{file.stem}, decode", served, (_MODEL.format(path=path, calls=64, tokens=1),)
    for file in files[:1]:
        for cold in (False, True):
            script = _START.format(path=str(file.resolve()))
            yield f"{file.stem}, {'cold' if cold else 'warm'} start", started, (script, cold)
    if wanted("resnet50"):
        path = str(exported("resnet50", user_cache_path("ggjit-benchmarks")))
        yield "resnet50", served, (_ONNX.format(path=path, dims={}, shape=(1, 3, 224, 224), calls=8),)
    for shape, calls in (((1, 16), 100), ((8, 128), 2)) if wanted("minilm") else ():
        script = _ONNX.format(path=str(minilm()), dims=SENTENCE_DIMS, shape=shape, calls=calls)
        yield "minilm, {} × {} tokens".format(*shape), served, (script,)
    yield "compile of 50,000 nodes", served, (_COMPILE,)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--gguf", type=Path, nargs="+", default=[], help="language models to run")
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose names contain one of these")
    parser.add_argument("--pairs", type=int, default=9)
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return any(word in name for word in options.only)

    print_headings("Work", "Times as fast (range)", "This checkout", "The other")
    for name, start, arguments in works(options.gguf, wanted):
        if wanted(name):
            with start(Path(__file__).parents[1], *arguments) as ours, start(options.other, *arguments) as other:
                result = compare(ours, other, options.pairs, warm_up=False)
            print_row(name, result, f"{result.ours:.3f} s", f"{result.peer:.3f} s")


if __name__ == "__main__":
    main()
