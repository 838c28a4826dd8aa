"""Tests that run on rank 0 of the job that `inside.py` sets up. `test_jobs.py` starts it."""

import gc
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

import ggjit as gg
import ggjit.models
from ggjit.backends.mpi import messages
from ggjit.backends.mpi.cluster import Cluster
from ggjit.backends.mpi.link import Link
from ggjit.graph.op import OPS
from ggjit.runtime.compiler import build_plan
from ggjit.scheduler.options import CompileOptions
from ggjit.testing import SimulatedDevice, check_device, compare_devices
from ggjit.testing.oracle import error
from tests import plans
from tests.models.tiny import TinyLlama
from tests.mpi.inside import FOLDER, PROCESSES, SIMULATED_MEMORY, halves, own_negative

TWO = ["mpi:1", "mpi:2"]
T = gg.Dim("T", max=600)
RANDOM = np.random.default_rng(0)


def layers(count=4):
    """A graph, and the same in NumPy."""
    weights = RANDOM.standard_normal((count, 64, 64), np.float32) / 8
    y = gg.input("x", (T, 64))
    for number, weight in enumerate(weights):
        with gg.scope(f"layer.{number}"):
            y = y + gg.tanh(gg.linear(y, weight))

    def oracle(x):
        for weight in weights:
            x = x + np.tanh(x @ weight.T)
        return x.astype(np.float32)

    return y, oracle


