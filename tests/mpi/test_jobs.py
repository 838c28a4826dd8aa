"""Whole jobs under a real `mpiexec`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import ggjit as gg
from tests.models.smollm2 import PASSAGE, REPOSITORY
from tests.models.tiny import TinyLlama
from tests.mpi import launching
from tests.platforms import not_on_windows

INSIDE = "from tests.mpi.inside import main; main()"


@pytest.mark.full
def test_the_tests_on_rank_0_pass_over_tcp(tmp_path):
    status, out, err = launching.run(4, "-c", INSIDE, tmp_path, "-m", "not full", tcp=True)
    assert (status, err) == (0, ""), out + err


@pytest.mark.full
@pytest.mark.long
def test_the_long_tests_on_rank_0_pass(tmp_path):
    status, out, err = launching.run(3, "-c", INSIDE, tmp_path, "-m", "full")
    assert status == 0, out + err


@pytest.mark.full
def test_smollm2_on_two_other_ranks_writes_the_same_greedy_text_as_one_process():
    command = ["-m", "ggjit", "run", REPOSITORY, "--prompt", PASSAGE, "--temperature", "0", "--max-tokens", "32"]
    alone = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stdout
    status, out, err = launching.run(3, *command, "--device", "mpi:1", "--device", "mpi:2", tcp=True)
    assert (status, out) == (0, alone), err
    assert len(alone.split()) > 10


@pytest.mark.full
def test_the_command_balances_over_several_ranks(tmp_path):
    command = ["-m", "ggjit", "explain", TinyLlama().save_gguf(tmp_path), "--device", "mpi:1", "--device", "mpi:2"]
    status, out, err = launching.run(3, *command)
    assert status == 0, err
    assert len(re.findall(r"in 2 splits: \d+ on mpi:1, \d+ on mpi:2", out)) == 1


@not_on_windows("PyPI has no mpiexec for Windows")
def test_the_manuals_program_runs_on_three_ranks():
    page = (Path(__file__).parents[2] / "docs/mpi.md").read_text()
    status, out, err = launching.run(3, "-c", re.search(r"^```python\n(.*?)^```", page, re.M | re.S)[1])
    assert (status, out) == (0, "['mpi:1', 'mpi:2']\n"), err


@pytest.mark.full
def test_asking_for_a_rank_before_the_start_says_what_is_needed():
    with pytest.raises(gg.DeviceError, match=r"mpi did not load \(it needs mpiexec.*gg.start_mpi"):
        gg.device("mpi:1")


def test_a_missing_library_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(gg.DeviceError, match="pip install mpi4py msgspec"):
        gg.start_mpi()
