"""The native loop and its threads. Whatever could crash or hang runs in a process of its own."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import ggjit as gg
from ggjit.threads import for_each
from tests.platforms import needs_fork, not_on_windows

MODEL = """
random = np.random.default_rng(0)
def make(layers=4, rows=256, **options):
    w = gg.quantize(np.random.default_rng(0).standard_normal((256, 256)) / 16, "q8_0")
    y = gg.input("x", (gg.Dim("rows", max=rows), 256))
    for _ in range(layers):
        y = gg.tanh(gg.linear(gg.rms_norm(y), w))
    return gg.compile((y, gg.sum(y)), devices=["cpu"], **options)
x = random.standard_normal((256, 256), np.float32)
def same(a, b):
    return all(map(np.array_equal, a, b))
"""
namespace = {"np": np, "gg": gg}
exec(MODEL, namespace)
make, X, same = namespace["make"], namespace["x"], namespace["same"]


def test_the_thread_count_does_not_change_a_bit():
    plans = [make(threads=threads) for threads in (1, 2, 3, 8)]
    for rows in (256, 1, 37) * 5:
        first, *others = (plan(x=X[:rows]) for plan in plans)
        assert all(same(first, other) for other in others)


@not_on_windows("it slows the loop with usleep")
def test_a_thread_may_lose_its_cpu_while_it_deals_out_a_row(run_python, tmp_path):
    # The dealer sleeps before it deals an empty range. The other threads are slow and, like ones that are late from
    # the row before, do not wait for its signal. So they can end a row of two chunks, and deal out the next.
    script = """
import ctypes, faulthandler
from ggjit.backends.cpu import loop
from ggjit.kernels.jit.values import I32

store, replace, imports = loop._SharedWords.__setitem__, loop._SharedWords.replace, loop._imports()
def store_late(record, field, value):
    if field is loop.Seat.RANGE:
        record._b.call("nap", I32, ((value & 0xFFFFFFFF) == value >> 32).select(3000, 0).to(I32))
    store(record, field, value)
def claim_slowly(record, *arguments):
    claimed = replace(record, *arguments)
    record._b.call("nap", I32, record._b.constant(I32, 1000))
    return claimed
def _wait(b, thread, epoch, deadline):
    b.call("nap", I32, b.constant(I32, 20))
loop._imports = lambda: imports | {"nap": ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value}
loop._SharedWords.__setitem__, loop._SharedWords.replace = store_late, claim_slowly
loop._PARTS[loop._PARTS.index(loop._wait)] = _wait

y = gg.input("x", (2, 32768))
for _ in range(8):
    y = gg.softmax(gg.softmax(y).reshape(16, -1)).reshape(2, -1)
x = np.random.default_rng(0).standard_normal(y.shape, np.float32)
alone, team = (gg.compile(y, devices=["cpu"], threads=threads) for threads in (1, 3))
faulthandler.dump_traceback_later(60, exit=True)
assert np.array_equal(team(x=x), alone(x=x))
"""
    run_python(script, GGJIT_CACHE_DIR=str(tmp_path))


def test_python_threads_share_one_plan_or_use_their_own():
    shared, own = make(threads=2), [make(threads=2) for _ in range(4)]
    want = {rows: shared(x=X[:rows]) for rows in (1, 50, 256)}

    def work(number):
        return all(same(plan(x=X[:rows]), want[rows]) for rows in [*want] * 8 for plan in (shared, own[number]))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


def test_a_call_runs_no_python_per_node_and_allocates_only_its_result():
    def python_calls(plan):
        calls = []
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_filename) if event == "call" else None)
        plan(x=X[:2])  # a size that the plan has not seen
        sys.setprofile(None)
        assert not any("llvmlite" in name for name in calls)
        return len(calls)

    short, long = make(layers=2, threads=1), make(layers=40, threads=1)
    short(x=X), long(x=X)
    assert python_calls(short) == python_calls(long)
    tracemalloc.start()
    long(x=X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert X.nbytes <= peak < X.nbytes + 8192


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_call_and_the_next_is_right(run_python, threads):
    # The state counts the layers that ran, so this needs no clock to show that the call stopped early.
    script = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
w, done = gg.constant(np.eye(512), "float32"), gg.state((300, 1))
y, version = gg.input("x", (gg.Dim("rows", min=1, max=4096), 512)), done
for layer in range(300):
    y = y @ w
    version = gg.set_rows(version, [layer], y[:1, :1])
    y = y * version[layer]
plan = gg.compile(y, updates=version, devices=["cpu"], threads={threads})
x = np.ones((4096, 512), np.float32)
try:
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    plan(x=x)
except KeyboardInterrupt:
    assert done.numpy().sum() < 100
    assert (plan(x=x[:40]) == 1).all() and done.numpy().sum() == 300
    print("stopped")
"""
    assert run_python(script) == "stopped\n"


