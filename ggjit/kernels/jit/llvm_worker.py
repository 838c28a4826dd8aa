"""A program that compiles IR which a user's code wrote. LLVM ends its process on an instruction that it cannot select.

Each line of stdin names a function of `llvm.py` and its arguments, and a line of stdout answers.
"""

from __future__ import annotations

import json
import signal
import sys

from ggjit.kernels.jit import llvm


def _answer(function: str, source: str, cpu: str, features: list[str], triple: str) -> dict[str, str]:
    try:
        result = getattr(llvm, function)(source, llvm.Machine(cpu, tuple(features), triple))
    except RuntimeError as error:
        return {"refusal": str(error)}
    return {"bytes": result.hex()} if isinstance(result, bytes) else {"text": result}


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal's Ctrl-C is for the program that started this one
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin.buffer:
        print(f"\n{json.dumps(_answer(**json.loads(line)))}", flush=True)  # LLVM may have left a line unfinished
