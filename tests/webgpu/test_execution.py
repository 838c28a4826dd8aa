import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgpu

import ggjit as gg
from ggjit.backends.webgpu import pipelines, submissions
from ggjit.runtime.compiler import CompileOptions, build_plan
from ggjit.testing.oracle import error
from tests import any_gpu
from tests.random_graphs import RandomGraph

pytestmark = pytest.mark.full

ROWS = gg.Dim("rows", max=9)


def counted(device, work):
    before = device.connection.counts.copy()
    work()
    return device.connection.counts - before


def test_a_software_adapter_is_listed_but_used_only_when_named(gpu):
    assert gpu in gg.devices() and "software" in gpu.description and gpu.api == "Vulkan"
    y = gg.softmax(gg.input("x", (512, 4096)))
    assert gpu not in [split.device for split in gg.compile(y).splits]


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_with_views_and_state_match_numpy(gpu, plain_gpu, seed):
    subject = RandomGraph(seed)
    options = CompileOptions(devices=[plain_gpu if seed % 2 else gpu], precision="exact", fuse=seed < 3)
    subject.check(build_plan(subject.graph, options))


def test_a_short_split_is_one_submission_with_bind_groups_that_are_made_once(gpu, monkeypatch):
    x = gg.input("x", (ROWS, 8))
    plan = gg.compile(gg.softmax(gg.rms_norm(x + 1)), devices=[gpu])
    plan(x=np.ones((2, 8)))
    for name in ("create_bind_group", "create_compute_pipeline"):
        monkeypatch.setattr(gpu.connection.native, name, None)
    for call, rows in enumerate((9, 9, 9, 9, 1, 9)):
        value = np.random.default_rng(call).standard_normal((rows, 8), np.float32)
        counts = counted(gpu, lambda value=value: plan(x=value))
        assert (counts["dispatches"], counts["submissions"], counts["downloaded"]) == (1, 2, value.nbytes)
        assert error(plan(x=value), gg.softmax(gg.rms_norm(gg.constant(value, "float32") + 1)).numpy()) < 1e-10


@pytest.mark.parametrize("seed", range(4, 7))
def test_random_graphs_match_numpy_when_every_dispatch_is_cut_into_single_workgroups(gpu, monkeypatch, seed):
    monkeypatch.setattr(submissions, "MOST_SECONDS", 1e-12)
    subject = RandomGraph(seed)
    subject.check(build_plan(subject.graph, CompileOptions(devices=[gpu], precision="exact")))


def test_a_long_split_is_cut_by_its_work_at_the_live_sizes(gpu, monkeypatch):
    monkeypatch.setattr(submissions, "MOST_SECONDS", 1e-4)
    rows, total = gg.Dim("rows", max=400), gg.state((100_000,))
    x, weights = gg.input("x", (rows, 256)), np.random.default_rng(0).standard_normal((256, 256), np.float32)
    plan = gg.compile(gg.linear(x, weights), devices=[gpu])
    counts = {}
    for count in (1, 400, 1):
        value = np.random.default_rng(count).standard_normal((count, 256), np.float32)
        assert error(plan(x=value), value @ weights.T) < 1e-10
        counts[count] = counted(gpu, lambda value=value: plan(x=value))["submissions"]
    assert counts[1] == 2 and counts[400] > 8
    assert len(plan.profile({"x": np.ones((400, 256))}).steps) == 1

    increment = gg.compile(gg.assign(total, total + 1), devices=[gpu])  # a workgroup that ran twice would show
    assert [set(increment()) for _ in range(3)] == [{1}, {2}, {3}]
    assert counted(gpu, increment)["dispatches"] > 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("binding_bytes", [1 << 27, 1 << 12])
def test_views_that_overlap_and_work_in_place_share_a_binding(gpu_with, dtype, binding_bytes):
    def compute(x):
        y = x + 1
        return (y[700:] - y[:-700]) * y[300:-400] + y[::-1][700:]

    value = (np.arange(2000) % 23).astype(dtype)
    plan = gg.compile(compute(gg.input("x", (2000,), dtype)), devices=[gpu_with(binding_bytes=binding_bytes)])
    assert np.array_equal(plan(x=value), compute(value))


