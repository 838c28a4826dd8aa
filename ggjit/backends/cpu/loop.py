"""Generates the native loop that walks a program's table, so that Python is not on the hot path.

A row of the table is *published* by dealing its chunks out as one contiguous range for each thread. A thread
claims from the front of its own range, and then steals from the tails of the others. The row ends when its
chunks are done, not when every thread arrives, so a thread that has lost its CPU delays nobody. Whoever
finishes last runs any serial rows that follow, and publishes the next. A serial row may jump, which is how a graph's
loops and branches run. A job that is cancelled takes no jump, and so it ends.

A claim is what makes it safe to read the job: the row cannot end while a claimed chunk is not counted as done.
Shared words are read and written atomically: loads acquire and stores release. So, under weak memory ordering
too, a chunk's results reach the next row's threads, by way of `UNFINISHED` and then the range that each claims.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache as once
from typing import Any

from llvmlite import ir

from ggjit.backends.cpu import shortcut
from ggjit.backends.cpu.records import SEAT_WORDS, Job, Phase, Seat, Stamp, TableRow, Team
from ggjit.kernels.jit import cache, llvm
from ggjit.kernels.jit.builder import Builder, Variable
from ggjit.kernels.jit.values import I32, I64, POINTER, VOID, Index, Value

# Times in nanoseconds, from a trial runtime on two cores.
_SERIAL = 2_000  # a shorter row stays on one thread: two are 2 to 3 times slower
_CHUNK = 3_000  # about 75 KiB of streamed memory
_SPIN, _YIELD = 50_000, 200_000  # how long a waiting thread spins, then yields; parking at once costs 30%
_SLICE = 20_000_000  # how often the caller returns to Python, which can then see a Ctrl-C
_NEVER = 2**63 - 1


class _SharedWords:
    """Words in memory that other threads may use at the same time."""

    def __init__(self, b: Builder, address: Value) -> None:
        self._b, self.pointer = b, _pointer(address)

    def word(self, field: Index) -> Value:
        return self.pointer.offset(field, I64)

    def __getitem__(self, field: Index) -> Value:
        return Value(self._b, self._b.ir.load_atomic(self.word(field).ir, "seq_cst", 8, typ=I64))

    def __setitem__(self, field: Index, value: Index) -> None:
        """A release store. Use `exchange` where a later load must not overtake it."""
        self._b.ir.store_atomic(self._b.index(value).ir, self._typed(field), "release", 8)

    def exchange(self, field: Index, value: Index, operation: str = "xchg") -> Value:
        return Value(self._b, self._b.ir.atomic_rmw(operation, self._typed(field), self._b.index(value).ir, "seq_cst"))

    def replace(self, field: Index, old: Value, new: Value) -> Value:
        outcome = self._b.ir.cmpxchg(self._typed(field), old.ir, new.ir, "seq_cst")
        return Value(self._b, self._b.ir.extract_value(outcome, 1))

    def _typed(self, field: Index) -> ir.Value:
        """llvmlite's atomic instructions want a pointer that knows what it points to."""
        return self._b.ir.inttoptr(self._b.ir.ptrtoint(self.word(field).ir, I64), ir.PointerType(I64))


def _pointer(address: Value) -> Value:
    if address.element == POINTER:
        return address
    return Value(address.builder, address.builder.ir.inttoptr(address.ir, POINTER))


class _LoopBuilder(Builder):
    """Takes a record and some integers, and returns an integer."""

    @property
    def team(self) -> _SharedWords:
        return _SharedWords(self, self.parameters[0])

    def seat(self, thread: Index) -> _SharedWords:
        return _SharedWords(self, self.team.word(thread * SEAT_WORDS + Team.SEATS))

    def row(self, job: _SharedWords, number: Value) -> _SharedWords:
        return _SharedWords(self, _pointer(job[Job.TABLE]).offset(number * len(TableRow), I64))

    def invoke(self, name: str, *integers: Index) -> Value:
        return self.call(name, I64, self.parameters[0], *map(self.index, integers))

    def now(self) -> Value:
        """Reads the clock, in nanoseconds."""
        if sys.version_info < (3, 13):
            return self.call("python_clock", I64)
        stored = self.stack_cell(I64)
        self.call("python_clock", I32, stored)
        return stored.load(I64)


