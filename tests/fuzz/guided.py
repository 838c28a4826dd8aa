"""Lets atheris steer a fuzzer by coverage: `python -m tests.fuzz.guided FUZZER [--minutes M] [--replay FILE]`.

An input's bytes make the fuzzer's random choices, so libFuzzer's mutations give programs and files near those that
reached new code. The first failure ends the run, and its input is saved in the working folder.
"""

import argparse
import functools
import io
import os
import random
import sys
import tempfile
import time
import zlib
from collections import Counter

import atheris


class Steered(random.Random):
    """Spends a byte on each small choice. When the bytes run out, it goes on as an ordinary generator."""

    def __init__(self, data):
        super().__init__(zlib.crc32(data))
        self._bytes = io.BytesIO(data)

    def getrandbits(self, bits):
        if bits > 16 or not (taken := self._bytes.read(-(-bits // 8))):
            return super().getrandbits(bits)
        return int.from_bytes(taken) % (1 << bits)

    def random(self):
        return (self.getrandbits(8) + 0.5) / 256


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.guided")
    parser.add_argument("fuzzer", choices=["graphs", "headers"])
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time")
    parser.add_argument("--count", type=int, default=10**9, help="of inputs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--replay", metavar="FILE", help="run one saved input, and print each step")
    options = parser.parse_args()
    with atheris.instrument_imports(include=["ggjit"]):
        import ggjit.formats  # noqa: F401
        import ggjit.runtime.compiler  # noqa: F401
        from tests.fuzz import graphs, headers, running

    folder, endings = tempfile.TemporaryDirectory(), Counter()
    fuzzer = {
        "graphs": functools.partial(graphs.fuzz, device="reference"),
        "headers": functools.partial(headers.fuzz, folder=folder.name),
    }[options.fuzzer]

    def try_one(data):
        trial = running.Trial(0, verbose=bool(options.replay))
        trial.random = Steered(data)
        endings[fuzzer(trial)] += 1
        if options.replay or endings.total() >= options.count or time.process_time() > 60 * options.minutes:
            print(running.summary(endings, "inputs"), flush=True)
            folder.cleanup()
            os._exit(0)  # libFuzzer takes any other way out as a failure

    running.forbid_foreign_warnings()
    limits = [f"-timeout={running.SILENT_SECONDS}", f"-rss_limit_mb={running.MEMORY_BYTES >> 20}"]
    search = [f"-seed={options.seed}", "-max_len=512", "-len_control=0"]
    atheris.Setup([sys.argv[0], *limits, *([options.replay] if options.replay else search)], try_one)
    atheris.Fuzz()


main()