@needs_fork
def test_parent_and_child_both_compute_after_a_fork(run_python):
    script = """
import multiprocessing, threading
plan = make(threads=2)
want = plan(x=x)
stop = threading.Event()
def keep_busy():
    size = 0
    while not stop.is_set():
        plan(x=x)
        size += 1
        gg.compile(gg.input("x", (size,)) + 1, devices=["cpu"])
busy = threading.Thread(target=keep_busy)
busy.start()
def child():
    assert same(plan(x=x), want) and same(make(threads=3)(x=x), want)
for _ in range(4):
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
stop.set()
busy.join()
print(same(plan(x=x), want))
"""
    assert run_python(MODEL + script) == "True\n"


def test_exit_is_clean_with_owners_collected_and_a_daemon_thread_computing(run_python):
    script = """
import gc, threading
plan = make(threads=4)
want = plan(x=x)
make(threads=2)
gc.collect()
def forever():
    while True:
        plan(x=x)
threading.Thread(target=forever, daemon=True).start()
print(same(plan(x=x), want))
"""
    assert run_python(MODEL + script) == "True\n"


@needs_fork
def test_a_child_compiles_though_another_thread_was_in_llvmlite_at_the_fork(run_python):
    script = """
import os, signal, threading, time
from llvmlite.binding import ffi
make(layers=0)
inside = threading.Event()
def use_llvmlite():
    with ffi.lib._lock:
        inside.set()
        time.sleep(0.2)
threading.Thread(target=use_llvmlite).start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(100)
    make(layers=1)
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert run_python(MODEL + script) == "0\n"


def test_a_thread_that_outlives_the_main_one_packs_weights_and_computes(run_python):
    script = """
import threading
def serve():
    threading.main_thread().join()
    y = gg.input("x", (300, 2048)) @ gg.constant(np.ones((2048, 2048), np.float32))
    for device in ("cpu", "blas"):
        print(gg.compile(y, devices=[device], threads=2)(x=np.ones((300, 2048))).min())
threading.Thread(target=serve).start()
"""
    assert run_python(script) == "2048.0\n" * 2


def test_the_caller_does_all_the_work_if_no_thread_can_be_started(monkeypatch):
    want = make(threads=1)(x=X)
    monkeypatch.setattr("threading.Thread.start", Mock(side_effect=RuntimeError("can't start new thread")))
    monkeypatch.setattr("_thread.start_new_thread", Mock(side_effect=RuntimeError("can't start new thread")))
    plan, done = make(threads=64), []
    assert same(plan(x=X), want)
    assert all(same(plan.submit({"x": X}).result(timeout=0), want) for _ in range(2))
    for_each(range(5), done.append, threads=3)
    assert done == [0, 1, 2, 3, 4]


def test_an_error_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        for_each(range(-5, 5), lambda number: 1 / number, threads=3)


def test_an_idle_pool_sleeps(run_python):
    script = """
import psutil, threading, time
make(threads=4)(x=x)
workers = [thread.native_id for thread in threading.enumerate() if thread.name.startswith("ggjit")]
def cpu_times():
    time.sleep(0.1)
    return [thread for thread in psutil.Process().threads() if thread.id in workers]
while cpu_times() != cpu_times():
    pass
print(len(workers))
"""
    assert run_python(MODEL + script) == "3\n"


@pytest.mark.full
@pytest.mark.long
def test_memory_levels_off_over_many_lengths_and_many_plans(run_python):
    script = """
import gc
def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * 4096
plan = make(threads=2)
def churn(sizes):
    for size in sizes:
        plan(x=x[: size % 256])
        make(layers=1)(x=x)
        gg.compile(gg.input("x", (size,)) + 1, devices=["cpu"])
churn(range(1, 400))
before = resident()
churn(range(400, 1000))
print(resident() - before)
"""
    assert int(run_python(MODEL + script, timeout=600)) < 16 << 20