def test_plans_share_pipelines(gpu, monkeypatch):
    def run():
        return gg.compile(gg.tanh(gg.input("x", (7, 3))), devices=[gpu])(x=np.zeros((7, 3)))

    run()
    gc.collect()
    monkeypatch.setattr(pipelines, "Pipeline", None)
    assert not run().any()


@pytest.mark.parametrize("subgroup", [4, 32])
def test_shuffles_are_used_only_if_the_adapter_has_the_lanes_that_they_expect(gpu_with, subgroup):
    """Lavapipe's subgroups have 16 lanes at most."""
    plan = gg.compile(gg.sum(gg.input("x", (1000,))), devices=[gpu_with(subgroup=subgroup)])
    (step,) = plan.steps
    assert plan(x=np.arange(1000)) == 499_500
    assert ("subgroupShuffleXor" in step.code()) == (subgroup == 4)


def test_what_the_device_refuses_goes_to_the_cpu_with_the_reason(gpu):
    x = gg.input("x", (5,))
    with gg.on(gpu):
        y = gg.relu(x)
    plan = gg.compile(gg.argsort(y), devices=[gpu, "cpu"])
    assert plan(x=[1, -2, 3, 0, 1]).tolist() == [1, 3, 0, 4, 2]
    assert "no webgpu kernel is registered for argsort" in plan.steps[-1].candidates[0].reason


def test_tensors_pass_between_two_devices_and_the_cpu(gpu, plain_gpu):
    other = plain_gpu._variant(1 << 20, {})
    other.name = "webgpu:1"
    value = gg.input("x", (ROWS, 3), "float16")
    for device in (gpu, other, "cpu", other, gpu):
        with gg.on(device):
            value = value * 2 + 1
    plan = gg.compile(value, devices=[gpu, other, "cpu"])
    assert len(plan.splits) == 5
    futures = [plan.submit({"x": np.full((rows, 3), rows)}) for rows in range(10)]
    assert [future.result().tolist() for future in futures] == [[[32 * n + 31] * 3] * n for n in range(10)]


def test_threads_share_an_adapter(either_gpu):
    def count(start):
        total = gg.state((3,))
        plan = gg.compile(gg.assign(total, total + gg.input("x", (3,))) * 1, devices=[either_gpu])
        total.set(start)
        return [(plan(x=[1, 1, 1])[0], total.numpy()[0]) for _ in range(10)]

    count(0)  # one thread compiles, since the test's translator serves one at a time
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(8))) == [[(n + i, n + i) for i in range(1, 11)] for n in range(8)]


def test_a_computed_index_is_checked_and_the_plan_goes_on(either_gpu):
    cache, at = gg.state((4, 2)), gg.input("at", (2,), "int32")
    rows = gg.take(np.arange(6, dtype="f").reshape(3, 2), gg.input("from", (2,), "int32") + 1, axis=0)
    plan = gg.compile(rows, updates=[gg.set_rows(cache, at * 2, rows)], devices=[either_gpu])
    for _ in range(2):
        with pytest.raises(
            gg.BoundsError, match="set_rows: index 4 is out of range; it must be at least 0 and below 4"
        ):
            plan(at=[0, 2], **{"from": [0, 1]})
        assert not cache.numpy().any()
    with pytest.raises(gg.BoundsError, match="take: index -4 is out of range; it must be at least -3 and below 3"):
        plan(at=[0, 1], **{"from": [0, -5]})
    assert plan(at=[1, 1], **{"from": [0, 1]}).tolist() == [[2, 3], [4, 5]]
    assert cache.numpy()[2].tolist() == [4, 5]


@pytest.mark.parametrize("route", ["gpu", "gpu cpu", "gpu other", "gpu other gpu"])
def test_no_state_is_written_after_a_bad_index(gpu, route):
    devices = {"gpu": gpu, "cpu": "cpu", "other": gpu._variant(1 << 20, {})}
    devices["other"].name = "webgpu:1"
    any_gpu.check_that_nothing_is_written_after_a_bad_index(*map(devices.get, route.split()))


def test_a_tensor_past_one_binding_and_a_dispatch_past_65535_workgroups(plain_gpu):
    rows, width = 33_000, 1025
    assert 4 * rows * width > plain_gpu.limits["max-storage-buffer-binding-size"]
    assert rows * width > 65_535 * plain_gpu.kernel_target.tuning.threads
    table = gg.input("x", (rows, 1), "int32") * width + gg.input("y", (width,), "int32")
    plan = gg.compile((table, gg.take(table, [0, -1], axis=0)), devices=[plain_gpu])
    whole, ends = plan(x=np.arange(rows)[:, None], y=np.arange(width))
    assert np.array_equal(whole.reshape(-1), np.arange(rows * width, dtype=np.int32))
    assert np.array_equal(ends, whole[[0, -1]])


