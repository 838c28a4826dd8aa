"""Pictures agree with `explain("json")`, and the views of time and memory agree with the plan."""

import itertools
import json
import re
import threading
from collections import Counter

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice, random_devices
from tests.viz.graphs import AWKWARD, awkward, drawn, layers, texts, to_and_fro


def random_plan(seed):
    """Repeated layers of a few random ops, on random devices."""
    chance = np.random.default_rng(seed)
    ops = chance.choice(["linear", "softmax", "tanh", "add", "multiply"], size=chance.integers(2, 6))
    x = gg.input("x", (gg.Dim("n", max=256), 256))
    for layer in range(chance.integers(2, 14)):
        with gg.scope(f"layer.{layer}"):
            start = x
            for number, op in enumerate(ops):
                operands = {"linear": [gg.placeholder((256, 256))], "add": [start], "multiply": [start]}.get(op, [])
                x = getattr(gg, op)(x, *operands).named(f"t{layer}_{number}")
    return gg.schedule(x, devices=random_devices(seed), policy=["default", "priority"][seed % 2], sizes={"n": 100})


def page_data(drawable, path, **options):
    gg.draw(drawable, path / "page.html", **options)
    return json.loads(re.search(r'application/json">(.*?)</script>', (path / "page.html").read_text("utf-8"))[1])


def shown_cards(data, scope):
    """Every card that the page can show, through every repeat of every scope."""
    items, found = data["items"], []
    for number, *_ in scope["members"]:
        found += shown_cards(data, items[number]) if items[number]["kind"] == "scope" else [number]
    first = scope["instances"][0]["cards"]
    return [instance["cards"][first.index(number)] for instance in scope["instances"] for number in found]


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_a_page_shows_each_step_and_copy_of_the_json_once(tmp_path, monkeypatch, seed, fold):
    monkeypatch.setattr("ggjit.viz.page_steps._MOST_KERNELS", 0)
    plan = random_plan(seed)
    truth, data = json.loads(plan.explain("json")), page_data(plan, tmp_path, fold=fold)
    cards = [data["items"][number] for number in shown_cards(data, data["items"][data["root"]])]

    steps = sorted((x["step"], x["device"], x["split"], [n["name"] for n in x["nodes"]]) for x in cards if x["device"])
    wanted = enumerate(truth["steps"])
    assert steps == [(n, x["device"], x["split"], [node["name"] for node in x["nodes"]]) for n, x in wanted]

    copies = [copy for split in truth["splits"] for copy in split["copies"]]
    pills = Counter((x["nodes"][0]["name"], x["rows"][0][2]) for x in cards if x["kind"] == "copy")
    assert pills == Counter((x["tensor"]["name"], f"{x['source']} → {x['target']}") for x in copies)
    assert [x["bytes"] for x in data["copies"]] == [x["bytes"] for x in copies] == [100 * 256 * 4] * len(copies)
    assert dict(data["timelines"])["predicted"] == truth["timeline"]

    assert sum(size for place in data["places"] for size in place["parts"].values()) == sum(truth["memory"].values())
    for place in truth["places"]:
        for step, size in enumerate(place["live"]):
            live = sorted((x["offset"], x["size"]) for x in place["tenants"] if x["first"] <= step <= x["last"])
            assert all(a + length <= b for (a, length), (b, _) in itertools.pairwise(live))
            assert sum(length for _, length in live) <= size <= sum(place["parts"].values()) + place["inputs"]
    for number, step in enumerate(truth["steps"]):
        tenants = (x for place in truth["places"] for x in place["tenants"] if not x["is_copy"])
        stays = [(x["first"], x["offset"]) for x in tenants if x["tensor"] == step["nodes"][-1]]
        assert step["buffer"].endswith("output") or [first for first, _ in stays] == [number]


def test_a_result_that_is_computed_in_place_takes_over_its_block():
    x = gg.input("x", (64, 64))
    y = gg.rms_norm(gg.softmax(gg.linear(x, np.eye(64))).T)
    [host] = json.loads(gg.compile(y, devices=["cpu"]).explain("json"))["places"]
    product, chances = (next(x for x in host["tenants"] if x["tensor"]["op"] == op) for op in ("linear", "softmax"))
    assert product["offset"] == chances["offset"]
    assert [(x["first"], x["last"]) for x in (product, chances)] == [(0, 0), (1, 2)]


