"""Starts real MPI jobs, with the launcher and every rank on this machine's loopback interface."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

LOOPBACK = {"UCX_TLS": "self,sm", "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
"""As between machines, where ranks that share one would use shared memory."""


def start(ranks, *arguments, tcp=False, **options):
    """`mpiexec` on Python with some arguments. Each rank computes on one thread."""
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    local = ["-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    threads = {"GGJIT_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(
        [mpiexec, *local, "-n", str(ranks), sys.executable, *map(str, arguments)],
        env=os.environ | LOOPBACK | threads | (OVER_TCP if tcp else {}),
        text=True,
        **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(job, timeout=600):
    """The job's status, output and errors. One that hangs is ended, and fails the test."""
    try:
        out, err = job.communicate(timeout=timeout)
    except BaseException:
        job.terminate()
        job.wait()
        raise
    return job.returncode, out, err


def run(ranks, *arguments, **options):
    return finish(start(ranks, *arguments, **options))
