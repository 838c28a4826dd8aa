import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.mpi.launching import LOOPBACK

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    """Tests keep their generated code out of the user's cache, and start from the default settings."""
    for name in ("GGJIT_THREADS", "GGJIT_DEBUG"):
        os.environ.pop(name, None)
    os.environ.update(LOOPBACK)  # for any process that starts MPI
    os.environ.setdefault("GGJIT_CACHE_DIR", str(ROOT / ".code_cache"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def run_python():
    """Runs a script that could crash or hang in a process of its own, which must end well and in silence."""

    def run(script, *, timeout=120, **environment):
        source = "import numpy as np, ggjit as gg\n" + textwrap.dedent(script)
        done = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