def status(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


@pytest.fixture
def sent(monkeypatch):
    """The items that rank 0 sends from now on."""
    items, send = [], Link.send
    monkeypatch.setattr(Link, "send", lambda link, rank, some: (items.extend(some), send(link, rank, some)))
    return items


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    llama = TinyLlama(num_hidden_layers=4)
    return llama, ggjit.models.load(llama.save_gguf(tmp_path_factory.mktemp("tiny")), devices=TWO, balance=True)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The number of weights in a model of many small matrices, and its file."""
    llama = TinyLlama(num_hidden_layers=24, hidden_size=512, intermediate_size=1024, head_dim=128)
    return sum(array.size for array in llama.weights.values()), llama.save_gguf(tmp_path_factory.mktemp("large"))


def test_each_rank_is_a_device_that_describes_the_best_of_its_own():
    first, second, third = gg.start_mpi()
    assert [first, second, third] == [gg.device(f"mpi:{rank}") for rank in (1, 2, 3)] and gg.device().name == "cpu"
    assert first.description.startswith("cpu on ") and first.memory == gg.device("cpu").memory // 2
    assert (third.type, third.speed, third.memory) == ("gpu", 4, SIMULATED_MEMORY)
    assert all(device.latency > 0 and 0 < device.bandwidth < np.inf for device in (first, second, third))
    assert not first.supports_buffer_type(second.buffer_type)


def test_a_rank_gives_its_own_reason_for_refusing_a_node():
    node = gg.exp(gg.input("x", (3,)))
    assert gg.device("mpi:1").supports_op(node)
    assert gg.device("mpi:3").supports_op(node).reason == "exp is not among its ops"
    wide = gg.exp(gg.input("x", (3,), "float64"))
    assert gg.device("mpi:1").supports_op(wide).reason == gg.device("cpu").supports_op(wide).reason


def test_a_rank_runs_a_loop_and_its_gradient_natively():
    weight = gg.constant(RANDOM.standard_normal((64, 64), np.float32) / 8)

    def loss(xs):
        return gg.scan(lambda h, x: (gg.tanh(gg.linear(h, weight) + x), None), gg.sum(xs, 0) / T, xs)[0].sum()

    found, x = gg.grad(loss)(gg.input("x", (T, 64))), RANDOM.standard_normal((7, 64))
    plan = gg.compile(found, devices=["mpi:1"])
    assert {step.device.name for step in plan.steps} == {"mpi:1"}
    assert error(plan(x=x), gg.compile(found, devices=["reference"])(x=x)) < 1e-10


def test_a_llama_is_split_by_tensors_over_two_ranks(tmp_path):
    llama, tokens = TinyLlama(hidden_size=128, intermediate_size=256, head_dim=64), [1, 40, 77, 5, 200, 13]
    model = ggjit.models.load(llama.save_gguf(tmp_path), context=64, devices=TWO, balance="tensor")
    got = np.concatenate([model.logits(tokens[:5], all=True), model.logits(tokens[5:], all=True)])
    assert error(got, llama.logits(tokens).astype(np.float32)) < 1e-5
    total = sum(array.nbytes for array in llama.weights.values())
    for name in TWO:
        steps = [step for step in model.plan.steps if step.device.name == name]
        held = {x.base.source: x.base.max_bytes for step in steps for x in step.inputs if x.base.op == "constant"}
        assert 0.45 < sum(held.values()) / total < 0.55
        assert [node.shape[0] for step in steps for node in step.nodes if node.op == "attention"] == [2, 2]


@pytest.mark.parametrize("devices", [TWO, ["mpi:1", "cpu"], ["mpi:2", SimulatedDevice("gpu", speed=1), "mpi:1"]])
def test_a_balanced_plan_is_right_at_any_size_and_with_calls_in_flight(devices):
    y, oracle = layers(6)
    plan = gg.compile(y, devices=devices, balance=True)
    assert len({split.device for split in plan.splits}) == len(devices)
    inputs = [RANDOM.standard_normal((size, 64)) for size in (600, 0, 1, 300, 7, 600)]
    futures = [plan.submit({"x": x}) for x in inputs]
    for x, future in zip(inputs, futures, strict=True):
        assert error(future.result(), oracle(x)) < 1e-10 and error(plan(x=x), oracle(x)) < 1e-10


def test_a_rank_fuses_and_packs_as_its_device_does_alone_and_plans_share_the_weights():
    y, _ = layers()
    device = gg.device("mpi:1")
    remote, local = (gg.compile(y, devices=[name]) for name in ("mpi:1", "cpu"))
    assert [(step.kernel, len(step.nodes)) for step in remote.steps] == [("packed_float", 3)] * 4
    assert remote.steps[0].code() == local.steps[0].code()
    gc.collect()
    free, again = device.free_memory, gg.compile(y, devices=[device])
    assert free - device.free_memory == again.memory["mpi:1"] < sum(again.memory.values()) - again.memory["host"]
    packed = next(x for x in remote.steps[0].inputs if x.op == "constant")
    slot = plans.slot_of(remote, packed, remote.steps[0])
    assert (slot.buffer.get_tensor(packed, packed.max_bytes, slot.offset) == packed.numpy().ravel()).all()
    profile = remote.profile({"x": np.ones((600, 64))})
    assert [each.step for each in profile.steps] == list(remote.steps) and profile.seconds > 0


def test_a_plan_can_be_watched_node_by_node_and_step_by_step():
    y, oracle = layers(2)
    x, seen = RANDOM.standard_normal((5, 64)), []
    assert compare_devices(y, {"x": x}, "mpi:3") is None
    plan = build_plan(gg.Graph(y), CompileOptions(["mpi:1"], after_step=lambda _, number: seen.append(number)))
    assert error(plan(x=x), oracle(x)) < 1e-10 and seen == [0, 1]


def test_a_backend_can_be_driven_by_hand():
    device, x = gg.device("mpi:3"), gg.input("x", (T, 2))
    graph = gg.Graph(x[1:] + np.array([10, 20], np.float32))
    bindings = gg.alloc_tensors(graph, device.buffer_type)
    bindings.set(x, [[0, 0], [1, 2]], {"T": 2})
    with device.init_backend() as backend:
        backend.graph_compute(graph, bindings, {"T": 2})
        with pytest.raises(gg.DeviceError, match="mpi:3 cannot reach"):
            backend.graph_compute(graph, gg.alloc_tensors(graph, gg.device("mpi:1").buffer_type), {"T": 2})
    assert bindings.get(graph.outputs, {"T": 2}).tolist() == [[11, 22]]


@pytest.mark.parametrize("size", [0, 100, 65536, 65537, (16 << 20) + 1])
def test_bytes_go_to_a_rank_on_to_another_and_back(size):
    data = RANDOM.integers(256, size=size, dtype=np.uint8)
    first, second, third = (gg.device(name).buffer_type.alloc_buffer(size + 3) for name in ("mpi:1", *TWO))
    third.clear(7)
    first.set(data, 1)
    second.copy(first, size, 1, 3)
    third.copy(second, size, 3, 2)
    assert np.array_equal(third.get(), np.concatenate([[7, 7], data, [7]]))
    with pytest.raises(gg.BoundsError):
        first.set(data, 4)


def test_a_state_lives_on_a_rank_and_a_failed_call_names_the_rank_and_leaves_the_plan_usable():
    at = gg.input("at", (1,), "int32")
    with gg.on("mpi:1"):
        picked = gg.take(np.arange(4, dtype=np.float32), at + 1)
    with gg.on("mpi:2"):
        total = gg.state((1,))
        plan = gg.compile(gg.assign(total, total + picked), devices=TWO)
    total.set(10)
    assert plan(at=[1]) == 12
    with pytest.raises(gg.BoundsError, match=r"rank 1 on .*: take: index 4 is out of range"):
        plan(at=[3])
    assert total.numpy() == 12 and plan(at=[2]) == 15
    total.reset()
    assert total.numpy() == 0


def test_lack_of_memory_names_the_rank():
    x, device = gg.input("x", (512, 512)), gg.device("mpi:3")
    with pytest.raises(gg.OutOfMemoryError, match="on mpi:3"):
        gg.compile(gg.tanh(x), devices=[device])
    with pytest.raises(gg.OutOfMemoryError, match=r"rank 3 on .* cannot give"):
        device.buffer_type.alloc_buffer(SIMULATED_MEMORY + 1)
    with pytest.raises(gg.OutOfMemoryError, match=r"rank 1 on .*: cannot allocate"):  # what only the rank can find
        gg.device("mpi:1").run(messages.Allocate(0, 1 << 60)).wait()


def test_what_is_dropped_here_is_freed_there():
    for _ in range(4):
        gc.collect()
        gg.compile(gg.tanh(gg.input("x", (SIMULATED_MEMORY // 12,))), devices=["mpi:3"])


def test_the_thread_that_takes_answers_can_collect_garbage_while_another_waits_for_one(monkeypatch):
    device = gg.device("mpi:1")
    garbage, backend, x = [device.buffer_type.alloc_buffer(8)], device.init_backend(), gg.input("x", (2,))
    slot = gg.alloc_tensors([x], device.buffer_type)[x]
    gc.collect()
    free, settle = device.free_memory, Cluster._settle

    def collecting(cluster, *answer):
        garbage.clear()
        backend.close()  # as the finaliser of an interrupted plan does
        settle(cluster, *answer)

    backend.set_tensor_async(x, slot, np.zeros(8, np.uint8))
    monkeypatch.setattr(Cluster, "_settle", collecting)
    kept = device.buffer_type.alloc_buffer(3)
    assert device.free_memory == free + 8 - kept.size


def test_a_bad_option_is_the_ranks_error():
    with pytest.raises(gg.ArgumentError, match=r"rank 1 on .*: threads must be"):
        gg.compile(gg.input("x", (3,)) + 1, devices=["mpi:1"], threads=100_000)


def test_a_task_that_does_not_fit_what_it_is_given_fails_alone():
    device = gg.device("mpi:1")
    buffer = device.buffer_type.alloc_buffer(4)
    for task in (messages.Compute({}), messages.StoreBytes(0), messages.ReadBuffer(2, 3)):
        with pytest.raises(gg.Error, match="rank 1 on"):
            device.run(task, buffer.job).wait()
    assert buffer.get().tolist() == [0] * 4


def test_a_custom_op_runs_where_it_was_defined_before_the_start():
    @gg.custom_op(lambda x: x)
    def late(x, out):
        out[:] = x

    x = gg.input("x", (3,))
    low, high = gg.compile(halves(x, at=1.0), devices=["mpi:3"])(x=[0, 1, 2])
    assert low.tolist() == [0, 1, 1] and high.tolist() == [1, 1, 2]
    assert "defined after start_mpi" in gg.device("mpi:3").supports_op(late(x)).reason


def test_the_results_of_one_node_go_to_different_ranks_or_to_none():
    x = gg.input("x", (T, 3))
    with gg.on("mpi:1"):
        values, indices = gg.top_k(-x, 2)
        doubled, lowest = 2 * values, gg.top_k(x, 1, largest=False)[1]
    with gg.on("mpi:2"):
        following = indices + 1
    got = gg.compile((doubled, following, lowest), devices=TWO)(x=[[5, 3, 4]])
    assert [each.tolist() for each in got] == [[[-6, -8]], [[2, 3]], [[1]]]


def test_a_custom_op_and_a_built_in_one_of_its_name_stay_apart_on_another_rank():
    x = gg.input("x", (2,))
    own, built_in = gg.compile((own_negative(x), -x), devices=["mpi:1"])(x=[1, 2])
    assert own.tolist() == [201, 202] and built_in.tolist() == [-1, -2]


def test_a_device_can_look_into_a_constant_and_add_one_of_its_own():
    x, device = gg.input("x", (3,)), gg.device("mpi:3")
    assert [bool(device.supports_op(x**power)) for power in (5.0, 7.0)] == [True, False]
    plan = gg.compile(x**5.0, devices=[device])
    [step] = plan.steps
    assert step.kernel == "table of 500" and plan(x=[1, 2, 3]).tolist() == [1, 32, 243]
    slot = plans.slot_of(plan, step.inputs[-1], step)
    assert slot.buffer.get_tensor(step.inputs[-1], 2000, slot.offset).tolist() == list(range(500))


def test_a_model_is_divided_by_layers_and_its_calls_send_only_inputs_and_sizes(tiny, sent):
    llama, model = tiny
    scopes = [{node.scope for node in split.nodes if node.scope} for split in model.plan.splits]
    assert [len(each) for each in scopes] == [2, 2]
    model.reset()
    got = np.concatenate([model.logits([1, 40, 77], all=True), model.logits([5], all=True)])
    assert error(got, llama.logits([1, 40, 77, 5]).astype(np.float32)) < 1e-5
    tasks = [item.task for item in sent if isinstance(item, messages.RunTask)]
    assert {type(task).__name__ for task in tasks} <= {"WriteBuffer", "Compute", "ReadBuffer", "StoreBytes"}
    assert sum(task.data.size for task in tasks if isinstance(task, messages.WriteBuffer)) == 4 * 4 * 4


def test_two_ranks_work_on_a_long_prompt_at_the_same_time(tiny):
    llama, model = tiny
    tokens = RANDOM.integers(model.vocabulary, size=300).tolist()
    model.reset()
    (FOLDER / "meet").touch()
    try:
        got = np.concatenate([model.logits(tokens[:200], all=True), [model.logits(tokens[200:])]])
    finally:
        (FOLDER / "meet").unlink()
    assert (FOLDER / "1 is computing").exists() and (FOLDER / "2 is computing").exists()
    assert error(got, llama.logits(tokens)[[*range(200), -1]].astype(np.float32)) < 1e-5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_the_parent_goes_on():
    buffer = gg.device("mpi:1").buffer_type.alloc_buffer(1)
    if not (child := os.fork()):
        try:
            buffer.get()
        except gg.DeviceError as raised:
            os._exit("forked child" not in str(raised))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and buffer.get() == 0


def test_an_idle_rank_does_not_spin():
    def ticks():
        fields = (Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split() for process in PROCESSES)
        return np.array([int(each[11]) + int(each[12]) for each in fields])

    time.sleep(0.3)
    before = ticks()
    time.sleep(1)
    assert (ticks() - before < 0.1 * os.sysconf("SC_CLK_TCK")).all()


@pytest.mark.full
def test_rank_0_never_holds_the_model_and_each_other_rank_holds_its_share(large):
    count, path = large
    size = count * 34 / 32
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    before = status("VmRSS")
    model = ggjit.models.load(path, context=64, quantize="q8_0", devices=TWO, balance=True)
    model.logits([1, 2, 3])
    assert status("VmHWM") - before < size / 2
    shares = [sum(n for kind, n in model.plan.memory.items() if kind.startswith(f"{name} packed")) for name in TWO]
    assert all(0.4 * size < share < 0.6 * size for share in shares)


@pytest.mark.full
def test_the_conformance_cases_pass():
    """Elementwise ops all travel alike, and so do the many cases of `linear`."""
    ops = [name for name, op in OPS.items() if op.cases and not op.elementwise and name != "linear"]
    report = check_device("mpi:1", ops=[*ops, "add", "astype", "where"])
    assert report, report
    assert {each.op for each in report.passed} >= {"attention", "matmul", "update", "set_rows", "top_k", "conv2d"}
    assert all("float64" in each.case for each in report.unsupported), report.unsupported
