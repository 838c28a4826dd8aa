"""Refuses a Python name that a generator hands from one turn of a kernel's loop to the next, as in `total += x[i]`.

The loop's body is emitted once, so every turn would start from the value that the name had before the loop.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ggjit.graph.origins import users_frame


def _read_then_assigned(frame: FrameType) -> list[str]:
    """The names that the body of a frame's current `for` statement reads before it assigns them."""
    instructions = list(dis.get_instructions(frame.f_code))
    loop = [each for each in instructions if each.offset <= frame.f_lasti][-1]
    end = loop.argval if loop.opname == "FOR_ITER" else 0
    accesses: dict[str, list[str]] = {}
    for each in instructions:
        if loop.offset < each.offset < end and each.opcode in (*dis.haslocal, *dis.hasfree):
            names = each.argval if isinstance(each.argval, tuple) else [each.argval]  # one instruction may do two
            verbs = [word for word in each.opname.split("_") if word in ("LOAD", "STORE")]
            for name, verb in zip(names, verbs, strict=False):
                accesses.setdefault(name, []).append(verb)
    return [name for name, verbs in accesses.items() if verbs[0] == "LOAD" and "STORE" in verbs]


@contextmanager
def refusing_carries() -> Iterator[None]:
    """For the time in which a loop's body is emitted."""
    frame = users_frame()
    before = {name: frame.f_locals.get(name) for name in _read_then_assigned(frame)} if frame else {}
    yield
    for name, value in before.items():
        if frame and frame.f_locals.get(name) is not value:
            raise TypeError(f"the name {name!r} cannot pass a value to the next turn of this loop; use k.variable")
