"""Native code that runs a grid on one host thread, with a fiber for each GPU thread, and checks what they touch.

A warp's lanes run in turn until each waits at the same instruction. Once it waits at a barrier, the next warp runs.
"""

import itertools

from llvmlite import ir

from ggjit.kernels.jit.builder import Builder, Variable
from ggjit.kernels.jit.values import I8, I32, I64, POINTER, VOID, Value

WARP, MAX_THREADS, MAX_ARGUMENTS, MAX_SHARED, STACK_BYTES = 32, 1024, 48, 228 << 10, 1 << 18
EXCHANGED, PENDING = 8, 128  # words that a lane can offer to its warp; asynchronous copies that a thread can have
GRANULE = 2  # bytes of shared memory whose last reader and writer are remembered together
EXITED, AT_BARRIER, IN_WARP = 1, 2, 3
OUT_OF_BOUNDS, MISALIGNED, OUT_OF_SHARED, RACE, DIVERGED, TOO_MANY_COPIES = range(1, 7)

_WORDS = {
    **dict.fromkeys(["kernel", "blocks", "threads", "shared", "shared_bytes", "stacks", "ranges"], 1),
    **dict.fromkeys(["block", "thread", "epoch", "round", "scheduler", "fault", "fault_address"], 1),
    **dict.fromkeys(["arguments", "starts", "ends"], MAX_ARGUMENTS),
    **dict.fromkeys(["touched_from", "touched_to"], 2 * MAX_ARGUMENTS),  # of each range, what was read and written
    **dict.fromkeys(["stack_pointer", "waits_at", "issued", "landed", "groups"], MAX_THREADS),
    "exchange": 2 * WARP * EXCHANGED,
    **dict.fromkeys(["copy_to", "copy_from", "copy_size", "copy_group"], MAX_THREADS * PENDING),
    **dict.fromkeys(["reader", "writer"], MAX_SHARED // GRANULE),
}
FIELDS = dict(zip([*_WORDS, "end"], itertools.accumulate(_WORDS.values(), initial=0), strict=True))
"""Where each field starts in the state, which is an array of int64."""

_SWITCH = "lea 1f(%rip), %rax; push %rbp; push %rax; mov %rsp, (%rdi); mov %rsi, %rsp; pop %rax; jmp *%rax; 1: pop %rbp"
_SEVERAL = 2047  # as a thread's number


class Function(Builder):
    """A function of the runtime. `f["name", index]` is a word of the state."""

    def __init__(self, module, name, result=VOID, parameters=()):
        super().__init__(module, name, result, parameters)
        self.function.attributes.add("noinline")
        state = module.globals.get("state") or ir.GlobalVariable(module, I8, "state")
        state.type = POINTER
        self._state = Value(self, state)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.function.ftype.return_type == VOID:
            self.ret()
        self.finish()

    def cell(self, field):
        name, index = (field, 0) if isinstance(field, str) else field
        return self._state.offset(FIELDS[name] + self.index(index), I64)

    def __getitem__(self, field):
        return self.cell(field).load(I64)

    def __setitem__(self, field, value):
        self.cell(field).store(self.index(value))

    def pointer(self, address):
        return Value(self, self.ir.inttoptr(address.ir, POINTER))

    def fill(self, address, byte, size):
        volatile = self.constant(ir.IntType(1), 0)
        self.call(
            "llvm.memset.p0.i64", VOID, self.pointer(address), self.constant(I8, byte), self.index(size), volatile
        )

    def require(self, condition, fault, address=0):
        with self.when(~condition, likely=False):
            self["fault"], self["fault_address"] = fault, address
            self.pause()

    def pause(self):
        self.call("switch", VOID, self.cell(("stack_pointer", self["thread"])), self["scheduler"])

    def wait(self, kind):
        """Pauses at the instruction that called this function."""
        site = self.call("llvm.returnaddress", POINTER, self.constant(I32, 0))
        self["waits_at", self["thread"]] = Value(self, self.ir.ptrtoint(site.ir, I64)) << 2 | kind
        self.pause()

    def check(self, space, address, size, alignment, writes):
        self.call(f"check.{space}", VOID, address, *map(self.index, (size, alignment, writes)))


def define(module):
    _define_switch(module)
    _define_global_check(module)
    _define_shared_check(module)
    _define_run(module, _define_fiber(module))


def _define_switch(module):
    with Function(module, "switch", VOID, [POINTER, I64]) as f:
        f.function.attributes.add("noredzone")
        kept = ",".join(f"~{{{register}}}" for register in ("rax", "rbx", "r12", "r13", "r14", "r15", "memory"))
        signature = ir.FunctionType(VOID, [POINTER, I64])
        f.ir.asm(signature, _SWITCH, "{rdi},{rsi}," + kept, f.function.args, side_effect=True)


def _define_global_check(module):
    """An access must lie within the range of one of the kernel's arguments."""
    with Function(module, "check.global", VOID, [I64] * 4) as f:
        address, size, alignment, writes = f.parameters
        f.require((address & alignment - 1) == 0, MISALIGNED, address)
        for each in f.range(f["ranges"]):
            with f.when((address >= f["starts", each]) & (address + size <= f["ends", each])):
                entry = 2 * each + writes
                f["touched_from", entry] = f["touched_from", entry].at_most(address)
                f["touched_to", entry] = f["touched_to", entry].at_least(address + size)
                f.ret()
        f.require(f.index(0) != 0, OUT_OF_BOUNDS, address)


def _define_shared_check(module):
    """Between two barriers, no thread may touch what another writes."""
    with Function(module, "check.shared", VOID, [I64] * 4) as f:
        address, size, alignment, writes = f.parameters
        start = address - f["shared"]
        f.require((start >= 0) & (start + size <= f["shared_bytes"]), OUT_OF_SHARED, start)
        f.require((start & alignment - 1) == 0, MISALIGNED, start)
        epoch = f["epoch"] << 11
        me = epoch | f["thread"]
        for granule in f.range(start / GRANULE, (start + size + GRANULE - 1) / GRANULE):
            others_wrote, others_read = (
                (f[by, granule] >= epoch) & (f[by, granule] != me) for by in ("writer", "reader")
            )
            f.require(~(others_wrote | others_read & (writes != 0)), RACE, granule * GRANULE)
            with f.when(writes != 0):
                f["writer", granule] = me
            with f.when(writes == 0):
                f["reader", granule] = others_read.select(epoch | _SEVERAL, me)


def _define_fiber(module):
    """The calling convention lets a function ignore arguments past its own."""
    with Function(module, "fiber") as f:
        f.call_address(f["kernel"], VOID, *(f["arguments", number] for number in range(MAX_ARGUMENTS)))
        f["waits_at", f["thread"]] = EXITED
        f.pause()
    return f.function


def _define_run(module, fiber):
    with Function(module, "run") as f:
        threads = f["threads"]

        def require_agreement(first, stop, step):
            for thread in f.range(first, stop, step):
                with f.when(f["waits_at", thread] != f["waits_at", first]):
                    f["fault"], f["thread"] = DIVERGED, thread
                    f.ret()

        def run_warp(first):
            stop = (first + WARP).at_most(threads)
            with f.loop() as exit_if:
                for thread in f.range(first, stop):
                    f["thread"] = thread
                    f.call("switch", VOID, f.cell("scheduler"), f["stack_pointer", thread])
                    with f.when(f["fault"] != 0):
                        f.ret()
                f["round"] += 1
                require_agreement(first, stop, 1)
                exit_if((f["waits_at", first] & 3) != IN_WARP)

        for turn in f.range(f["blocks"]):
            f["block"] = f["blocks"] - 1 - turn  # a GPU promises no order
            f.fill(f["shared"], 0xFF, f["shared_bytes"])
            for thread in f.range(threads):
                top = f["stacks"] + (thread + 1) * STACK_BYTES - 16 - (thread & 63) * 320  # spread over cache sets
                f.pointer(top).store(Value(f, f.ir.ptrtoint(fiber, I64)))
                f["stack_pointer", thread] = top
                f["issued", thread] = f["landed", thread] = f["groups", thread] = 0
            running = Variable(f.index(1))
            with f.loop() as exit_if:
                exit_if(running.value == 0)
                f["epoch"] += 1
                for first in f.range(0, threads, WARP):
                    run_warp(first)
                require_agreement(f.index(0), threads, WARP)
                running.value = (f["waits_at", 0] != EXITED).to(I64)
