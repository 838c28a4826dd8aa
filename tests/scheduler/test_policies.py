"""Policies and the makespan. The oracles are times worked out by hand, and trying every answer through a policy."""

import itertools
import threading

import hypothesis
import networkx
import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice, check_schedule, device_lists, graphs, random_devices, random_graph
from ggjit.testing.oracle import error

WIDTH = 256
LAYER = 2 * 64 * WIDTH**2 / 300e9 + 4 * (2 * 64 * WIDTH + WIDTH**2) / 40e9
"""The seconds of one product below on the nominal CPU."""


def layer(x):
    return gg.linear(x, gg.placeholder((WIDTH, WIDTH)))


def fork_join(branches, depth=2, stages=1):
    x = gg.input("x", (64, WIDTH))
    for _ in range(stages):
        ends = [x] * branches
        for _ in range(depth):
            ends = [*map(layer, ends)]
        x = sum(ends[1:], ends[0])
    return x


def equal_devices(count, **options):
    return [SimulatedDevice(name, **{"speed": 1} | options) for name in "abcd"[:count]]


def places(schedule):
    return [step.device.name for step in schedule.steps]


def test_independent_branches_take_the_time_of_one():
    x = gg.input("x", (64, WIDTH))
    schedule = gg.schedule([layer(layer(x)) for _ in range(3)], devices=equal_devices(3))
    assert schedule.makespan == pytest.approx(2 * LAYER) and schedule.estimate == pytest.approx(6 * LAYER)
    check_schedule(schedule)


@pytest.mark.parametrize("policy", ["default", "heft"])
def test_a_join_does_not_hold_up_the_next_fork(policy):
    schedule = gg.schedule(fork_join(3, stages=8), devices=equal_devices(3), policy=policy)
    joins = 2 * (64 * WIDTH / 300e9 + 12 * 64 * WIDTH / 40e9)
    assert schedule.makespan == pytest.approx(8 * (2 * LAYER + joins))


def test_a_link_carries_one_copy_at_a_time_while_its_device_computes():
    copy = 3 * LAYER
    [device] = equal_devices(1, bandwidth=4 * 64 * WIDTH / copy)
    schedule = gg.schedule([layer(gg.input(name, (64, WIDTH))) for name in "xyz"], devices=[device])
    assert schedule.makespan == pytest.approx(6 * copy)
    assert {each.lane for each in schedule.timeline} == {"a", "a link"}
    assert all(each.critical == (each.copy is not None) for each in schedule.timeline)


def test_branches_stay_together_when_copies_cost_more_than_they_do():
    assert len(set(places(gg.schedule(fork_join(3), devices=equal_devices(3, latency=10 * LAYER))))) == 1


def test_branches_keep_within_each_devices_memory():
    devices = [SimulatedDevice("fast", speed=9, memory=1 << 20), *equal_devices(2)]
    schedule = gg.schedule(fork_join(8), devices=devices)
    check_schedule(schedule)
    assert set(places(schedule)) == {"fast", "a", "b"} and schedule.makespan < 9 * LAYER


@pytest.mark.parametrize("seed", range(4))
def test_no_answer_beats_the_exhaustive_policy(seed):
    found = []

    def every_answer(problem):
        for order in networkx.all_topological_sorts(problem.graph):
            for devices in itertools.product(*(problem.graph.nodes[node]["seconds"] for node in order)):
                found.append(dict(zip(order, devices, strict=True)))
        return min(found, key=problem.makespan)

    options = {"devices": random_devices(seed, 1 + seed % 2)}
    tried, best = (gg.schedule(random_graph(seed, 4), policy=x, **options) for x in (every_answer, "exhaustive"))
    assert len(found) > 1 and best.makespan == pytest.approx(tried.makespan, rel=1e-5)


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 46), marks=pytest.mark.full)])
def test_the_default_is_near_the_optimum_and_never_worse_than_heft(seeds):
    near = 0
    for seed in seeds:
        graph, devices = random_graph(seed, 7), random_devices(seed, 1 + seed % 3)
        ours, heft, best = (gg.schedule(graph, devices=devices, policy=x) for x in ("default", "heft", "exhaustive"))
        assert best.makespan <= ours.makespan * 1.001 <= 1.02 * heft.makespan
        near += ours.makespan <= 1.05 * best.makespan
    assert near >= 0.95 * len(seeds)


@hypothesis.settings(max_examples=20, derandomize=True, deadline=None, database=None)
@hypothesis.given(graphs(max_nodes=20), device_lists())
def test_every_policy_gives_a_valid_schedule(graph, devices):
    for policy in ("default", "heft", "priority"):
        check_schedule(gg.schedule(graph, devices=devices, policy=policy))


