"""Runs the conformance cases and the pool under QEMU, on four kinds of ARM processor and two older x86 ones.

    python -m tests.emulation          a case for each kernel
    python -m tests.emulation --all    every case

Compiling under emulation is slow, so the host first fills the code cache for each guest. An entry's name covers
the triple, the features, LLVM's version and the generators' source: what does not match, the guest compiles.
It always compiles the native loop and the pool's kernels and, on ARM, the functions that numba writes.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from ggjit.kernels.cpu.calls import FunctionCall
from ggjit.kernels.cpu.isa import all_isas
from ggjit.kernels.jit import llvm
from ggjit.testing import conformance
from tests.emulation.guests import GUESTS
from tests.kernels.launches import a_trial_for_each_kernel, as_if_on, launches_of, trial_steps


def cross_compile(guest, trials):
    isa = all_isas()[guest.isa]
    is_foreign = guest.architecture != llvm.host_architecture()
    with as_if_on(guest.triple):
        for trial in trials:
            for launch in launches_of(trial_steps(trial, isa)):
                if not (is_foreign and isinstance(launch, FunctionCall)):  # numba writes IR for its own machine
                    launch.load(isa)


def check(options, name):
    guest, trials = GUESTS[name], list(conformance.trials())
    is_whole = options.all or guest.must_be_named
    numbers = range(len(trials)) if is_whole else a_trial_for_each_kernel(all_isas()[guest.isa])
    if guest.must_be_named or not options.all:
        numbers = [number for number in numbers if re.search(guest.differs_in, str(trials[number]))]
    numbers = [number for number in numbers if not options.op or trials[number].op in options.op]
    cross_compile(guest, [trials[number] for number in numbers])
    python, environment = guest.python()
    command = [*python, "-m", "tests.emulation.inside", guest.isa, *map(str, numbers)]
    status = subprocess.run(command, env=environment).returncode
    if status:
        print(f"{name}: FAILED with status {status}")
    return status == 0


def main():
    ops = sorted({trial.op for trial in conformance.trials()})
    parser = argparse.ArgumentParser("python -m tests.emulation", description=__doc__.splitlines()[0])
    parser.add_argument("--all", action="store_true", help="every case, not just one for each kernel")
    parser.add_argument("--guest", nargs="+", choices=GUESTS, default=list(GUESTS), help="only these machines")
    parser.add_argument("--op", nargs="+", metavar="OP", choices=ops, help="only these ops")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="machines at a time")
    options = parser.parse_args()
    for name in options.guest:
        GUESTS[name].python()  # before the jobs, which would each set it up
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("GGJIT_CACHE_DIR", folder)
        with ProcessPoolExecutor(options.jobs) as jobs:
            return not all(list(jobs.map(partial(check, options), options.guest)))


if __name__ == "__main__":
    sys.exit(main())
