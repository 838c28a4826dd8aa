"""The records that Python and the native loop share. Each is an array of 64-bit words."""

from __future__ import annotations

from enum import IntEnum


class TableRow(IntEnum):
    """One launch in a program's table. `measure` fills in the last four fields."""

    KERNEL = 0
    MEASURE = 1
    ARGUMENTS = 2
    JUMP = 3
    """Unless it is 0, a kernel that returns 1 has not failed: the row that runs next is so many further on."""
    UNITS = 4
    UNIT_PICOSECONDS = 5
    CHUNK_UNITS = 6
    CHUNKS = 7


class Job(IntEnum):
    TABLE = 0
    ROWS = 1
    SLOTS = 2
    LOG = 3
    """The address of an `Stamp` for each thread and, within that, each row."""
    LOGGED_THREADS = 4
    """0 unless the job is profiled. A worker that is late from a job with more threads may still take a chunk."""


class Stamp(IntEnum):
    """When one thread began and ended its share of one row, in nanoseconds. Both are 0 if it had none."""

    START = 0
    END = 1


class Team(IntEnum):
    """The threads that work on one job. Fields that change at different rates lie 128 bytes apart."""

    JOB = 0
    THREADS = 1
    CANCELLED = 2
    STOPPED = 3
    FAILURE = 4
    """One more than the row that met a bad index, or 0; then that index, and the start and stop of its range."""
    EPOCH = 16
    """Counts the events that waiting threads look for."""
    ROW = 17
    STATE = 18
    UNFINISHED = 32
    """The chunks of the current row that are not yet done."""
    SEATS = 48


class Seat(IntEnum):
    """The fields of one thread. Seats start at `Team.SEATS`, and the calling thread has the first."""

    RANGE = 0
    """The chunks that nobody has claimed: the first in the low half of the word, the stop in the high half."""
    PARKED = 16
    LOCK = 17
    SCRATCH = 18


SEAT_WORDS = 32


class Phase(IntEnum):
    FINISHED = 0
    RUNNING = 1
    PAUSED = 2
    """The caller left between two serial rows, and must go on from `Team.ROW`."""
