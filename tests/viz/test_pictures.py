"""Pictures say what a graph holds, fold what repeats, and refuse what is too large."""

import html
import json
import re
import sys

import numpy as np
import pygraphviz
import pytest

import ggjit as gg
from tests.viz.graphs import AWKWARD, awkward, drawn, layers, parts, texts


def edges(drawable, folder, **options):
    """As pairs of the first bold words of two boxes, read back by Graphviz's own parser."""
    gg.draw(drawable, folder / "graph.dot", **options)
    graph = pygraphviz.AGraph(string=(folder / "graph.dot").read_text(encoding="utf-8"))
    names = {node: html.unescape(re.search("<b>(.*?)</b>", node.attr["label"])[1]) for node in graph}
    return sorted((names[tail], names[head]) for tail, head in graph.edges())


def chain(length):
    x, shared = gg.input("x", (4,)), gg.input("shared", (4,))
    for _ in range(length):
        x = x * shared
    return x


def test_a_node_shows_its_op_name_shape_and_dtype():
    weights = gg.quantize(np.ones((8, 32)), "q4_0").named("w")
    svg = drawn(gg.linear(gg.input("x", (gg.Dim("n", max=4), 32)), weights).named("y"))
    assert sorted(map(texts, parts(svg, "node"))) == [
        ["input", "x", "(n, 32) float32"],
        ["linear", "y", "(n, 8) float32", "‹ w", "(8, 32) q4_0"],
        ["output", "(n, 8) float32"],
    ]


def test_fused_nodes_stand_under_their_kernel():
    boxes = [text for text in map(texts, parts(drawn(gg.compile(layers(1))), "node")) if "linear" in text]
    assert [[text for text in box if "(" not in text] for box in boxes] == [
        ["cpu · packed_float", "softmax", "linear", "‹ w0", "add"]
    ]


def test_a_profile_is_drawn_with_its_times():
    profile = gg.compile(layers(2)).profile({"x": np.ones((8, 16))})
    steps = [box for box in map(texts, parts(drawn(profile), "node")) if box[0].startswith("cpu")]
    assert [bool(re.fullmatch(r"[\d.]+ [nµm]?s", box[1])) for box in steps] == [True, True]


def test_repeated_layers_fold_into_one_box_with_a_count(tmp_path):
    assert [texts(box) for box in parts(drawn(layers(32)), "cluster")] == [["layer.0–31", "× 32"]]
    assert edges(layers(32), tmp_path) == edges(layers(1), tmp_path)
    assert edges(layers(1), tmp_path) == [
        ("add", "output"),
        ("input", "add"),
        ("input", "softmax"),
        ("linear", "add"),
        ("softmax", "linear"),
    ]


def test_a_layer_that_differs_is_not_counted_as_a_repeat(tmp_path):
    assert {("add", "layer.20"), ("layer.20", "layer.21–31"), ("layer.21–31", "output")} <= set(
        edges(layers(32, odd_one=20), tmp_path)
    )


def test_layers_with_the_same_ops_but_other_links_do_not_fold():
    x = gg.input("x", (4,))
    for layer in range(2):
        with gg.scope(f"layer.{layer}"):
            h = gg.exp(x)
            x = gg.sin(h) + (h if layer else x)
    assert "× 2" not in texts(drawn(x, fold=True))


@pytest.mark.parametrize(("count", "fold", "scopes"), [(3, None, 3), (3, True, 1), (20, None, 1), (20, False, 20)])
def test_only_large_graphs_fold_unless_asked(count, fold, scopes):
    assert len(parts(drawn(layers(count), fold=fold), "cluster")) == scopes


def test_a_widely_shared_input_is_written_at_each_use():
    svg = drawn(chain(1000))
    assert texts(svg).count("‹ input shared") == 1000
    assert len(parts(svg, "edge")) == 1001


def test_readers_that_stand_side_by_side_keep_their_edges(tmp_path):
    x = gg.input("x", (4,))
    assert edges([gg.exp(x) for _ in range(20)], tmp_path).count(("input", "exp")) == 20


def test_large_scopes_that_do_not_repeat_are_closed():
    with gg.scope("long"):
        y = chain(3000)
    assert ["long", "3,000 nodes"] in map(texts, parts(drawn(y), "node"))


@pytest.mark.parametrize("suffix", [".svg", ".png", ".html"])
def test_a_graph_with_too_many_boxes_is_refused(suffix, tmp_path):
    with pytest.raises(gg.GraphError, match=r"3,002 boxes.*gg\.scope"):
        gg.draw(chain(3000), tmp_path / f"graph{suffix}")
    assert list(tmp_path.iterdir()) == []


def test_a_slow_layout_is_stopped(monkeypatch):
    monkeypatch.setattr("ggjit.viz.graphviz._MOST_SECONDS", 0.5)
    random, nodes = np.random.default_rng(0), [gg.input("x", (4,))]
    for _ in range(1500):
        nodes.append(nodes[-1] + nodes[random.integers(len(nodes))])
    with pytest.raises(gg.GraphError, match=r"not laid out in 0\.5 s"):
        gg.draw(nodes[-1])


def test_awkward_names_stay_text_in_svg():
    assert texts(drawn(awkward())).count(AWKWARD) == 4


def test_awkward_names_stay_text_in_dot(tmp_path):
    assert edges(awkward(), tmp_path) == [("exp", "output"), ("input", "exp")]


def test_awkward_names_stay_data_in_html(tmp_path):
    gg.draw(gg.compile(awkward()), tmp_path / "plan.html")
    page = (tmp_path / "plan.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert page.count("</script>") == 2
    assert [item["rows"][0][1] for item in data["items"] if "rows" in item] == [AWKWARD] * 3


def test_control_characters_and_lone_surrogates_are_spelled_out():
    assert "\\x1b[2J\\n\\ud800" in texts(drawn(gg.input("\x1b[2J\n\ud800", (4,))))


@pytest.mark.parametrize("graph", [awkward(), gg.Graph(), gg.constant([1.0])], ids=["awkward", "empty", "constant"])
def test_png_is_written_whatever_the_case_of_its_suffix(graph, tmp_path):
    gg.draw(gg.compile(graph), str(tmp_path / "plan.PNG"))
    assert (tmp_path / "plan.PNG").read_bytes().startswith(b"\x89PNG\r\n")


def test_only_dot_is_drawn_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    gg.draw(layers(1), tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text(encoding="utf-8").startswith("digraph")
    with pytest.raises(gg.Error, match=re.escape('pip install "pygraphviz>=2"')):
        gg.draw(layers(1), tmp_path / "graph.svg")


def test_bad_arguments_are_clear_errors(tmp_path):
    with pytest.raises(gg.ArgumentError, match=r"\.dot, \.svg, \.png, \.html, not 'graph\.pdf'"):
        gg.draw(layers(1), "graph.pdf")
    with pytest.raises(gg.ArgumentError, match="and then a path"):
        gg.draw("graph.svg", layers(1))
    with pytest.raises(gg.ArgumentError, match="not a ndarray"):
        gg.draw(np.ones(3))
    with pytest.raises(gg.NotFoundError, match="cannot write"):
        gg.draw(layers(1), tmp_path / "missing" / "graph.dot")
