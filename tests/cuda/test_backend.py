"""Devices, buffers, streams and graphs, through the real cuda-bindings on a GPU or the double of the driver."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.cuda import driver
from ggjit.backends.cuda.driver import count_devices
from ggjit.backends.registry import UnavailableError, automatic_devices
from ggjit.buffers.bindings import Slot
from ggjit.testing.oracle import error
from tests import any_gpu
from tests.cuda.double import cublas

N = gg.Dim("n", max=1000)
X = gg.input("x", (N, 8))
TABLE = np.arange(80, dtype=np.float32).reshape(10, 8)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 8), np.float32)


def two_kernels(x):
    return gg.softmax(x * 2)


def softmax_of_twice(x):
    return np.exp(2 * x) / np.exp(2 * x).sum(-1, keepdims=True)


def test_gpus_are_listed_as_unverified_and_used_only_when_named(gpu, double):
    listed = [device for device in gg.devices() if device.name.startswith("cuda")]
    assert [device.name for device in listed] == ["cuda:0", "cuda:1", "cuda:2"]
    assert [device.kernel_target.capability for device in listed] == [80, 75, 90]
    assert gpu.description.startswith("Ampere double, sm_86, 40 multiprocessors; unverified on hardware")
    assert (gpu.type, gpu.memory, *vars(gpu.capabilities).values()) == ("gpu", 1 << 30, True, True, False)
    assert not set(listed) & set(automatic_devices())


def test_free_memory_is_the_drivers_within_the_budget(gpu, held):
    small = gg.device("cuda:0,memory=3MiB")
    held()
    before, buffer = gpu.free_memory, small.buffer_type.alloc_buffer(1 << 20)
    assert (before - gpu.free_memory, small.free_memory) == (buffer.size, 2 << 20)


def test_a_buffer_starts_as_zeros_and_keeps_within_its_bounds(gpu):
    buffer, data = gpu.buffer_type.alloc_buffer(100), np.arange(10, dtype=np.uint8)
    buffer.set(data, 90)
    assert buffer.get().tolist() == [0] * 90 + data.tolist()
    buffer.copy(buffer, 10, 90, 85)
    assert buffer.get(85).tolist() == [*data, *data[5:]]
    buffer.clear(7)
    assert set(buffer.get()) == {7} and gpu.buffer_type.alloc_buffer(0).get().size == 0
    for stray in (lambda: buffer.set(data, 91), lambda: buffer.get(99, 2), lambda: buffer.copy(buffer, 10, 0, 95)):
        with pytest.raises(gg.BoundsError):
            stray()


def test_memory_that_the_driver_refuses_is_a_clear_error(gpu, double):
    taken = gg.device("cuda:0,memory=1GiB").buffer_type.alloc_buffer(1 << 20)
    with pytest.raises(gg.OutOfMemoryError, match=r"cannot allocate 1,073,\S+ bytes on cuda:0.*OUT_OF_MEMORY"):
        gpu.buffer_type.alloc_buffer(gpu.memory - gpu.buffer_type.used - taken.size // 2)
    assert double.failures.pop()[0] == "cuMemAlloc"


def test_pinned_memory_lasts_as_long_as_a_view_of_it(gpu, held):
    before = held()
    view = gpu.host_buffer_type.alloc_buffer(64).memory[8:]
    assert held() != before and not view.any()
    del view
    assert held() == before


@pytest.mark.parametrize("other", ["cuda:0", "cuda:1", "cuda:2"])
def test_copies_are_asynchronous_and_an_event_orders_two_streams(gpu, double, other):
    tensor, data, out = gg.input("x", (4,), "int32"), np.arange(16, dtype=np.uint8), np.zeros(16, np.uint8)
    devices = gpu, gg.device(other)
    first, second = (device.init_backend() for device in devices)
    source, target = (Slot(device.buffer_type.alloc_buffer(512), 256) for device in devices)
    first.set_tensor_async(tensor, source, data)
    second.event_wait(first.event_record())
    second.cpy_tensor_async(tensor, source, target, 16)
    second.get_tensor_async(tensor, target, out)
    assert not out.any()
    second.event_record().synchronize()
    assert out.tolist() == data.tolist()
    assert double.calls["cuMemcpyDtoDAsync" if other == "cuda:0" else "cuMemcpyPeerAsync"] == 1
    assert (double.driver.gpus[0] in double.driver.gpus[int(other[-1])].peers) == (other == "cuda:2")


def test_a_call_is_one_launch_and_near_sizes_share_a_graph(gpu, calls):
    plan = gg.compile(two_kernels(X), devices=[gpu])
    plan(x=rows(600))
    for count in (600, 601, 700):
        calls.clear()
        assert error(plan(x=rows(count)), softmax_of_twice(rows(count))) < 1e-10
        assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (1, 0)
    assert calls["cuMemcpyHtoDAsync"] == 2  # the input and the sizes


def test_memory_levels_off_and_is_given_back(gpu, double, held):
    gg.compile(two_kernels(X), devices=[gpu])(x=rows(1))
    before = held()
    plan = gg.compile(two_kernels(X), devices=[gpu])
    for count in range(0, 200, 3):
        assert error(plan(x=rows(count)), softmax_of_twice(rows(count))) < 1e-10
    assert double.calls["cuGraphCreate"] < 12
    del plan
    assert held() == before


def test_a_graph_runs_by_hand_and_its_memory_outlives_its_owners(gpu):
    graph, out = gg.Graph([y := two_kernels(X)]), np.empty((5, 8), np.float32)
    with gpu.init_backend() as backend:
        bindings = gg.alloc_tensors(graph, gpu.buffer_type)
        bindings.set(X, rows(5), {"n": 5})
        backend.graph_compute(graph, bindings, {"n": 5})
        backend.get_tensor_async(y, bindings[y], out.reshape(-1).view(np.uint8))
        del bindings
    assert error(out, softmax_of_twice(rows(5))) < 1e-10


def test_a_plan_spans_two_gpus_and_the_cpu(needs_gpus, calls):
    needs_gpus("cuda:2")
    y = X
    for name in ("cuda:0", "cuda:2", "cpu", "cuda:1"):
        with gg.on(name):
            y = y * 2
    plan = gg.compile(y)
    futures = [plan.submit({"x": rows(count)}) for count in range(1, 9)]
    assert all(np.array_equal(each.result(), 16 * rows(count)) for count, each in enumerate(futures, 1))
    assert calls["cuMemcpyPeerAsync"] == 8


def test_threads_compute_on_plans_of_their_own(gpu):
    def compute(count):
        return error(gg.compile(two_kernels(X), devices=[gpu])(x=rows(count)), softmax_of_twice(rows(count)))

    with ThreadPoolExecutor(4) as threads:
        assert max(threads.map(compute, range(1, 13))) < 1e-10


def test_another_thread_may_synchronise_the_context_at_any_moment(gpu, use_cublas, calls, monkeypatch):
    """As PyTorch does. While a stream is captured, that would fail and spoil the capture."""
    use_cublas(12)
    x, weights = np.tile(rows(300), 32), np.eye(256, dtype=np.float32)
    y = two_kernels(gg.linear(gg.input("x", (N, 256)) * 1.5 - 0.5 * gg.input("x", (N, 256)), weights))
    plan, attempt, statuses = gg.compile(y, devices=[gpu]), driver.attempt, set()

    def synchronise():
        attempt("cuCtxPushCurrent", gpu.gpu.context.handle)
        statuses.add(int(attempt("cuCtxSynchronize")[0]))
        attempt("cuCtxPopCurrent")

    with ThreadPoolExecutor(1) as other:
        monkeypatch.setattr(driver, "attempt", lambda *call: other.submit(synchronise).result() or attempt(*call))
        results = [plan(x=x[:count]) for count in (300, 299)]
        monkeypatch.setattr(driver, "attempt", attempt)
    assert all(error(each, softmax_of_twice(x[: len(each)])) < 1e-10 for each in results)
    assert statuses == {0} and (calls["cublasGemmEx"], calls["cuGraphCreate"], calls["cuGraphLaunch"]) == (2, 2, 4)


def test_state_lives_on_the_gpu_between_calls(gpu):
    total = gg.state((8,))
    plan = gg.compile(gg.assign(total, total + gg.input("x", (8,))), devices=[gpu])
    total.set(TABLE[1])
    assert [plan(x=TABLE[0]) for _ in range(2)][-1].tolist() == total.numpy().tolist() == [*TABLE[1] + 2 * TABLE[0]]


def test_an_index_that_is_computed_is_checked_and_the_plan_goes_on(gpu):
    plan = gg.compile(gg.take(TABLE, gg.input("i", (2,), "int32") * 2, axis=0), devices=[gpu])
    with pytest.raises(gg.BoundsError, match=r"take.*14"):
        plan(i=[0, 7])
    assert np.array_equal(plan(i=[4, -1]), TABLE[[8, -2]])


@pytest.mark.full
@pytest.mark.parametrize("route", ["cuda:0", "cuda:0 cpu", "cuda:0 cuda:2", "cuda:0 cuda:2 cuda:0"])
def test_no_state_is_written_after_a_bad_index(needs_gpus, route):
    needs_gpus(*route.split())
    any_gpu.check_that_nothing_is_written_after_a_bad_index(*route.split())


def test_a_profile_times_each_step_and_a_step_shows_its_code(gpu):
    plan = gg.compile(two_kernels(X), devices=[gpu])
    report = str(plan.profile({"x": rows(9)}))
    assert all(step.kernel in report for step in plan.steps)
    assert "ptx_kernel" in plan.steps[0].code()
    assert f".target sm_{gpu.kernel_target.capability}" in plan.steps[0].code("assembly")


@pytest.mark.full
def test_a_forked_child_is_told_to_spawn(double, run_python):
    script = """
    import gc, os
    from tests.cuda import double
    with double.install().present():
        plan = gg.compile(gg.input("x", (2,)) * 2, devices=["cuda:0"])
        if not os.fork():
            try:
                plan(x=[1, 2])
            except gg.DeviceError as error:
                print(error, flush=True)
            del plan
            gc.collect()
            os._exit(0)
        os.wait()
        print(plan(x=[1, 2]))
    """
    assert run_python(script) == "cuda:0 cannot be used in a forked child; start processes with 'spawn'\n[2. 4.]\n"


def use_every_function(double):
    """On devices of its own, so that nothing is loaded or known beforehand."""
    from ggjit.backends.cuda.device import _device

    count_devices()
    first, second = _device.__wrapped__(0), _device.__wrapped__(2)
    double.driver.gpus[2].peers.clear()
    state, q = gg.state((1, 16, 128), "float16"), gg.input("q", (1, 9, 128), "float16")
    with gg.on(first):
        y = gg.attention(q, state, state) + gg.linear(gg.input("x", (256, 256)), np.ones((128, 256)))[:9]
    with gg.on(second):
        y = gg.assign(total := gg.state(y.shape), y + total)
    with gg.on("cpu"):
        y = y * 2
    inputs = {"q": np.ones(q.shape), "x": np.ones((256, 256))}
    plan = gg.compile(y, devices=[first, second, "cpu"])
    assert (plan(**inputs) == 512).all()
    plan.profile(inputs)


SOURCE = "".join(path.read_text() for path in (Path(gg.__file__).parent / "backends/cuda").glob("*.py"))
FUNCTIONS = sorted(set(re.findall(r'"(cu(?:blas)?[A-Z]\w+)"', SOURCE)))
RELEASES = [name for name in FUNCTIONS if re.search("Destroy|Free|Unload", name)]


def test_every_function_in_the_source_is_called_through_the_real_bindings(double, held):
    cublas.provide(double, 12)
    use_every_function(double)
    held()
    assert sorted(double.calls) == [name for name in FUNCTIONS if name != "cuGetErrorString"]


@pytest.mark.full
@pytest.mark.parametrize("function", sorted({*FUNCTIONS} - {*RELEASES, "cuGetErrorString", "cublasGetProperty"}))
@pytest.mark.long
def test_a_failure_of_any_function_is_an_error_that_names_it(double, held, function):
    cublas.provide(double, 12)
    held()
    double.sabotage[function] = "INVALID_VALUE"
    with pytest.raises((gg.DeviceError, UnavailableError), match=f"{function} failed with \\w+_INVALID_VALUE"):
        use_every_function(double)
    held()
    assert double.failures.pop()[0] == function
