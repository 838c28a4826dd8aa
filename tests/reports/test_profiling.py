"""A profile accounts for every step of one ordinary call."""

import itertools
import json
import re
import time
from collections import defaultdict

import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.backend import Backend
from ggjit.backends.reference import ReferenceBackend

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((512, 256), np.float32)
VALUES = RANDOM.standard_normal((256, 256), np.float32)


@pytest.fixture(scope="module")
def plan():
    x = gg.input("x", (gg.Dim("tokens", max=256), 256))
    return gg.compile(gg.softmax(gg.linear(x, WEIGHTS).named('a"b\\</script>'), axis=-1), threads=2)


def slices_by_track(profile, folder):
    profile.save_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    names = {(e["name"], e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            where = event["pid"], event["tid"]
            tracks[names["process_name", *where], names["thread_name", *where]].append(event)
    return tracks


def test_steps_add_up_to_no_more_than_the_call(plan):
    start = time.perf_counter()
    profile = plan.profile({"x": VALUES})
    assert 0 < profile.seconds <= time.perf_counter() - start
    assert [timed.step.nodes[-1].op for timed in profile.steps] == ["linear", "softmax"]
    assert sum(timed.seconds for timed in profile.steps) == pytest.approx(profile.seconds)
    for timed in profile.steps:
        assert 0 <= timed.wait < timed.seconds == pytest.approx(sum(timed.launches.values()))


def test_work_is_counted_at_the_live_sizes(plan):
    product = plan.profile({"x": VALUES[:3]}).steps[0]
    assert product.flops == 2 * 3 * 256 * 512
    assert product.bytes == VALUES[:3].nbytes + WEIGHTS.nbytes + 3 * 512 * 4


def test_attention_counts_only_the_cache_rows_that_it_reads():
    q, positions = gg.input("q", (2, 3, 16)), gg.input("positions", (3,), "int32")
    cache = gg.set_rows(gg.state((2, 1000, 16)), positions, q)
    plan = gg.compile(gg.attention(q, cache, cache, positions=positions))
    write, attention = plan.profile({"q": np.ones((2, 3, 16)), "positions": [7, 8, 9]}).steps
    row = 2 * 16 * 4
    assert write.bytes == 2 * 3 * row + 3 * 4
    assert attention.flops == pytest.approx(4 * 2 * 16 * (8 + 9 + 10))
    assert attention.bytes == pytest.approx((3 + 3 + 10) * row + 3 * 4)


def test_a_profile_has_the_effects_of_one_call():
    total = gg.state((4,))
    plan = gg.compile(gg.assign(total, total + gg.input("x", (4,))))
    plan.profile({"x": np.ones(4)})
    np.testing.assert_array_equal(plan(x=np.ones(4)), [2, 2, 2, 2])


def test_a_failed_profile_leaves_the_plan_working():
    indices = gg.input("indices", (1,), "int32")
    plan = gg.compile(gg.take(gg.constant([5.0, 6.0]), indices + 1))
    with pytest.raises(IndexError):
        plan.profile({"indices": [4]})
    with pytest.raises(gg.ArgumentError, match="dict of arrays"):
        plan.profile([0])
    assert plan(indices=[0]) == [6]


def test_an_empty_call_has_a_table(plan):
    assert "total" in str(plan.profile({"x": VALUES[:0]}))


@pytest.mark.parametrize(("by", "row"), [("op", "linear"), ("kernel", "cpu packed_float"), ("step", "cpu packed")])
def test_a_table_gives_the_rates_of_its_rows(plan, by, row):
    profile = plan.profile({"x": VALUES})
    heading, *lines = (re.split(r"\s{2,}", line) for line in profile.table(by).splitlines())
    cells = dict(zip(heading, next(line for line in lines if line[0].startswith(row)), strict=True))
    rate = 2 * 256 * 256 * 512 / profile.steps[0].seconds / 1e9
    assert heading == [by, "steps", "time", "share", "GFLOP/s", "GB/s", "wait"]
    assert float(cells["GFLOP/s"].replace(",", "")) == pytest.approx(rate, abs=0.06)


def test_scopes_that_differ_only_in_numbers_share_a_row():
    x = gg.input("x", (4,))
    for name in ("layer.9", "layer.10"):
        with gg.scope(name), gg.scope("mlp"):
            x = gg.exp(x)
    lines = gg.compile(-x, devices=["reference"]).profile({"x": np.ones(4)}).table("scope").splitlines()
    rows = dict(re.split(r"\s{2,}", line)[:2] for line in lines)
    assert rows == {"scope": "steps", "layer.#/mlp": "2", "(no scope)": "1", "total": "3"}


def test_an_unknown_grouping_is_refused(plan):
    with pytest.raises(gg.ArgumentError, match="'colour'"):
        plan.profile({"x": VALUES}).table("colour")


def test_the_trace_has_a_track_of_separate_slices_for_each_thread(plan, tmp_path):
    tries = (slices_by_track(plan.profile({"x": VALUES}), tmp_path) for _ in range(2000))
    tracks = next(tracks for tracks in tries if len(tracks) > 1)  # a worker with no CPU does no work
    assert set(tracks) == {("cpu", "thread 0"), ("cpu", "thread 1")}
    for slices in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(slices))
    assert {each["name"] for slices in tracks.values() for each in slices} == {
        "linear 'a\"b\\</script>'",
        "softmax",
    }


def test_a_trace_that_cannot_be_written_is_a_clear_error(plan, tmp_path):
    with pytest.raises(gg.Error, match="cannot write"):
        plan.profile({"x": VALUES}).save_trace(tmp_path / "missing" / "trace.json")


def test_a_split_that_is_timed_as_a_whole_is_shared_out_by_estimate(monkeypatch):
    monkeypatch.setattr(ReferenceBackend, "graph_plan_compute_timed", Backend.graph_plan_compute_timed)
    plan = gg.compile(gg.exp(gg.linear(gg.input("x", VALUES.shape), WEIGHTS)), devices=["reference"])
    profile = plan.profile({"x": VALUES / 100})
    total = sum(step.estimate for step in plan.steps)
    shares = [timed.seconds / profile.seconds for timed in profile.steps]
    assert shares == pytest.approx([step.estimate / total for step in plan.steps], abs=1e-3)
