"""Runs a fuzzer's seeds in a process with capped memory and time, and goes on in a new one if that dies."""

import faulthandler
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter

import ggjit as gg

MEMORY_BYTES = 6 << 30  # of address space
SEED_SECONDS = 30  # of CPU time, so that a busy machine raises no false alarm
SILENT_SECONDS = 600  # by the clock, for a deadlock


class Trial:
    """What one seed did, as lines that explain a failure."""

    def __init__(self, seed, verbose=False):
        self.seed, self.verbose = seed, verbose
        self.random, self.lines = random.Random(seed), []

    def note(self, line):
        self.lines.append(line)
        if self.verbose:
            print(line, flush=True)


def run(fuzzer, seeds, seconds=float("inf"), verbose=False):
    """Calls `fuzzer(trial)` for each seed, until `seconds` of CPU time are spent. Counts how they ended.

    The fuzzer returns a word for its ending. Whatever it raises is printed, and counts as "FAILED".
    """
    endings, context, started = Counter(), multiprocessing.get_context("fork"), _childrens_seconds()
    while seeds and (left := seconds - (_childrens_seconds() - started)) > 0:
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(fuzzer, seeds, left, verbose, writer))
        worker.start()
        writer.close()
        try:
            while reader.poll(SILENT_SECONDS):
                endings[reader.recv()] += 1
                seeds = seeds[1:]
            worker.kill()
        except EOFError:
            pass
        worker.join()
        if worker.exitcode:
            cause = signal.strsignal(-worker.exitcode) if worker.exitcode < 0 else f"status {worker.exitcode}"
            print(f"seed {seeds[0] if seeds else 'none'}: the process ended: {cause}\n", flush=True)
            endings["FAILED"] += 1
            seeds = seeds[1:]
    return endings


def summary(endings, unit):
    return f"{endings.total()} {unit}: " + ", ".join(f"{count} {ending}" for ending, count in endings.most_common())


def forbid_foreign_warnings():
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", gg.GgjitWarning)
    warnings.simplefilter("ignore", DeprecationWarning)


def _childrens_seconds():
    times = os.times()
    return times.children_user + times.children_system


def _work(fuzzer, seeds, seconds, verbose, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)  # shows the stack before the end
    forbid_foreign_warnings()
    for seed in seeds:
        if time.process_time() > seconds:
            break
        signal.setitimer(signal.ITIMER_PROF, SEED_SECONDS)
        trial = Trial(seed, verbose)
        try:
            ending = fuzzer(trial)
        except KeyboardInterrupt:
            raise
        except BaseException:  # a panic in Rust is no Exception
            print(f"seed {seed}:", *trial.lines, traceback.format_exc(limit=-4), sep="\n", flush=True)
            ending = "FAILED"
        pipe.send(ending)
    sys.stdout.flush()
