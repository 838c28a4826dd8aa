"""Ctrl-C stops a long call into NumPy, and what is abandoned harms nothing."""

import signal
import threading

import numpy as np
import pytest

from ggjit import linalg
from ggjit.backends.blas import batches, routines
from tests.linalg.running import assert_close, draw, plan_for


def replace_routine(monkeypatch, op, before):
    routine = routines.ROUTINES[op]

    def fill(*arguments):
        before()
        routine.fill(*arguments)

    monkeypatch.setitem(routines.ROUTINES, op, routine._replace(fill=fill))


def test_a_stack_stops_between_slabs(monkeypatch):
    x, calls = draw((3000, 3, 3)), []

    def interrupt_the_second():
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt

    replace_routine(monkeypatch, "inv", interrupt_the_second)
    plan = plan_for(linalg.inv, x, threads=1)
    with pytest.raises(KeyboardInterrupt):
        plan(x0=x)
    assert len(calls) == 2
    assert_close(plan(x0=x), np.linalg.inv(x))


def test_a_long_call_is_abandoned_and_then_writes_to_no_plan(monkeypatch):
    x, released, calls = draw((4, 4)), threading.Event(), []

    def abandon_the_first_until_its_result_would_be_read():
        calls.append([*batches._detached])
        if len(calls) == 1:
            signal.raise_signal(signal.SIGINT)
            released.wait(60)
        elif len(calls) == 3:
            released.set()
            with calls[0][0]:
                pass

    monkeypatch.setattr(batches, "LONG_CALL", 0)
    replace_routine(monkeypatch, "inv", abandon_the_first_until_its_result_would_be_read)
    plan = plan_for(lambda x: linalg.inv(linalg.inv(x)), x)
    with pytest.raises(KeyboardInterrupt):
        plan(x0=2 * x)
    assert batches._detached
    assert_close(plan(x0=x), x)
    assert not batches._detached


@pytest.mark.full
def test_a_process_that_abandons_a_real_factorisation_exits_cleanly(run_python):
    script = """
    import signal, threading
    from ggjit import linalg
    from ggjit.backends.blas import batches
    plan = gg.compile(linalg.svdvals(gg.input("x", (1200, 1200), "float64")))
    x = np.random.default_rng(0).random((1200, 1200))
    def interrupt():
        while not batches._detached:
            threading.Event().wait(0.001)
        signal.raise_signal(signal.SIGINT)
    threading.Thread(target=interrupt).start()
    try:
        plan(x=x)
    except KeyboardInterrupt:
        print(len(batches._detached))
    """
    assert run_python(script) == "1\n"
