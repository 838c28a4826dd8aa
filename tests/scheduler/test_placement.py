import json
import warnings

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.scheduler.graphs import TOKENS, Stack, copies, ops_by_split

ONES = np.ones((4, 8), np.float32)


def devices_of(plan):
    return [split.device.name for split in plan.splits]


@pytest.mark.parametrize(
    ("link", "winner"), [({}, "gpu"), ({"bandwidth": 1e6}, "cpu"), ({"latency": 1.0}, "cpu"), ({"speed": 0.5}, "cpu")]
)
def test_a_faster_device_wins_unless_its_link_costs_more_than_it_saves(link, winner):
    plan = gg.compile(gg.tanh(gg.input("x", (4, 8))), devices=[SimulatedDevice("gpu", **link), "cpu"])
    assert devices_of(plan) == [winner]
    np.testing.assert_allclose(plan(x=ONES), np.tanh(ONES), rtol=1e-6)


def test_priority_breaks_a_tie():
    low, high = SimulatedDevice("low"), SimulatedDevice("high")
    high.priority += 1
    assert devices_of(gg.compile(gg.input("x", (4,)) + 1, devices=[low, high])) == ["high"]


def test_a_cheap_node_is_not_worth_a_trip_between_two_nodes_that_the_fast_device_lacks():
    y = gg.softmax(gg.softmax(gg.input("x", (4, 8))) + 1)
    plan = gg.compile(y, devices=[SimulatedDevice("gpu", ops={"add"}, bandwidth=1e10), "cpu"])
    assert devices_of(plan) == ["cpu"]


def test_a_step_records_its_estimate_and_why_each_other_device_lost():
    devices = [SimulatedDevice("narrow", ops={"add"}), SimulatedDevice("far", latency=1), "cpu", "reference"]
    plan = gg.compile(gg.tanh(gg.input("x", (4, 8))), devices=devices)
    [step] = plan.steps
    narrow, far, reference = step.candidates
    assert step.device.name == "cpu" and far.estimate < step.estimate < reference.estimate
    assert (narrow.device, narrow.estimate, narrow.reason) == ("narrow", None, "tanh is not among its ops")
    assert "copies and launches" in far.reason and "slower" in reference.reason
    assert narrow.reason in plan.explain() and far.reason in step.reason
    assert json.loads(plan.explain("json"))["steps"][0]["candidates"][1]["device"] == "far"


def test_independent_chains_are_reordered_into_the_fewest_splits():
    x = gg.input("x", (4, 8))
    total = sum(gg.exp(gg.tanh(x[row])) for row in range(4))
    devices = [SimulatedDevice("a", {"tanh"}), SimulatedDevice("b", {"exp", "add"}, latency=1e-3, bandwidth=1e12)]
    plan = gg.compile(total, devices=devices)
    assert [name for name, _ in ops_by_split(plan)] == ["a", "b"]
    np.testing.assert_allclose(plan(x=ONES), np.exp(np.tanh(ONES)).sum(0), rtol=1e-6)


def test_a_tensor_is_copied_once_to_each_device_through_any_views_and_splits():
    shared = gg.exp(gg.input("x", (8, 8)))
    y = gg.exp(shared + shared.T) * shared[::-1]
    plan = gg.compile(y, devices=[SimulatedDevice("a", {"exp"}), SimulatedDevice("b", {"add", "multiply"})])
    assert devices_of(plan) == ["a", "b", "a", "b"]
    assert copies(plan) == [
        ("input", "host", "a"),
        ("exp", "a", "b"),
        ("add", "b", "a"),
        ("exp", "a", "b"),
        ("multiply", "b", "host"),
    ]
    x = np.random.default_rng(0).random((8, 8))
    np.testing.assert_allclose(plan(x=x), np.exp(np.exp(x) + np.exp(x).T) * np.exp(x)[::-1], rtol=1e-5)


def test_one_token_stays_on_the_cpu_and_many_go_to_the_device_with_a_slow_start():
    stack = Stack(layers=2, rows=TOKENS)
    plan = gg.compile(stack.output, devices=[gpu := SimulatedDevice("gpu", speed=8, latency=5e-6), "cpu"])
    assert devices_of(plan.variant({"tokens": 1})) == ["cpu"]
    assert devices_of(plan.variant({TOKENS: 200})) == devices_of(plan) == ["gpu"]
    stack.check(plan, rows=1)
    assert not gpu.timeline
    stack.check(plan, rows=200)
    assert [job.kind for job in gpu.timeline] == ["upload", "compute", "download"]


