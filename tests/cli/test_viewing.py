"""`explain`, `draw` and `demo` show a plan."""

import json
import re
import sys
import tempfile

import pytest


def test_explain_lists_steps_and_with_profile_their_times(ggjit, model_path):
    plain, profiled = (ggjit("explain", model_path, "--tokens", 2, *flags) for flags in ([], ["--profile"]))
    assert (plain.status, profiled.status) == (0, 0)
    assert "layer.0" in plain.out
    assert re.search(r"^attention +\d+ +[\d.]+ \w+", profiled.out.removeprefix(plain.out), re.M)


def test_explain_writes_json_and_a_trace_for_the_chosen_device(ggjit, model_path, tmp_path):
    trace = tmp_path / "trace.json"
    status, out, _ = ggjit("explain", model_path, "--json", "--device", "reference", "--trace", trace)
    assert status == 0
    assert {step["device"] for step in json.loads(out)["steps"]} == {"reference"}
    assert {"name": "reference"} in [event["args"] for event in json.loads(trace.read_text())["traceEvents"]]


def test_draw_writes_the_file_and_says_so(ggjit, model_path, tmp_path):
    status, _, err = ggjit("draw", model_path, "-o", tmp_path / "model.svg", "--profile")
    assert (status, err.splitlines()[-1]) == (0, f"wrote {tmp_path / 'model.svg'}")
    assert "blk.0.attn_q.weight" in (tmp_path / "model.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["draw", "-o", "model.jpg"], "must end in"),
        (["explain", "--tokens", 100_000], "takes at most"),
        (["explain", "--json", "--profile"], "cannot be mixed"),
    ],
)
def test_a_bad_option_is_an_error_line(ggjit, model_path, arguments, words):
    status, out, err = ggjit(*arguments, model_path)
    assert (status, out) == (1, "")
    assert words in err.splitlines()[-1]


def test_draw_misses_graphviz_before_it_looks_for_the_model(ggjit, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "needs Graphviz" in ggjit("draw", "absent.gguf", "-o", "model.svg").err


@pytest.mark.parametrize("has_extra", [True, False])
def test_the_demo_says_where_its_picture_is(ggjit, has_extra, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if not has_extra:
        monkeypatch.setitem(sys.modules, "pygraphviz", None)
    status, out, _ = ggjit("demo")
    written = sorted(tmp_path.glob("*/*"))
    assert status == 0
    assert [path.suffix for path in written if str(path) in out] == ([".html", ".svg"] if has_extra else [".dot"])
    assert ("pip install" in out) != has_extra
