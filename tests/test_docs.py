"""Runs the README, the docs and the examples: a page's Python as one script, and its commands one by one."""

import importlib.util
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer

import ggjit as gg
from ggjit.cli.app import app
from tests.models.tiny import TinyLlama

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# These need a GPU, a repository that is only an example, or what the tests of MPI, plug-ins and conformance set up.
ONLY_PARSED = re.compile(r"cuda:|owner/name|mpiexec|ggjit check")


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


def scripts():
    for path in [*PAGES, *sorted((ROOT / "examples").glob("*.py"))]:
        if path.suffix == ".py":
            script = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
        else:
            script = "\n".join(blocks(path, "python"))
        if script:
            marks = () if path.name in ("README.md", "interface.md") else pytest.mark.full
            yield pytest.param(script, id=str(path.relative_to(ROOT)), marks=marks)


def commands(page):
    """In a console block, the lines with no prompt are output."""
    typed = re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    lines = [*typed, *"".join(blocks(page, "sh|bash")).splitlines()]
    return [shlex.join(shlex.split(line.replace(".venv/bin/", ""), comments=True)) for line in lines]


def runnable_commands():
    lines = dict.fromkeys(line for page in PAGES for line in commands(page))
    return [line for line in lines if line.startswith("ggjit ") and not ONLY_PARSED.search(line)]


@pytest.mark.parametrize("script", list(scripts()))
def test_python_runs_as_written(script, tmp_path):
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def folder_of_models(tmp_path_factory):
    from tests.onnx.writing import model

    folder = tmp_path_factory.mktemp("models")
    TinyLlama().save_gguf(folder).rename(folder / "model.gguf")
    proto = model("g (float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }")
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder


@pytest.mark.full
@pytest.mark.parametrize("line", runnable_commands())
def test_a_command_runs_as_written(line, folder_of_models):
    command = [sys.executable, "-m", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder_of_models, input=b"Hi\n", capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr


def unknown_words(line):
    """The subcommands, flags, targets, modules and extras in a command that do not exist."""
    words = line.split()
    if found := re.search(r"\bggjit (\w+)(.*)", line):
        if not (command := typer.main.get_command(app).commands.get(found[1])):
            return {found[1]}
        return set(re.findall(r" (--?[a-z-]+)", found[2])) - {"--help"}.union(*(each.opts for each in command.params))
    if words[0] == "make":
        targets = re.findall(r"^([\w-]+):", read(ROOT / "Makefile"), re.MULTILINE)
        return {word for word in words[1:] if "=" not in word} - set(targets)
    if words[:2] == ["python", "-m"]:
        return set() if importlib.util.find_spec(words[2]) else {words[2]}
    extras = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    return set(",".join(re.findall(r"\.\[(.*?)\]", line)).split(",")) - {"", *extras}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_name_only_what_exists(page):
    inline = re.findall(r"`((?:ggjit|make|pip|python -m) [^`]+)`", read(page))
    assert {line: words for line in commands(page) + inline if line and (words := unknown_words(line))} == {}


@pytest.mark.parametrize("line", ["ggjit walk", "ggjit run m --walk", "make walk", "python -m walk", "pip .[viz,walk]"])
def test_a_word_that_does_not_exist_is_found(line):
    assert [word.lstrip("-") for word in unknown_words(line)] == ["walk"]


@pytest.mark.full
def test_the_spellings_for_pytorch_users_give_pytorchs_results():
    import torch

    shapes = {"x": (2, 3, 8), "table": (5, 8), "weight": (8,), "bias": (8,)}
    arrays = {name: np.random.default_rng(0).standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["ids"] = np.array([[4, 0], [1, 1]])
    theirs = {"torch": torch, "F": torch.nn.functional} | {name: torch.tensor(each) for name, each in arrays.items()}
    ours = {"gg": gg} | {name: gg.constant(each) for name, each in arrays.items()}
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \|$", read(ROOT / "docs/first-model.md"), re.MULTILINE)
    assert rows
    for left, right in rows:
        got, want = eval(right, ours).numpy(), eval(left, theirs).numpy()
        np.testing.assert_allclose(got, want, atol=1e-5, err_msg=left, strict=True)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    def exists(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    prose = re.sub(r"^```.*?^```", "", read(page), flags=re.MULTILINE | re.DOTALL)
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', prose)
    assert [link for link in links if not exists(*link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in read(PAGES[0])] == []


def test_the_interface_page_names_every_public_name():
    page = read(ROOT / "docs/interface.md")
    assert [name for name in gg.__all__ if not re.search(rf"`(gg\.|@)?{name}\b", page)] == []
