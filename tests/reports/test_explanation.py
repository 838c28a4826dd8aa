"""`explain`, a step's code and `GGJIT_DEBUG` say what a plan does."""

import json

import llvmlite.binding as llvm
import numpy as np
import pytest

import ggjit as gg


def layers(count, odd_one=None):
    x = gg.input("x", (gg.Dim("n", max=8), 16))
    for layer in range(count):
        with gg.scope("model"), gg.scope(f"layer.{layer}"):
            x = gg.fwht(gg.rms_norm(x) if layer != odd_one else gg.layer_norm(x))
    return gg.compile(x.named("end"))


def headings(text):
    return [line for line in text.splitlines() if line.endswith(":")]


def test_a_small_plan_lists_every_step():
    plan = layers(2)
    text = plan.explain()
    assert headings(text) == ["model/layer.0:", "model/layer.1:"]
    assert "fwht 'end'  (n, 16) float32" in text
    assert all(step.kernel in text and step.reason in text for step in plan.steps)


def test_a_large_plan_lists_repeated_scopes_once():
    text = layers(32, odd_one=20).explain()
    assert headings(text) == ["model/layer.0–19 ×20:", "model/layer.20:"]
    assert "model/layer.21–31 ×11: from step 42, the same steps as model/layer.0\n" in text
    assert "64 steps" in text
    assert len(text.splitlines()) < 20


def test_a_long_plan_without_scopes_loses_its_middle():
    x = gg.input("x", (4,))
    for _ in range(500):
        x = gg.fwht(x)
    lines = gg.compile(x).explain().splitlines()
    assert len(lines) < 210
    assert any("300 more rows" in line for line in lines)
    assert any(line.startswith("499") for line in lines)


def test_json_has_every_step():
    plan = layers(32)
    described = json.loads(plan.explain("json"))
    steps = described["steps"]
    assert [(s["device"], s["kernel"], s["reason"]) for s in steps] == [
        (step.device.name, step.kernel, step.reason) for step in plan.steps
    ]
    scope = ["model", "layer.31"]
    assert steps[-1]["nodes"] == [{"op": "fwht", "name": "end", "scope": scope, "shape": ["n", 16], "dtype": "float32"}]
    assert [step["buffer"] for step in steps[-2:]] == ["host arena", "host output"]
    assert described["splits"] == [{"device": "cpu", "steps": list(range(64)), "copies": []}]
    assert described["memory"] == plan.memory


def test_names_cannot_act_on_a_terminal():
    with gg.scope("\x1b]0;title\x07"):
        plan = gg.compile(gg.exp(gg.input("x", (4,))).named("\x1b[2J\n名前"))
    assert plan.explain().replace("\n", "").isprintable()
    assert json.loads(plan.explain("json"))["steps"][0]["nodes"][0]["name"] == "\x1b[2J\n名前"


def test_an_unknown_format_is_refused():
    with pytest.raises(gg.ArgumentError, match="'yaml'"):
        layers(1).explain("yaml")


def test_a_step_shows_its_ir_and_assembly():
    (step,) = gg.compile(gg.exp(gg.input("x", (64,)))).steps
    assert llvm.parse_assembly(step.code("ir")).get_function("kernel")
    assert "kernel:" in step.code("assembly")
    with pytest.raises(gg.ArgumentError, match="'c'"):
        step.code("c")


@pytest.mark.parametrize("rung", range(5))
def test_each_debug_rung_adds_to_the_one_below(rung, monkeypatch, capsys):
    monkeypatch.setenv("GGJIT_DEBUG", str(rung))
    size = 1009 + rung  # a kernel that this process has not loaded
    plan = gg.compile(-gg.input("x", (size,)))
    np.testing.assert_array_equal(plan(x=np.ones(size)), -1)
    out, err = capsys.readouterr()
    marks = [plan.explain(), "ggjit: ", "define ", "kernel:"]
    assert (out, [mark in err for mark in marks]) == ("", [level < rung for level in range(4)])
