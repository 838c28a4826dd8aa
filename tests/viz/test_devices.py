"""A plan on several devices shows its splits and copies, in pictures, tables, exports and traces."""

import json
import re

import networkx
import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.viz.graphs import SVG, drawn, layers, parts, texts


def with_products_elsewhere(count):
    return gg.compile(layers(count), devices=[SimulatedDevice("gpu", ops={"linear"}), "cpu"])


@pytest.fixture(scope="module")
def plan():
    return with_products_elsewhere(1)


def test_each_device_has_the_colour_that_the_legend_gives_it(plan):
    svg = drawn(plan)
    swatches = [text.get("fill") for text in svg.iter(f"{SVG}text") if text.text == "■"]
    named = [text.split(" · ")[0] for text in texts(svg) if re.fullmatch(r"\w+ · \d+ steps?", text)]
    borders = {
        (texts(box)[0].split(" · ")[0], box[0].get("stroke")) for box in parts(svg, "node") if " · " in texts(box)[0]
    }
    assert borders == set(zip(named, swatches, strict=True))
    assert len(set(swatches)) == 2


def test_splits_are_outlined_and_copies_show_their_bytes(plan):
    svg = drawn(plan)
    assert sorted(texts(box)[0] for box in parts(svg, "cluster")) == ["layer.0", "split 0", "split 1", "split 2"]
    assert sorted(box for box in map(texts, parts(svg, "node")) if box[0].startswith("copy")) == [
        [f"copy {8 * 16 * 4} B", "cpu → gpu"],
        [f"copy {8 * 16 * 4} B", "gpu → cpu"],
    ]


def test_copies_of_inputs_and_outputs_are_drawn():
    plan = gg.compile(gg.exp(gg.input("x", (4,))), devices=[SimulatedDevice("gpu")])
    assert {"host → gpu", "gpu → host"} <= set(texts(drawn(plan)))


def test_layers_fold_although_each_has_splits_of_its_own():
    plan = with_products_elsewhere(32)
    found = texts(drawn(plan))
    assert ("× 30" in found, found.count("cpu → gpu")) == (True, 1)  # each add joins the next layer's softmax
    assert "layer.1–30 ×30:" in plan.explain()


def test_layers_on_different_devices_fold_apart():
    gpu, x = SimulatedDevice("gpu"), gg.input("x", (4,))
    for layer in range(50):
        with gg.scope(f"layer.{layer}"), gg.on(gpu if layer < 30 else "cpu"):
            x = gg.fwht(x)
    found = texts(drawn(gg.compile(x, devices=[gpu, "cpu"])))
    assert {"layer.0–29", "layer.30–49", "gpu → cpu", "split 0", "split 1"} <= set(found)


def test_explain_lists_copies_between_the_steps(plan):
    rows = [re.split(r"\s{2,}", line.strip()) for line in plan.explain().split("\n\n")[0].splitlines()[2:]]
    assert [row[-3] if row[0].isdigit() else row[-2] for row in rows] == ["cpu", "cpu → gpu", "gpu", "gpu → cpu", "cpu"]


def test_exported_edges_carry_the_bytes_of_their_copies(plan):
    graph = gg.to_networkx(plan.variant({"n": 8}))
    copied = networkx.get_edge_attributes(graph, "copy_bytes")
    assert {(graph.nodes[a]["device"], graph.nodes[b]["device"], size) for (a, b), size in copied.items()} == {
        ("cpu", "gpu", 512),
        ("gpu", "cpu", 512),
    }


def test_a_trace_has_a_process_for_each_device_and_one_for_copies(plan, tmp_path):
    profile = plan.profile({"x": np.ones((8, 16))})
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["args"]["name"] for event in events if event["name"] == "process_name"} == {"cpu", "gpu", "copies"}
    assert all(timed.seconds > 0 for timed in profile.steps)
    assert "copies cpu → gpu" in profile.table()


def test_a_device_that_generates_no_code_says_so(plan):
    with pytest.raises(gg.DeviceError, match="gpu generates no code"):
        plan.steps[1].code()