def _source() -> str:
    module = ir.Module()
    for emit in _PARTS:
        b = _LoopBuilder(module, emit.__name__.lstrip("_"), I64, [POINTER] + [I64] * (emit.__code__.co_argcount - 1))
        emit(b, *b.parameters[1:])
        b.ret(0)
        b.finish()
    shortcut.emit(module)
    return str(module)


def _measure(b: _LoopBuilder) -> None:
    """Sizes the chunks of each row for the live sizes, and returns the job's estimated picoseconds."""
    job, total = _SharedWords(b, b.parameters[0]), Variable(b.index(0))
    for number in b.range(job[Job.ROWS]):
        row = b.row(job, number)
        arguments = _pointer(row[TableRow.ARGUMENTS]), _pointer(job[Job.SLOTS])
        b.call_address(row[TableRow.MEASURE], VOID, *arguments, row.word(TableRow.UNITS))
        units, each = row[TableRow.UNITS], row[TableRow.UNIT_PICOSECONDS].at_least(1)
        shared = (1000 * _CHUNK / each).at_most(units / 2).at_least((units >> 30) + 1)
        row[TableRow.CHUNK_UNITS] = size = (units * each < 1000 * _SERIAL).select(units.at_least(1), shared)
        row[TableRow.CHUNKS] = (units + size - 1) / size
        total.value += units * each
    b.ret(total.value)


def _signal(b: _LoopBuilder, threads: Value) -> None:
    """Tells the first `threads` threads that something has changed."""
    b.team.exchange(Team.EPOCH, 1, "add")
    for thread in b.range(threads):
        seat = b.seat(thread)
        with b.when(seat[Seat.PARKED] != 0), b.when(seat.exchange(Seat.PARKED, 0) != 0):
            b.call("release_lock", VOID, seat[Seat.LOCK])


def _wait(b: _LoopBuilder, thread: Value, epoch: Value, deadline: Value) -> None:
    """Returns once the epoch has moved on, or at the deadline: it spins, then yields, then parks."""
    team, seat = b.team, b.seat(thread)
    with b.when(team[Team.EPOCH] != epoch):
        b.ret(0)
    start = b.now()
    with b.loop() as exit_if:
        exit_if(thread >= team[Team.THREADS])
        for _ in b.range(16):
            with b.when(team[Team.EPOCH] != epoch):
                b.ret(0)
            _relax(b)
        waited = b.now() - start
        exit_if(waited > _YIELD)
        with b.when(waited > _SPIN):
            b.call("yield_cpu", I32)

    def acquire(microseconds: Index) -> Value:
        return b.call("acquire_lock", I32, seat[Seat.LOCK], b.index(microseconds), b.constant(I32, 0))

    seat.exchange(Seat.PARKED, 1)
    with b.when(team[Team.EPOCH] == epoch):
        timeout = (deadline == _NEVER).select(-1, (deadline - b.now()).at_least(0) / 1000)
        with b.when(acquire(timeout) == 1):
            b.ret(0)
    with b.when(seat.exchange(Seat.PARKED, 0) == 0):  # someone is waking us all the same: take their signal
        acquire(-1)


def _relax(b: Builder) -> None:
    if llvm.host_architecture() == "x86_64":
        b.call("llvm.x86.sse2.pause", VOID)
    _refetch(b)  # ARM's spin hint: its `yield` does nothing on most cores


def _refetch(b: Builder) -> None:
    """On ARM, a core is sure to see code that another has loaded only after this barrier."""
    if llvm.host_architecture() == "aarch64":
        b.call("llvm.aarch64.isb", VOID, b.constant(I32, 15))


