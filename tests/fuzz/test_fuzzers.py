"""The first seeds of each fuzzer and a short run of the pool's stress, each in a process of its own."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.platforms import not_on_windows

pytestmark = not_on_windows("the fuzzers fork, and set resource limits")
full = pytest.mark.full


def output_of(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("fuzzer", "device", "first", "count", "best"),
    [
        ("graphs", "reference", 0, 40, "computed"),
        ("headers", "reference", 0, 500, "opened though damaged"),
        pytest.param("graphs", "cpu", 60, 60, "computed", marks=full),
        pytest.param("files", "reference", 0, 125, "generated", marks=full),
    ],
)
def test_any_input_gives_a_result_or_a_clear_error(fuzzer, device, first, count, best):
    summary = output_of("tests.fuzz", fuzzer, "--device", device, "--first", first, "--count", count)
    assert summary.startswith(f"{count} seeds")
    assert int(re.search(rf"(\d+) {best}", summary)[1]) >= count // 20  # or the fuzzer is stopped at the door


@full
@pytest.mark.parametrize(("fuzzer", "count", "best"), [("graphs", 60, "computed"), ("headers", 500, "opened though")])
@pytest.mark.long
def test_so_does_any_input_that_coverage_leads_to(fuzzer, count, best):
    output = output_of("tests.fuzz.guided", fuzzer, "--count", count)
    assert int(re.search(rf"^{count} inputs: .*?(\d+) {best}", output, re.MULTILINE)[1]) >= count // 20


def test_an_exception_a_crash_and_a_hang_are_each_reported_and_the_run_goes_on(run_python):
    script = """
import os, signal
from tests.fuzz import running
running.SEED_SECONDS = 0.2
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
def fuzzer(trial):
    if trial.seed == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    while trial.seed == 3:
        pass
    return "fine" if 1 / (trial.seed - 1) else None
print(dict(running.run(fuzzer, range(5))))
"""
    report = run_python(script)
    assert re.findall(r"seed (\d)", report) == ["1", "2", "3"]
    assert report.endswith("{'fine': 2, 'FAILED': 3}\n")


@full
def test_small_calls_give_identical_results_at_any_thread_count_under_load():
    assert output_of("tests.fuzz.pool", "--calls", 1000).count("1,000 identical results") == 5
