"""Runs a fuzzer: `python -m tests.fuzz FUZZER [--minutes M] [--first SEED] [--count N] [--device NAME]`."""

import argparse
import functools
import importlib
import os
import sys
import tempfile

from tests.fuzz import running


def _fuzzer(name, folder, device):
    module = importlib.import_module(f"tests.fuzz.{name}")
    if name == "headers":
        return functools.partial(module.fuzz, folder=folder)
    return functools.partial(module.Files(folder).fuzz if name == "files" else module.fuzz, device=device)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("fuzzer", choices=["graphs", "files", "headers"])
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9, help="of seeds; with 1, each step is printed as it runs")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GGJIT_CACHE_DIR"] = folder  # few of these kernels would be met again
        fuzzer = _fuzzer(options.fuzzer, folder, options.device)
        seeds = range(options.first, options.first + options.count)
        endings = running.run(fuzzer, seeds, 60 * options.minutes, verbose=options.count == 1)
    print(running.summary(endings, "seeds"))
    return "FAILED" in endings


sys.exit(main())