def _execute(b: _LoopBuilder, thread: Value, number: Value, chunk: Value) -> None:
    """Returns how many rows further on to jump, or 0."""
    team = b.team
    with b.when(team[Team.CANCELLED] == 0):
        job, scratch = _SharedWords(b, team[Team.JOB]), _pointer(b.seat(thread)[Seat.SCRATCH])
        row = b.row(job, number)
        begin = chunk * row[TableRow.CHUNK_UNITS]
        end = (begin + row[TableRow.CHUNK_UNITS]).at_most(row[TableRow.UNITS])
        arguments = _pointer(row[TableRow.ARGUMENTS]), _pointer(job[Job.SLOTS]), begin, end, scratch
        failed = b.call_address(row[TableRow.KERNEL], I32, *arguments) != 0
        with b.when(failed, likely=False), b.when(row[TableRow.JUMP] != 0):
            b.ret(row[TableRow.JUMP])
        with b.when(failed, likely=False), b.when(team.exchange(Team.CANCELLED, 1) == 0):
            team[Team.FAILURE] = number + 1
            for word in range(3):
                team[Team.FAILURE + 1 + word] = scratch.offset(word, I64).load(I64)


def _stamp(b: _LoopBuilder, thread: Value, number: Value, field: Stamp) -> None:
    """Notes the time, if the job is profiled. A thread that comes back to a row keeps its first start."""
    job = _SharedWords(b, b.team[Team.JOB])
    with b.when(thread < job[Job.LOGGED_THREADS], likely=False):
        entry = _SharedWords(b, _pointer(job[Job.LOG]).offset((thread * job[Job.ROWS] + number) * len(Stamp), I64))
        with b.when(field is Stamp.END or entry[Stamp.START] == 0):
            entry[field] = b.now()


def _advance(b: _LoopBuilder, thread: Value, first: Value, deadline: Value) -> None:
    """Runs serial rows from `first` on, until it publishes a row, pauses, or ends the job."""
    team = b.team
    job, threads = _SharedWords(b, team[Team.JOB]), team[Team.THREADS]
    unclocked, following = Variable(b.index(0)), Variable(first)
    with b.loop() as exit_if:
        exit_if((number := following.value) >= job[Job.ROWS])
        row, following.value = b.row(job, number), number + 1
        chunks = (team[Team.CANCELLED] == 0).select(row[TableRow.CHUNKS], 0)
        with b.when(chunks > 1):
            team[Team.ROW], team[Team.UNFINISHED] = number, chunks
            for each in b.range(threads):
                start, stop = ((chunks * share + threads - 1) / threads for share in (each, each + 1))
                with b.when(start < stop):  # a last, empty range could land after the row has ended, on the next's
                    b.seat(each)[Seat.RANGE] = start | stop << 32
            b.ret(b.invoke("signal", threads))
        with b.when(chunks == 1):
            _stamp(b, thread, number, Stamp.START)
            with b.when((distance := b.invoke("execute", thread, number, 0)) != 0):
                following.value = number + distance
            _stamp(b, thread, number, Stamp.END)
            unclocked.value += row[TableRow.UNITS] * row[TableRow.UNIT_PICOSECONDS]
        with b.when(unclocked.value > 1000 * _SPIN):
            unclocked.value = 0
            with b.when(b.now() > deadline):
                team[Team.ROW], team[Team.STATE] = following.value, Phase.PAUSED
                b.ret(0)
    team[Team.STATE] = Phase.FINISHED
    b.invoke("signal", 1)


def _claim(b: _LoopBuilder, thread: Value) -> None:
    """Returns a chunk, or −1 if there is none."""
    threads = b.team[Team.THREADS]
    for distance in b.range((thread < threads).select(threads, 0)):
        seat = b.seat(divmod(thread + distance, threads)[1])
        with b.loop() as exit_if:
            word = seat[Seat.RANGE]
            start, stop = word & 0xFFFFFFFF, word >> 32
            exit_if(start >= stop)
            own = distance == 0
            with b.when(seat.replace(Seat.RANGE, word, own.select(word + 1, word - (1 << 32)))):
                b.ret(own.select(start, stop - 1))
    b.ret(-1)


def _work(b: _LoopBuilder, thread: Value, deadline: Value) -> None:
    """Does chunks of the current row for as long as there are any."""
    team, done = b.team, Variable(b.index(0))
    with b.loop() as exit_if:
        chunk = b.invoke("claim", thread)
        exit_if(chunk < 0)
        with b.when(done.value == 0):
            _refetch(b)
            _stamp(b, thread, team[Team.ROW], Stamp.START)
        b.invoke("execute", thread, team[Team.ROW], chunk)
        done.value += 1
        with b.when(deadline != _NEVER):
            exit_if(b.now() > deadline)
    with b.when(done.value > 0):
        _stamp(b, thread, team[Team.ROW], Stamp.END)
        with b.when(team.exchange(Team.UNFINISHED, done.value, "sub") == done.value):
            b.invoke("advance", thread, team[Team.ROW] + 1, deadline)