@pytest.mark.parametrize("seed", range(12))
def test_any_answer_computes_the_graph_however_late_the_devices_are(seed):
    chance = np.random.default_rng(seed)

    def at_random(problem):
        nodes = problem.graph.nodes
        return {node: chance.choice([*nodes[node]["seconds"]]) for node in chance.permutation(len(nodes))}

    graph = random_graph(seed, 25, placeholders=False)
    devices = [*equal_devices(3, bandwidth=1e11, delay=lambda: chance.choice([0, 0, 2e-3])), "reference"]
    inputs = {name: chance.random(x.shape, np.float32) for name, x in graph.inputs.items()}
    plan = gg.compile(graph, devices=devices, policy=at_random if seed % 3 else "default")
    check_schedule(plan)
    want = gg.compile(graph, devices=["reference"])(**inputs)
    assert max(map(error, plan(**inputs), want)) < 1e-12


def test_devices_really_compute_at_once():
    meeting = threading.Barrier(2, timeout=20)

    @gg.custom_op(lambda x: x)
    def meet(x, out):
        meeting.wait()
        out[:] = x + 1

    x = gg.input("x", (2, 4096))
    plan = gg.compile(meet(x[0]) + meet(x[1]), devices=equal_devices(2))
    assert (plan(x=np.zeros(x.shape)) == 2).all()


def test_the_priority_policy_takes_the_first_device_that_supports_a_node():
    slow, fast = SimulatedDevice("slow", ops={"linear"}, speed=0.5), SimulatedDevice("fast", speed=2)
    slow.priority += 1
    schedule = gg.schedule(fork_join(2, depth=1), devices=[fast, slow], policy="priority")
    assert places(schedule) == ["slow", "slow", "fast"] and "the policy priority" in schedule.explain()


def test_a_policy_sees_times_and_bytes_and_its_order_is_kept_as_far_as_it_can_be():
    x = gg.input("x", (64, WIDTH))
    first, second = layer(x).named("first"), layer(x).named("second")
    devices = [SimulatedDevice("a", speed=2, bandwidth=1e9), SimulatedDevice("b", ops={"add"}, bandwidth=2e9)]

    def backwards(problem):
        assert [*problem.graph.edges(data="bytes")] == [(0, 2, 4 * 64 * WIDTH), (1, 2, 4 * 64 * WIDTH)]
        assert problem.graph.nodes[0]["seconds"] == {"a": pytest.approx(LAYER / 2)}
        assert problem.graph.nodes[1]["tensor"] is second and [*problem.graph.nodes[2]["seconds"]] == ["a", "b"]
        assert [problem.copy_seconds(2e9, "a", target) for target in ("a", "b", "host")] == [0, 3, 2]
        return {2: "b", 1: "a", 0: devices[0]}

    schedule = gg.schedule(first + second, devices=devices, policy=backwards)
    assert [step.nodes[-1].name for step in schedule.steps] == ["second", "first", None]
    assert places(schedule) == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        ({0: "big"}, gg.ArgumentError, "no device for node 1, <tanh 'last'"),
        ({0: "big", 1: "small"}, gg.DeviceError, "node 1, <tanh 'last'.*tanh is not among its ops"),
        ({0: "big", 1: "tpu"}, gg.DeviceError, "node 1, <tanh 'last'.*the devices are"),
        ({0: "small", 1: "big"}, gg.OutOfMemoryError, "node 0, <linear 'first'.* on small"),
        ({0: "big", 1: "big", 2: "big"}, gg.ArgumentError, "placed 2, which is no node"),
        (None, gg.ArgumentError, "must return a dict"),
    ],
)
def test_a_bad_answer_is_an_error_that_names_the_node(answer, kind, words):
    y = gg.tanh(layer(gg.input("x", (1, WIDTH))).named("first")).named("last")
    devices = [SimulatedDevice("big"), SimulatedDevice("small", ops={"linear"}, memory=1 << 16)]
    with pytest.raises(kind, match=words):
        gg.schedule(y, devices=devices, policy=lambda problem: answer)


def test_an_unknown_policy_and_a_large_exhaustive_search_are_refused():
    with pytest.raises(gg.ArgumentError, match="'default', 'priority', 'heft', 'exhaustive' or a function"):
        gg.schedule(fork_join(2), policy="best")
    with pytest.raises(gg.ArgumentError, match="at most 12 nodes"):
        gg.schedule(fork_join(8), devices=equal_devices(2), policy="exhaustive")
