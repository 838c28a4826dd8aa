"""ggjit installs outside the checkout, and runs with no compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ggjit as gg

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.full
def test_the_demo_runs_from_an_installed_copy_with_no_compiler_on_path(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    [requirement] = tmp_path.glob(f"ggjit-{gg.__version__}-py3-none-any.whl")
    scripts = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", scripts.parent, env=environment)
    run(scripts / "pip", "install", "--no-compile", requirement, env=environment)

    bare = {"PATH": str(scripts), "GGJIT_CACHE_DIR": str(tmp_path / "cache")}
    assert not any(shutil.which(compiler, path=bare["PATH"]) for compiler in ("cc", "gcc", "clang", "ld"))
    assert "within the error bound" in run(scripts / "ggjit", "demo", cwd=tmp_path, env=bare)


def test_computing_a_graph_imports_no_heavy_library(run_python):
    script = """
    import sys
    gg.compile(gg.input("x", (3,)) + 1, devices=["cpu"])(x=[1, 2, 3])
    heavy = {"numba", "ml_dtypes", "networkx", "gguf", "rich", "tokenizers", "huggingface_hub"}
    print(sorted(heavy & set(sys.modules)))
    """
    assert run_python(script) == "[]\n"
