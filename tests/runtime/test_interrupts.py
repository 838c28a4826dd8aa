"""Ctrl-C, at any moment, leaves no lock held and assigns all states or none."""

import contextlib
import functools
import gc
import itertools
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import ggjit as gg
from ggjit import discovery
from ggjit.backends.cpu import loop, pool
from ggjit.futures import Future
from ggjit.runtime.collector import with_fewer_collections
from ggjit.testing import SimulatedDevice
from ggjit.threads import for_each, shielded
from tests.runtime.interrupting import each_interruption, held_locks, on_another_thread


def counters(devices, size=3):
    states = [gg.state((size,)) for _ in range(3)]
    updates = []
    for state, device in zip(states, itertools.cycle(devices)):
        with gg.on(device):
            updates.append(gg.assign(state, state + gg.input("x", ())))
    return states, gg.compile(gg.input("x", ()) * 2, updates=updates, devices=devices, threads=2)


def values_of(states):
    return {float(value) for state in states for value in np.unique(state.numpy())}


@pytest.mark.parametrize(
    "names", [["cpu"], ["simulated", "cpu"], pytest.param(["reference"], marks=pytest.mark.full)], ids=" and ".join
)
def test_an_interrupted_call_assigns_all_states_or_none_and_holds_no_lock(names):
    states, plan = counters([SimulatedDevice("gpu") if name == "simulated" else name for name in names])
    x, outcomes = np.ones((), np.float32), set()
    plan(x=x)
    count = 1
    for _ in each_interruption(lambda: plan(x=x)):
        assert held_locks() == []
        [now] = values_of(states)
        outcomes.add(now - count)
        assert on_another_thread(lambda: plan(x=x)) == 2
        count = now + 1
        assert values_of(states) == {count}
    assert outcomes == {0, 1}


def test_an_interrupted_call_gives_the_pool_back():
    states, plan = counters(["cpu"], size=1 << 19)
    plan(x=1)
    assert pool._pool is not None
    for _ in each_interruption(lambda: plan(x=np.ones((), np.float32))):
        assert not pool._pool_user and len({state.numpy()[-1] for state in states}) == 1


def test_an_interrupted_submit_is_made_whole_or_not_at_all():
    states, plan = counters(["cpu"])
    plan.submit({"x": 1}).result()
    for _ in each_interruption(lambda: plan.submit({"x": np.ones((), np.float32)})):
        assert held_locks() == [] and len(values_of(states)) == 1
        assert on_another_thread(lambda: plan.submit({"x": 1}).result()) == 2


def test_an_interrupted_wait_leaves_a_future_unlocked():
    future = counters(["cpu"])[1].submit({"x": 1})
    future.result()
    for _ in each_interruption(lambda: (future.result(), future.done())):
        assert on_another_thread(future.result) == 2
    pending = Future()

    def wait_in_vain():
        with contextlib.suppress(TimeoutError):
            pending.result(timeout=0)

    for _ in each_interruption(wait_in_vain):
        assert not on_another_thread(pending.done)


def test_an_interrupted_use_of_a_state_holds_no_lock():
    [state, *_], _ = counters(["cpu"])
    for _ in each_interruption(lambda: (state.set(1), state.numpy(), state.reset())):
        assert held_locks() == []


@pytest.mark.parametrize("step", [197, pytest.param(41, marks=pytest.mark.full)])
def test_an_interrupted_compile_holds_no_lock_and_the_next_is_right(monkeypatch, tmp_path, step):
    monkeypatch.setenv("GGJIT_CACHE_DIR", str(tmp_path))
    sizes = itertools.count(16_000 + 100_000 * step, 8)

    def compile_a_new_kernel():
        return gg.compile(gg.input("x", (next(sizes),)) + 1, devices=["cpu"])

    compile_a_new_kernel()
    for _ in each_interruption(compile_a_new_kernel, step):
        assert held_locks() == []
    assert on_another_thread(lambda: gg.compile(gg.input("x", (2,)) + 1)(x=[1, 2])).tolist() == [2, 3]


