"""A child that is forked at any moment computes, on whole states."""

import os

import pytest

from tests.models.tiny import TinyLlama

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")

PRELUDE = """
import itertools, os, signal, sys, threading
from ggjit import locks

def in_child(check):
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(0 if check() else 1)
    assert os.waitpid(child, 0)[1] == 0

def values_of(states):
    return set(np.concatenate([state.numpy().ravel() for state in states]).tolist())

def while_paused_at_each_moment(work, step=1):
    '''Stops another thread at each call and return of `work` in turn, and yields while it is stopped.'''
    paused, go_on = threading.Semaphore(0), threading.Semaphore(0)
    moments, finished = itertools.count(), []
    def profile(*_):
        if next(moments) % step == 0:
            paused.release()
            go_on.acquire()
    def run():
        sys.setprofile(profile)
        work()
        sys.setprofile(None)
        finished.append(True)
        paused.release()
    threading.Thread(target=run, daemon=True).start()
    while paused.acquire() and not finished:
        yield
        go_on.release()
"""


def test_a_child_finds_all_states_assigned_or_none(run_python):
    script = """
locks._FORK_WAIT_SECONDS = 0  # as if the call were too long to wait for
states = [gg.state((3,)) for _ in range(3)]
plan = gg.compile(gg.input("x", ()) + 1, updates=[gg.assign(state, state + 1) for state in states], devices=["cpu"])
x = np.ones((), np.float32)
plan(x=x)
def check():
    before = values_of(states)
    return len(before) == 1 and plan(x=x) == 2 and values_of(states) == {before.pop() + 1}
print(len([in_child(check) for _ in while_paused_at_each_moment(lambda: plan(x=x))]) > 20)
"""
    assert run_python(PRELUDE + script) == "True\n"


def test_a_fork_waits_for_a_call_that_writes_rows_in_place(run_python):
    script = """
locks._FORK_WAIT_SECONDS = 60
states, x = [gg.state((300, 1000)) for _ in range(3)], gg.input("x", ())
plan = gg.compile(x + 1, updates=[gg.set_rows(state, np.arange(300), x) for state in states], devices=["cpu"])
def keep_calling():
    for value in itertools.count():
        plan(x=value % 1000)
threading.Thread(target=keep_calling, daemon=True).start()
for _ in range(10):
    in_child(lambda: np.ptp([state.numpy() for state in states]) == 0)
"""
    run_python(PRELUDE + script)


def test_a_child_forked_in_a_callback_finishes_the_call(run_python):
    script = """
state, children = gg.state(()), []
def fork_once(node, read):
    children or children.append(os.fork())
gg.compile(gg.input("x", ()) + 1, updates=gg.assign(state, state + 1), callback=fork_once)(x=1)
assert state.numpy() == 1
print(os.waitpid(children[0], 0)[1] if children[0] else "child", flush=True)
"""
    assert run_python(PRELUDE + script) == "child\n0\n"


def test_a_child_generates_though_another_thread_was_generating(run_python, tmp_path):
    script = f"""
from ggjit.models import load
locks._FORK_WAIT_SECONDS = 0
model = load({str(TinyLlama().save_gguf(tmp_path))!r}, devices=["cpu"])
def generate():
    return "".join(model.generate("the river", max_tokens=2, temperature=0))
want = generate()
print(len([in_child(lambda: generate() == want) for _ in while_paused_at_each_moment(generate, step=41)]) > 5)
"""
    assert run_python(PRELUDE + script, timeout=300) == "True\n"


def test_a_child_compiles_though_another_thread_was_compiling(run_python):
    script = """
def compute():
    return gg.compile(gg.tanh(gg.input("x", (3,))) + 1, devices=["cpu"])(x=[0, 0, 0]).tolist() == [1, 1, 1]
compute()
def compile_another():
    gg.compile(gg.input("x", (3,)) + 1, devices=["reference"])
print(len([in_child(compute) for _ in while_paused_at_each_moment(compile_another, step=37)]) > 5)
"""
    assert run_python(PRELUDE + script, timeout=300) == "True\n"
