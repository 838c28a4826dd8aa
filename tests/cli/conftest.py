"""Fixtures for the tests of the command."""

from typing import NamedTuple

import pytest

from ggjit.cli import main
from tests.models.tiny import TinyLlama


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def ggjit(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        return Outcome(caught.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    return TinyLlama().save_gguf(tmp_path_factory.mktemp("model"))