def _drive(b: _LoopBuilder, deadline: Value) -> None:
    """The caller's part. Returns 1 if the deadline came first, −1 after a bad index, and otherwise 0."""
    team = b.team
    with b.loop():
        epoch = team[Team.EPOCH]
        with b.when(team[Team.STATE] == Phase.PAUSED):
            team[Team.STATE] = Phase.RUNNING
            b.invoke("advance", 0, team[Team.ROW], deadline)
        b.invoke("work", 0, deadline)
        with b.when(team[Team.STATE] == Phase.FINISHED):
            b.ret((team[Team.FAILURE] != 0).select(-1, 0))
        with b.when(b.now() > deadline):
            b.ret(1)
        b.invoke("wait", 0, epoch, deadline)


def _resume(b: _LoopBuilder) -> None:
    b.ret(b.invoke("drive", b.now() + _SLICE))


def _start(b: _LoopBuilder, job: Value, threads: Value) -> None:
    team = b.team
    team[Team.JOB], team[Team.THREADS] = job, threads
    team[Team.CANCELLED] = team[Team.FAILURE] = team[Team.ROW] = 0
    team[Team.STATE] = Phase.PAUSED
    b.ret(b.invoke("resume"))


def _cancel(b: _LoopBuilder) -> None:
    """Returns once no thread is using the job."""
    b.team[Team.CANCELLED] = 1
    b.invoke("drive", _NEVER)


def _serve(b: _LoopBuilder, thread: Value) -> None:
    """A worker's whole life."""
    with b.loop() as exit_if:
        epoch = b.team[Team.EPOCH]
        exit_if(b.team[Team.STOPPED] != 0)
        b.invoke("work", thread, _NEVER)
        b.invoke("wait", thread, epoch, _NEVER)


def _stop(b: _LoopBuilder, threads: Value) -> None:
    b.team[Team.STOPPED] = 1
    b.invoke("signal", threads)


_PARTS: list[Callable[..., None]] = [
    *(_measure, _signal, _wait, _execute, _advance, _claim, _work),
    *(_drive, _resume, _start, _cancel, _serve, _stop),
]


def _imports() -> dict[str, int]:
    """Python's own locks and clock need no GIL, and are there on every platform."""
    python = ctypes.pythonapi
    functions = {
        **{name: python[name] for name in shortcut.PYTHON_FUNCTIONS},
        "acquire_lock": python.PyThread_acquire_lock_timed,
        "release_lock": python.PyThread_release_lock,
        "python_clock": python["PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounter"],
        "yield_cpu": ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield,
    }
    return {name: llvm.function_address(function) for name, function in functions.items()}


class NativeLoop:
    """The entry points. Each lets go of the GIL, except where that would cost more than the call."""

    def __init__(self) -> None:
        exports = ("measure", "start", "resume", "cancel", "serve", "stop", "shortcut")
        key = f"loop {sys.version_info[:2]} {object.__basicsize__}"
        self._library = cache.load(key, _source, llvm.Machine(""), exports, _imports())
        self.shortcut = self._library.addresses["shortcut"]
        self.measure = self._entry("measure", 1, ctypes.PYFUNCTYPE)
        self.start_keeping_gil = self._entry("start", 3, ctypes.PYFUNCTYPE)
        self.start, self.resume = self._entry("start", 3), self._entry("resume", 1)
        self.cancel, self.serve, self.stop = (self._entry("cancel", 1), self._entry("serve", 2), self._entry("stop", 2))

    def _entry(self, name: str, arguments: int, kind: Any = ctypes.CFUNCTYPE) -> Callable[..., int]:
        entry: Callable[..., int] = kind(ctypes.c_int64, *[ctypes.c_int64] * arguments)(self._library.addresses[name])
        return entry


load = once(NativeLoop)
