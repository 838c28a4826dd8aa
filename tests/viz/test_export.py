"""`to_networkx` gives the nodes, their edges and their placement."""

import json

import networkx
import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.viz.graphs import AWKWARD, layers


def test_a_graph_keeps_its_nodes_and_the_order_of_operands():
    x = gg.input("x", (gg.Dim("n", max=4), 3))
    with gg.scope("outer"):
        graph = gg.to_networkx((x * x - x).named("y"))
    assert [graph.nodes[node]["op"] for node in graph] == ["input", "multiply", "subtract"]
    assert graph.nodes[2] == {"op": "subtract", "name": "y", "scope": ("outer",), "shape": ("n", 3), "dtype": "float32"}
    assert sorted(graph.edges(data="operands")) == [(0, 1, (0, 1)), (0, 2, (1,)), (1, 2, (0,))]
    assert graph.graph["outputs"] == [2]


def test_a_plans_nodes_name_their_steps():
    plan = gg.compile(layers(3))
    graph = gg.to_networkx(plan)
    assert networkx.is_directed_acyclic_graph(graph)
    placed = [(n["step"], n["op"], n["device"], n["kernel"]) for n in graph.nodes.values() if "step" in n]
    assert placed == [
        (number, node.op, "cpu", step.kernel) for number, step in enumerate(plan.steps) for node in step.nodes
    ]


def test_a_profiles_times_are_on_the_last_node_of_each_step():
    profile = gg.compile(layers(3)).profile({"x": np.ones((2, 16))})
    times = networkx.get_node_attributes(gg.to_networkx(profile), "seconds")
    assert list(times.values()) == [timed.seconds for timed in profile.steps]


@pytest.mark.parametrize("format", ["graphml", "gexf"])
def test_a_flat_graph_comes_back_from_a_file(format, tmp_path):
    y = layers(1).named(f"{AWKWARD}\x1b")
    profile = gg.compile(y, devices=[SimulatedDevice("gpu", ops={"linear"}), "cpu"]).profile({"x": np.ones((8, 16))})
    graph, flat = gg.to_networkx(profile), gg.to_networkx(profile, flat=True)
    getattr(networkx, f"write_{format}")(flat, tmp_path / "graph")
    read = networkx.relabel_nodes(getattr(networkx, f"read_{format}")(tmp_path / "graph"), int)
    assert all(read.nodes[node].items() >= flat.nodes[node].items() for node in graph)
    assert all(read.edges[edge].items() >= flat.edges[edge].items() for edge in graph.edges)
    assert [tuple(json.loads(read.nodes[node]["shape"])) for node in graph] == [
        n["shape"] for n in graph.nodes.values()
    ]
    assert read.nodes[graph.graph["outputs"][0]]["name"] == f"{AWKWARD}\\x1b"
