"""The work of compiling, counted in Python calls, grows in step with the graph."""

import cProfile
import pstats

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice


def chain(nodes):
    y = gg.input("x", (2,))
    for _ in range(nodes // 2):
        y = -(y + 1)
    return y


def alternating():
    return [SimulatedDevice("a", {"add"}), SimulatedDevice("b", {"negative"})]


def fan(nodes):
    x = gg.input("x", (2,))
    parts = [x + number for number in range(nodes // 2)]
    return [*parts, *(-part for part in parts[::-1])]


def layers(nodes):
    y = gg.input("x", (16,))
    for _ in range(nodes // 2):
        y = gg.tanh(gg.linear(y, np.eye(16)))
    return y


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (chain, lambda nodes: {"devices": alternating()}),
        (fan, lambda nodes: {"devices": [*alternating(), SimulatedDevice("c", speed=3, bandwidth=1e11)]}),
        (layers, lambda nodes: {"devices": [SimulatedDevice("a", memory=nodes * 256), SimulatedDevice("b", speed=1)]}),
        (layers, lambda nodes: {"devices": [SimulatedDevice("a"), SimulatedDevice("b")], "balance": True}),
    ],
    ids=["splits", "wide", "overflowing", "balanced"],
)
@pytest.mark.parametrize("nodes", [pytest.param(200, marks=pytest.mark.full), 50])
def test_ten_times_the_nodes_take_at_most_fifteen_times_the_work(build, options, nodes):
    def calls(count):
        graph = gg.Graph(build(count))
        with cProfile.Profile() as profile:
            gg.compile(graph, **options(count))
        return pstats.Stats(profile).total_calls

    calls(nodes)  # imports
    assert calls(10 * nodes) <= 15 * calls(nodes)


@pytest.mark.full
@pytest.mark.long
def test_a_chain_of_a_hundred_thousand_nodes_runs():
    assert gg.compile(chain(100_000))(x=[1, 2]).tolist() == [1, 2]


@pytest.mark.full
def test_five_thousand_splits_run():
    plan = gg.compile(chain(5_000), devices=alternating())
    assert len(plan.splits) == 5_000 and plan.memory["a"] <= 256
    assert plan(x=[1, 2]).tolist() == [1, 2]