def test_an_interrupted_compile_leaves_the_collector_and_the_pin_as_they_were():
    before, errors = gc.get_threshold(), []

    def keeping_errors(work):
        """A prompt keeps the last error too, and with it every frame that the error passed through."""
        try:
            work()
        except KeyboardInterrupt as error:
            errors.append(error)
            raise

    compile = functools.partial(gg.compile, gg.Graph(gg.input("x", (2,))), devices=["reference"])
    for work, step in [(compile, 11), (lambda: with_fewer_collections(list), 1)]:
        with gg.on("reference"):
            for _ in each_interruption(functools.partial(keeping_errors, work), step):
                assert gc.get_threshold() == before and gg.zeros(1).pin == "reference"


def test_llvm_and_numba_never_run_where_an_interrupt_could_land(run_python, tmp_path):
    script = """
    import gc, sys, llvmlite.binding
    gc.disable()  # the collector can run numba's finalisers on any thread
    files = set()
    sys.setprofile(lambda frame, *_: frame.f_code.co_name == "__init__" and files.add(frame.f_code.co_filename))
    print(gg.compile(gg.top_k(gg.input("x", (3,)), 3, largest=False)[1])(x=[3, 1, 2]))
    print([name for name in files if "/numba/" in name or "/llvmlite/binding/" in name])
    """
    assert run_python(script, GGJIT_CACHE_DIR=str(tmp_path)) == "[1 2 0]\n[]\n"


def test_a_module_can_compile_while_it_is_imported(run_python, tmp_path):
    (tmp_path / "eager.py").write_text("import ggjit as gg\ny = gg.compile(gg.input('x', (3,)) + 1)(x=[1, 2, 3])")
    assert run_python(f"import sys; sys.path.append({str(tmp_path)!r}); import eager; print(eager.y)") == "[2. 3. 4.]\n"


def test_no_shared_work_outlasts_an_interrupt():
    running = set()

    def work(item):
        if threading.get_ident() != threading.main_thread().ident:
            running.add(item)
            time.sleep(0.002)
            running.remove(item)
        else:
            time.sleep(0.001)

    for _ in each_interruption(lambda: for_each(range(4), work, threads=3)):
        assert not running
    for _ in each_interruption(lambda: shielded(lambda: work(0), finish=True)):
        assert not running


@pytest.mark.parametrize("build", [gg.argsort, lambda x: gg.top_k(x, 1 << 20)[1]], ids=["argsort", "top_k"])
def test_a_long_sort_returns_to_python_all_along(monkeypatch, build):
    x = np.random.default_rng(0).standard_normal(1 << 20, np.float32)
    plan = gg.compile(build(gg.input("x", x.shape)), devices=["cpu"], threads=1)
    turns, go_on = itertools.count(), loop.load().resume

    def resume(team):
        if next(turns) == 2:
            raise KeyboardInterrupt
        return go_on(team)

    monkeypatch.setattr(loop.load(), "resume", resume)
    with pytest.raises(KeyboardInterrupt):
        plan(x=x)
    assert np.array_equal(x[plan(x=x)][:: 1 if build is gg.argsort else -1], np.sort(x))


def test_a_backend_whose_import_was_interrupted_loads_the_next_time(run_python):
    script = """
    import sys, pytest
    from ggjit.backends import registry
    def interrupt(frame, event, _):
        if event == "return" and frame.f_code is registry.register_unverified_backend.__code__:
            raise KeyboardInterrupt
    sys.setprofile(interrupt)
    pytest.raises(KeyboardInterrupt, registry.automatic_devices)
    print(gg.compile(gg.input("x", ()) + 1)(x=1), registry.discovery.problems)
    """
    assert run_python(script) == "2.0 {}\n"


def test_a_plugin_whose_start_was_interrupted_starts_the_next_time(monkeypatch):
    handles = []

    def entry(name):
        def register():
            handles.append(gg.register_backend(name, list))
            if len(handles) == 2:
                raise KeyboardInterrupt

        return SimpleNamespace(
            name=name, value=name, load=lambda: SimpleNamespace(GGJIT_INTERFACE=1, register=register)
        )

    monkeypatch.setattr(discovery, "_loaded", set())
    monkeypatch.setattr(discovery, "_entry_points", lambda failures: [entry("first"), entry("second")])
    with pytest.raises(KeyboardInterrupt):
        gg.device("cpu")
    gg.device("cpu")
    for handle in handles:
        handle.undo()
    assert [handle.name for handle in handles] == ["first", "second", "second"]
