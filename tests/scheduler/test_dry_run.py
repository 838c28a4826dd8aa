import json
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import ggjit as gg
from ggjit.kernels.jit import cache
from ggjit.testing import SimulatedDevice, check_schedule, random_devices, random_graph
from tests.cli.conftest import ggjit as ggjit
from tests.models.tiny import TinyLlama
from tests.scheduler.graphs import TOKENS


def network(weights):
    x = gg.input("x", (TOKENS, 64))
    for dtype in ("float32", "q4_0", "float16"):
        x = x + gg.silu(gg.linear(gg.rms_norm(x), weights((64, 64), dtype))) * weights((64,), "float16").astype(
            "float32"
        )
    return x


def decisions(schedule):
    described = json.loads(schedule.explain("json"))
    return {key: described[key] for key in ("steps", "splits", "makespan", "timeline", "memory")}


@pytest.mark.parametrize("devices", [None, ["cpu", SimulatedDevice("gpu", ops={"linear"}, bandwidth=1e11)]])
def test_a_dry_run_on_placeholders_decides_what_compile_does_on_weights(devices):
    values = np.random.default_rng(0)
    plan = gg.compile(network(lambda shape, dtype: gg.constant(values.random(shape), dtype)), devices=devices)
    assert decisions(gg.schedule(network(gg.placeholder), devices=devices)) == decisions(plan)
    small = gg.schedule(network(gg.placeholder), devices=devices, sizes={TOKENS: 1})
    assert small.makespan == plan.variant({TOKENS: 1}).makespan < plan.makespan


def test_it_allocates_nothing_starts_no_backend_and_generates_no_code(monkeypatch):
    devices = [SimulatedDevice("gpu", ops={"linear"}), gg.device("cpu"), gg.device("blas")]
    for device in devices:
        monkeypatch.setattr(type(device), "init_backend", None)
    monkeypatch.setattr(cache, "load", None)
    state = gg.state((1 << 20, 1 << 10))
    y = gg.tanh(gg.linear(gg.input("x", (8, 1 << 15)), gg.placeholder((1 << 15, 1 << 15), "q8_0"))) + gg.sum(state)
    tracemalloc.start()
    schedule, (_, peak) = gg.schedule(y, devices=devices), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert schedule.memory["gpu"] > 1 << 30 and peak < 1 << 24
    assert devices[0].peak_memory == 0 and state.storage is None


def test_a_placeholder_has_no_values():
    weights = gg.placeholder((4, 32)).named("w")
    assert not weights.is_known and "'w'" in repr(weights) and gg.quantize(weights, "q4_0").max_bytes == 4 * 18
    for ask in (weights.numpy, (weights + 1).tolist, lambda: gg.compile(weights * 2), lambda: float(weights[0, 0])):
        with pytest.raises(gg.GraphError, match="placeholder"):
            ask()
    with pytest.raises(gg.ShapeError, match="multiple of 32"):
        gg.placeholder((4, 33), "q4_0")


def test_a_plan_with_a_simulated_device_is_the_same_on_every_machine(monkeypatch):
    def described(threads):
        schedule = gg.schedule(random_graph(3, 20), devices=random_devices(3), threads=threads)
        return schedule.makespan, [(node.op, step.device.name) for step in schedule.steps for node in step.nodes]

    before = described(1)
    monkeypatch.setenv("GGJIT_ISA", "generic")
    assert described(7)[0] == pytest.approx(before[0]) and sorted(described(7)[1]) == sorted(before[1])


SEVENTY_BILLION = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "torch_dtype": "bfloat16",
}


@pytest.mark.full
def test_the_command_schedules_a_70b_model_from_its_config(ggjit, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SEVENTY_BILLION))
    status, out, err = ggjit("explain", tmp_path, "--json", "--device", "sim:gpu,count=4,memory=40GiB,bandwidth=25GB/s")
    assert status == 0, err
    held = [size for name, size in json.loads(out)["memory"].items() if name in ("gpu0", "gpu1", "gpu2", "gpu3")]
    assert len(held) == 4 and max(held) <= 40 << 30 and 141e9 < sum(held) < 150e9


def test_the_command_schedules_from_a_header_or_a_config_what_it_would_from_the_weights(ggjit, tmp_path):
    def steps(path):
        status, out, err = ggjit("explain", path, "--json", "--tokens", 3, "--device", "sim,speed=2", "--device", "cpu")
        assert status == 0, err
        return [[(node["op"], node["shape"]) for node in step["nodes"]] for step in json.loads(out)["steps"]]

    whole, cut = TinyLlama().save_gguf(tmp_path), tmp_path / "cut.gguf"
    start = min(x.source._offset for x in gg.load_weights(whole).values())
    cut.write_bytes(whole.read_bytes()[:start])
    assert steps(cut) == steps(whole)
    (folder := tmp_path / "checkpoint").mkdir()
    TinyLlama().save_checkpoint(folder)
    assert steps(folder / "config.json") == steps(folder)


@pytest.mark.parametrize("text", ["sim,speed=fast", "sim,memory=lots", "sim,colour=red", "sim,count=0", "sim,speed=0"])
def test_a_bad_description_of_a_device_is_one_line(ggjit, tmp_path, text):
    status, _, err = ggjit("explain", TinyLlama().save_gguf(tmp_path), "--device", text)
    assert status == 1 and err.count("\n") == 1 and text[4:].partition("=")[0] in err


def test_the_check_finds_each_kind_of_fault():
    x = gg.input("x", (64, 64))
    a, b = SimulatedDevice("a", {"exp"}, bandwidth=1e9), SimulatedDevice("b", {"tanh"}, bandwidth=1e9)
    good = gg.schedule(gg.tanh(gg.exp(x)), devices=[a, b])
    check_schedule(good)
    parts = {name: getattr(good, name) for name in ("splits", "timeline", "makespan", "memory", "graph")}
    for words, changes in {
        "comes before": {"splits": good.splits[::-1]},
        "no step computes": {"splits": good.splits[1:]},
        "no copy brings it there": {"timeline": good.timeline[1:]},
        "no copy brings it to the host": {"timeline": good.timeline[:-1]},
        "before <exp.* is there": {"timeline": [replace(x, start=0) if x.lane == "b" else x for x in good.timeline]},
        "two things at once": {"timeline": [*good.timeline, good.timeline[0]]},
        "a needs": {"memory": {"a": 1 << 40}},
    }.items():
        with pytest.raises(AssertionError, match=words):
            check_schedule(SimpleNamespace(**parts | changes))
