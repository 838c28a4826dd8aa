"""Raises KeyboardInterrupt at a chosen one of the moments at which Python could run a signal's handler."""

import _thread
import inspect
import itertools
import sys
import threading

from llvmlite.binding import ffi

from ggjit import locks


def _is_a_moment(frame, event):
    """Handlers run on entering a function and after a call. The end of a loop's turn is next to one of those."""
    if event == "return":  # `with` does not look for signals after `__enter__`, nor a loop after a generator's turn
        return frame.f_code.co_name != "__enter__" and not frame.f_code.co_flags & inspect.CO_GENERATOR
    return event in ("call", "c_return")


def interrupted_at(moment, work):
    """Whether `work` lasted until that moment."""
    moments, fired = itertools.count(), []

    def profile(frame, event, _):
        if frame.f_code.co_filename != __file__ and _is_a_moment(frame, event) and next(moments) == moment:
            fired.append(moment)
            raise KeyboardInterrupt

    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None  # a finaliser swallows the interrupt
    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt:
        assert fired
    finally:
        sys.setprofile(None)
        sys.unraisablehook = hook
    return bool(fired)


def each_interruption(work, step=1):
    """Interrupts `work` at its first moment, then its second, and so on, and yields after each."""
    for moment in itertools.count(0, step):
        if not interrupted_at(moment, work):
            assert moment > 5 * step
            return
        yield moment


def held_locks():
    """Those of ggjit, llvmlite and numba that this thread holds."""
    theirs = [ffi.lib._lock._lock]
    if numba := sys.modules.get("numba.core.compiler_lock"):
        theirs.append(numba.global_compiler_lock._lock)
    return [lock for lock in (*locks._all_locks(), *theirs) if lock._is_owned()]


def on_another_thread(work):
    results, done = [], threading.Event()
    _thread.start_new_thread(lambda: (results.append(work()), done.set()), ())
    assert done.wait(60), "the other thread hangs"
    return results[0]