def test_a_chain_or_a_concat_with_more_operands_than_bindings(gpu_with):
    parts = [gg.input(f"x{n}", (3,)) for n in range(12)]
    plan = gg.compile((sum(parts[1:], parts[0]), gg.concat(parts)), devices=[gpu_with(bindings=8)])
    total, joined = plan(**{f"x{n}": [n] * 3 for n in range(12)})
    assert total.tolist() == [66] * 3 and joined.tolist() == np.repeat(range(12), 3).tolist()


def test_a_graph_runs_by_hand_with_no_scheduler(gpu):
    x = gg.input("x", (50_000,))
    graph = gg.Graph(total := gg.sum(doubled := x * 2))
    bindings = gg.alloc_tensors(graph, gpu.buffer_type)
    bindings.set(x, np.ones(50_000))
    with gpu.init_backend() as backend:
        backend.graph_compute(graph, bindings)
        backend.event_record().synchronize()
        assert (bindings.get(total), bindings.get(doubled)[-1]) == (100_000, 2)
        with pytest.raises(gg.DeviceError, match="webgpu:0 cannot reach"):
            backend.graph_compute(graph, gg.alloc_tensors(graph, gg.device("cpu").buffer_type))


def test_each_step_is_timed_and_shows_its_code(gpu):
    plan = gg.compile(gg.softmax(gg.rms_norm(gg.input("x", (ROWS, 8)) + 1), 0), devices=[gpu])
    steps = plan.profile({"x": np.ones((4, 8))}).steps
    assert [list(step.launches) for step in steps] == [["loop"], ["loop"]]
    assert all(step.seconds > 0 and "@compute" in step.step.code() for step in steps)


def test_a_lost_device_is_a_clear_error_and_the_cpu_goes_on(gpu, run_python):
    script = """
    import logging
    logging.disable()
    y, state = gg.input("x", (3,)) + 1, gg.state((3,))
    plan = gg.compile(y + state, devices=["webgpu:0"])
    for _ in range(3):
        plan(x=[1, 2, 3])
    gg.device("webgpu:0").connection.native.destroy()
    for work in (lambda: plan(x=[1, 2, 3]), state.numpy, state.reset, lambda: gg.compile(y, devices=["webgpu:0"])):
        try:
            work()
        except gg.DeviceError as error:
            print(str(error).split(",")[0])
    print(gg.compile(y)(x=[1, 2, 3]))
    """
    assert run_python(script).splitlines() == ["webgpu:0 was lost"] * 4 + ["[2. 3. 4.]"]


def test_ctrl_c_in_a_wait_leaves_the_plan_and_its_state_working(either_gpu, monkeypatch):
    state = gg.state((3,))
    plan = gg.compile(gg.input("x", (3,)) + state, devices=[either_gpu])
    wait = wgpu.GPUPromise.sync_wait

    def interrupted(promise):
        monkeypatch.setattr(wgpu.GPUPromise, "sync_wait", wait)
        raise KeyboardInterrupt

    for work in (lambda: plan(x=[7, 7, 7]), state.numpy):
        monkeypatch.setattr(wgpu.GPUPromise, "sync_wait", interrupted)
        with pytest.raises(KeyboardInterrupt):
            work()
        state.set(1)
        assert plan(x=[1, 2, 3]).tolist() == [2, 3, 4]


def test_a_forked_child_is_told_to_spawn_and_computes_on_the_cpu(gpu, run_python):
    script = """
    import os
    y = gg.input("x", (1,)) + 1
    plan = gg.compile(y, devices=["webgpu:0"])
    plan(x=[1])
    if not (child := os.fork()):
        try:
            plan(x=[1])
        except gg.DeviceError as error:
            print("'spawn'" in str(error), gg.compile(y)(x=[2]), flush=True)
        os._exit(0)
    print(os.waitpid(child, 0)[1], plan(x=[3]))
    """
    assert run_python(script) == "True [3.]\n0 [4.]\n"
