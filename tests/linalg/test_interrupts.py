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
    x, released = draw((4, 4)), threading.Event()

    def interrupt_and_linger():
        signal.raise_signal(signal.SIGINT)
        released.wait(60)

    plan = plan_for(lambda x: linalg.inv(linalg.inv(x)), x)
    monkeypatch.setattr(batches, "LONG_CALL", 0)
    with monkeypatch.context() as patch:
        replace_routine(patch, "inv", interrupt_and_linger)
        with pytest.raises(KeyboardInterrupt):
            plan(x0=2 * x)
    assert batches._detached

    def let_it_finish_between_the_two_nodes():
        calls.append(None)
        if len(calls) == 2:
            released.set()
            with abandoned:
                pass

    [abandoned], calls = batches._detached, []
    replace_routine(monkeypatch, "inv", let_it_finish_between_the_two_nodes)
    assert_close(plan(x0=x), x)
    assert not batches._detached