def test_a_variant_gives_estimates_and_bytes_for_the_sizes_asked():
    plan = gg.compile(gg.tanh(gg.input("x", (TOKENS, 8))), devices=[SimulatedDevice("gpu")])
    small = plan.variant({"tokens": 2})
    assert [copy.bytes for copy in small.splits[0].copies] == [64, 64]
    assert [copy.bytes for copy in plan.splits[0].copies] == [256 * 32] * 2
    assert small.steps[0].estimate * 128 == pytest.approx(plan.steps[0].estimate)
    assert "tanh" in small.explain("json")


@pytest.mark.parametrize("sizes", [{"tokens": 257}, {"tokens": 1.5}, {"rows": 1}])
def test_a_variant_for_impossible_sizes_is_refused(sizes):
    with pytest.raises(gg.ShapeError, match="tokens"):
        gg.compile(gg.input("x", (TOKENS,)) + 1, devices=["reference"]).variant(sizes)


def test_weights_that_live_on_the_host_are_offloaded_only_for_a_batch_that_pays():
    stack = Stack(layers=2, rows=TOKENS, weights_on="cpu")
    plan = gg.compile(stack.output, devices=[SimulatedDevice("gpu", speed=9, bandwidth=2e10), "cpu"])
    assert devices_of(plan.variant({"tokens": 1})) == ["cpu"]
    assert set(devices_of(plan)) == {"gpu"} and copies(plan).count(("constant", "host", "gpu")) == 4
    stack.check(plan, rows=1)
    stack.check(plan, rows=256)
    slow_link = SimulatedDevice("gpu", speed=9, bandwidth=2e8)
    assert devices_of(gg.compile(stack.output, devices=[slow_link, "cpu"])) == ["cpu"]


def test_an_op_is_decomposed_for_the_device_that_has_its_parts():
    y = gg.linear(gg.input("x", (4, 8)), np.eye(8))
    plan = gg.compile(y, devices=[SimulatedDevice("gpu", ops={"matmul"}), "reference"])
    assert ops_by_split(plan) == [("gpu", ["matmul"])]


def test_nodes_that_only_a_much_slower_device_supports_draw_one_warning_or_an_error():
    y = gg.exp(gg.exp(gg.input("x", (4,))) + 1)
    devices = [SimulatedDevice("gpu", ops={"add"}), "reference"]
    with pytest.warns(gg.GgjitWarning, match=r"<exp.*1 more.*reference.*exp is not among its ops") as caught:
        plan = gg.compile(y, devices=devices)
        plan(x=np.ones(4))
    assert len(caught) == 1
    with pytest.raises(gg.DeviceError, match="exp is not among its ops"):
        gg.compile(y, devices=devices, strict=True)


def test_a_node_that_is_pinned_to_a_slow_device_draws_no_warning():
    with gg.on("reference"), warnings.catch_warnings(action="error"):
        plan = gg.compile(gg.exp(gg.input("x", (4,), "float64")), strict=True)
    assert devices_of(plan) == ["reference"]


def test_a_node_that_no_device_supports_is_refused_with_each_reason():
    with pytest.raises(gg.DeviceError, match=r"no device supports <exp.*a refuses it.*b refuses it"):
        gg.compile(gg.exp(gg.input("x", (4,))), devices=[SimulatedDevice(name, ops=()) for name in "ab"])


def test_a_wide_graph_is_placed_although_the_search_cannot_follow_all_of_it():
    x = gg.input("x", (4, 8))
    parts = [gg.tanh(x + number) for number in range(60)]
    y = gg.concat(parts) + gg.concat(parts[::-1])
    devices = [SimulatedDevice("a", {"add", "tanh"}, speed=8, bandwidth=1e11), SimulatedDevice("b", bandwidth=1e11)]
    parts = [np.tanh(ONES + number) for number in range(60)]
    np.testing.assert_allclose(
        gg.compile(y, devices=devices)(x=ONES), np.concat(parts) + np.concat(parts[::-1]), rtol=1e-6
    )
