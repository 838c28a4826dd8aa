"""However a job ends, it says why, and leaves no process behind. No job here could end by running out of work."""

import os
import signal
import textwrap
import time
from pathlib import Path

import pytest

from tests.mpi import launching

pytestmark = pytest.mark.full

PROGRAM = """
import os, sys, time, numpy as np, ggjit as gg
from mpi4py import MPI

rank, processes = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.allgather(os.getpid())
if rank == 0:
    print(*processes, flush=True)
else:
{on_worker}
devices = gg.start_mpi()
{on_rank_0}
"""
ENDLESS = """
from ggjit.backends.cpu.backend import CpuBackend

def endless(backend, plan):
    print("computing", flush=True)
    while True:
        plan.run()

CpuBackend.graph_plan_compute = endless
"""
PLAN = 'plan = gg.compile(gg.exp(gg.input("x", (1 << 16,))), devices=devices)\nx = np.ones(1 << 16)\n'


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Job:
    def __init__(self, on_rank_0, on_worker="pass", ranks=2, **options):
        program = PROGRAM.format(on_rank_0=on_rank_0, on_worker=textwrap.indent(on_worker, "    "))
        self.launcher = launching.start(ranks, "-c", program, tcp=True, **options)
        self.processes = [int(word) for word in self.launcher.stdout.readline().split()]
        assert len(self.processes) == ranks

    def await_computing(self):
        assert self.launcher.stdout.readline().startswith("computing")

    def end(self):
        outcome = launching.finish(self.launcher, timeout=60)
        deadline = time.monotonic() + 10
        while any(map(is_alive, self.processes)) and time.monotonic() < deadline:
            time.sleep(0.05)
        left = list(filter(is_alive, self.processes))
        for process in left:
            os.kill(process, signal.SIGKILL)
        assert left == []
        return outcome


@pytest.mark.parametrize("victim", [0, 1], ids=["rank 0", "a worker"])
def test_a_dead_rank_ends_the_job(victim):
    job = Job(PLAN + "plan(x=x)", ENDLESS)
    job.await_computing()
    os.kill(job.processes[victim], signal.SIGKILL)
    assert job.end()[0] != 0


def test_an_exception_on_rank_0_ends_the_job_with_its_traceback_although_calls_are_in_flight():
    program = PLAN + "futures = [plan.submit({'x': x}) for _ in range(3)]\ninput()\nraise KeyError('of the program')"
    job = Job(program, ENDLESS, stdin=-1)
    job.await_computing()
    print(file=job.launcher.stdin, flush=True)
    status, out, err = job.end()
    assert (status, out) == (1, "") and err.endswith("KeyError: 'of the program'\n")


@pytest.mark.parametrize(
    "program",
    ["plan(x=x)", "try:\n    plan(x=x)\nexcept BaseException:\n    time.sleep(600)"],
    ids=["that ends the program", "that the program catches"],
)
def test_ctrl_c_ends_the_job(program):
    job = Job(PLAN + program, ENDLESS)
    job.await_computing()
    job.launcher.send_signal(signal.SIGINT)
    assert job.end()[0] != 0


def test_a_program_can_end_mpi_itself():
    program = "MPI.Finalize()\ntry:\n    devices[0].init_backend()\nexcept gg.DeviceError as error:\n    print(error)"
    assert Job(program).end() == (0, "the other ranks have left, as rank 0 has ended its part in the job\n", "")


def test_a_forked_child_of_a_rank_exits_with_its_own_status():
    program = """
for ending in ["sys.exit(3)", "raise SystemExit(4)", "sys.exit()"] * 4:
    plan(x=x)
    if not (child := os.fork()):
        exec(ending)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end=" ", flush=True)
print(plan(x=0 * x).sum())
"""
    status, out, _ = Job(PLAN + program).end()
    assert (status, out) == (0, "3 4 0 " * 4 + "65536.0\n")


def test_a_rank_that_hangs_does_not_hold_up_the_exit():
    job = Job("os.kill(processes[1], 19)")  # SIGSTOP
    assert job.end()[0] != 0


@pytest.mark.parametrize(
    ("on_worker", "message"),
    [
        (
            "from ggjit.backends.mpi import messages\nmessages.VERSION = 99",
            "rank 1 speaks version 99 of ggjit's messages, not version",
        ),
        ("from ggjit.backends.mpi import service\nservice.release = lambda: '0.0'", "has ggjit 0.0, and rank 0 has"),
        ("os.environ['GGJIT_ISA'] = 'abacus'", "GGJIT_ISA"),
    ],
    ids=["version of the messages", "release", "setting"],
)
def test_a_rank_that_does_not_fit_in_is_named(on_worker, message):
    status, _, err = Job("", on_worker).end()
    last_line = err.splitlines()[-1]
    assert status == 1 and "rank 1 " in last_line and message in last_line


def test_a_rank_that_has_no_memory_to_receive_a_tensor_says_so_and_goes_on():
    limit = """
import resource
from ggjit.backends.mpi import service

def limited(self, task, used, perform=service.Service.perform):
    if type(task).__name__ == "ClearBuffer":
        used_now = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_now + (60 << 20), -1))
    return perform(self, task, used)

service.Service.perform = limited
"""
    program = """
buffer = devices[0].buffer_type.alloc_buffer(100 << 20)
buffer.clear(3)
try:
    buffer.set(np.zeros(100 << 20, np.uint8))
except gg.OutOfMemoryError as error:
    print(error, buffer.get(0, 2))
"""
    status, out, err = Job(program, limit).end()
    assert status == 0 and out.startswith("rank 1 on") and out.endswith("to receive a tensor [3 3]\n"), err


def test_a_malformed_message_is_an_error_on_rank_0():
    program = "devices[0].run(gg.backends.mpi.messages.Allocate(0, -1)).wait()"
    status, _, err = Job(program).end()
    assert status == 1 and "rank 1 on" in err and "rank 0 sent a malformed message: Expected `int` >= 0" in err


@pytest.mark.parametrize(("ranks", "hint"), [(1, "start it with mpiexec -n 2"), (2, "the devices are")])
def test_the_command_explains_a_rank_that_is_not_there(ranks, hint):
    status, out, err = launching.run(ranks, "-m", "ggjit", "check", "--device", "mpi:2")
    assert (status, out) == (1, "") and err.startswith("error: there is no device 'mpi:2'") and hint in err
    assert err.count("\n") == 1
