"""A failure is one line and a non-zero exit; Ctrl-C and a closed pipe are quiet."""

import os
import subprocess
import sys
import warnings
from unittest.mock import Mock

import pytest

from ggjit.errors import GgjitWarning
from ggjit.models.model import Model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--temperature", "-1"], "temperature is -1.0"),
        (["--quantize", "q9"], "quantize is 'q9'"),
        (["--context", "0"], "context is 0"),
        (["--device", "abacus"], "abacus"),
    ],
)
def test_a_bad_option_is_one_line(ggjit, model_path, options, message):
    status, out, err = ggjit("run", model_path, "--prompt", "hi", *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("error: ")
    assert message in err


def test_a_file_name_stays_text_in_an_error(ggjit):
    outcome = ggjit("run", "[/bold]\x1b[2J\n<script>.gguf", "--prompt", "hi")
    assert outcome == (1, "", "error: [/bold]\\x1b[2J\\n<script>.gguf: there is no such file or folder\n")


@pytest.mark.parametrize("argument", ["--\x1b[2J", "\x1b]0;title\x07"])
def test_an_unknown_argument_stays_text_in_a_usage_error(ggjit, monkeypatch, argument):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, _, err = ggjit("devices", argument)
    assert status == 2
    assert "\x1b" not in err


@pytest.mark.filterwarnings("default::ggjit.errors.GgjitWarning")
def test_a_warning_is_one_line(ggjit, monkeypatch):
    monkeypatch.setattr("ggjit.devices", lambda: warnings.warn("slow", GgjitWarning, 1) or [])
    monkeypatch.setattr("ggjit.cli.devices.problems", dict)
    assert ggjit("devices").err == "warning: slow\n"


def test_ctrl_c_is_quiet(ggjit, model_path, monkeypatch):
    monkeypatch.setattr(Model, "logits", Mock(side_effect=KeyboardInterrupt))
    status, _, err = ggjit("run", model_path, "--prompt", "hi")
    assert status == 130
    assert [line.split()[0] for line in err.splitlines()] == ["loaded"]


def test_a_closed_pipe_is_quiet(model_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "ggjit", "run", model_path, "--prompt", "hi", "--max-tokens", "4"]
    with open(writer, "wb") as closed:
        process = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True, timeout=120)
    assert [line.split()[0] for line in process.stderr.splitlines()] == ["loaded"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has a device that is always full")
def test_a_full_disk_behind_stdout_is_one_line():
    with open("/dev/full", "wb") as full:
        process = subprocess.run([sys.executable, "-m", "ggjit", "--help"], stdout=full, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr.splitlines()) == (1, [b"error: [Errno 28] No space left on device"])


def test_closed_streams_are_empty_ones(ggjit, model_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    monkeypatch.setattr(sys, "stdout", None)
    assert ggjit("chat", model_path, "--device", "reference").status == 0
    assert ggjit("run", model_path, "--device", "reference", "--prompt", "hi", "--max-tokens", 1).status == 0


def test_starting_imports_none_of_the_slow_libraries():
    script = "import sys, ggjit.cli; print(*{'gguf', 'huggingface_hub', 'jinja2', 'tokenizers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