def test_a_profile_is_drawn_at_its_own_sizes_with_the_time_of_its_copies(tmp_path):
    plan = gg.compile(
        to_and_fro(1), devices=[SimulatedDevice("gpu", ops={"linear"}, latency=0.01), "cpu"], policy="priority"
    )
    profile = plan.profile({"x": np.ones((4, 16))})
    data, variant = page_data(profile, tmp_path), plan.variant({"n": 4})
    assert [x["estimate"] for x in data["steps"]] == [step.estimate for step in variant.steps]
    assert re.search(r"2 copies \(512 B, [\d.]+ m?s\) · [\d.]+ m?s in all", data["summary"])
    assert sum(bool(re.fullmatch(r"copy 256 B in [\d.]+ m?s", text)) for text in texts(drawn(profile))) == 2
    assert [(x.lane, x.critical) for x in profile.timeline] == [(x.lane, True) for x in variant.timeline]
    assert profile.timeline[-1].end == pytest.approx(profile.seconds)


def test_profiling_keeps_two_devices_at_work_together():
    meeting = threading.Barrier(2, timeout=20)

    @gg.custom_op(lambda x: x)
    def meet_in_a_profile(x, out):
        meeting.wait()
        out[:] = x

    x = gg.input("x", (2, 4096))
    plan = gg.compile([*map(meet_in_a_profile, x)], devices=[SimulatedDevice(name) for name in "ab"])
    first, second = (each for each in plan.profile({"x": np.ones(x.shape)}).timeline if each.step)
    assert first.lane != second.lane and second.start < first.end


def test_a_device_that_fails_in_a_profile_is_an_error_and_the_next_profile_works():
    gpu = SimulatedDevice("gpu", ops={"linear"})
    plan, inputs = gg.compile(to_and_fro(3), devices=[gpu, "cpu"]), {"x": np.ones((512, 16))}
    gpu.fail(after=4)
    with pytest.raises(gg.DeviceError, match="as it was told to"):
        plan.profile(inputs)
    assert len(plan.profile(inputs).timeline) == len(plan.timeline)


def test_a_timeline_has_its_lanes_and_names_in_every_format(tmp_path):
    plan = gg.compile(awkward(), devices=[SimulatedDevice(AWKWARD[:9], speed=1e-6, bandwidth=1e7)])
    profile = plan.profile({AWKWARD: np.ones(4)})
    found = texts(drawn(profile, view="timeline"))
    assert [text.partition(":")[0] for text in found if ": " in text] == ["measured", "predicted"]
    assert found.count(f"{AWKWARD[:9]} link") == 2
    predicted = texts(drawn(plan.timeline))  # the room for a measured step's name depends on the clock
    assert "Timeline" in predicted[0] and f"exp '{AWKWARD}'" in predicted
    assert "peak" in " ".join(texts(drawn(plan, view="memory")))
    for view in ("timeline", "memory"):
        gg.draw(profile, tmp_path / "chart.png", view=view)
        assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_comparison_says_what_moved_and_what_fused_differently(is_rebuilt):
    graph = layers(4)
    a = gg.schedule(graph, devices=["cpu"])
    b = gg.schedule(layers(4) if is_rebuilt else graph, devices=[SimulatedDevice("gpu", ops={"linear"}), "cpu"])
    table = repr(gg.compare_plans(a, b))
    assert "4 nodes moved:\n  layer.#/linear: cpu → gpu ×4" in table and "8 nodes fused differently" in table
    assert re.search(r"^copies +0 +8 +new$", table, re.M)
    assert {"A", "B", "4 nodes moved:", "‹ moved from cpu"} <= set(texts(drawn([a, b])))
    assert "No node moved" in repr(gg.compare_plans(a, a))


def test_a_page_names_its_function_and_the_weights_that_each_call_copies(tmp_path):
    gg.draw(gg.jit(np.tanh).plan(np.ones(3)), tmp_path / "page.html")
    assert "<title>tanh · ggjit" in (tmp_path / "page.html").read_text("utf-8")
    with gg.on("cpu"):
        weights = gg.placeholder((1024, 1024)).named("w")
    y = gg.linear(gg.input("x", (4096, 1024)), weights)
    data = page_data(gg.schedule(y, devices=[SimulatedDevice("gpu", speed=50, bandwidth=1e11), "cpu"]), tmp_path)
    assert data["steps"][0]["uploads"] == [["constant 'w'", "4 MiB"]]


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda plan: plan.graph, {"view": "timeline"}, "until it is scheduled"),
        (lambda plan: plan, {"view": "time"}, "view must be one of"),
        (lambda plan: [plan] * 3, {}, "must have two"),
        (lambda plan: [plan, plan.graph], {}, "not graphs"),
    ],
)
def test_what_cannot_be_drawn_is_a_clear_error(make, options, words):
    with pytest.raises(gg.ArgumentError, match=words):
        gg.draw(make(gg.schedule(layers(1))), **options)
