"""Joins the job: rank 0 meets the other ranks and ties their end to its own, and they become workers."""

from __future__ import annotations

import atexit
import sys
from collections import Counter
from typing import Any

from ggjit.backends.cpu.machine import thread_count
from ggjit.backends.device import Device
from ggjit.backends.mpi import messages
from ggjit.backends.mpi.cluster import Cluster
from ggjit.backends.mpi.device import RemoteDevice
from ggjit.backends.mpi.forks import skip_finalize_in_children
from ggjit.backends.mpi.link import Link, on_finalize
from ggjit.backends.mpi.service import release
from ggjit.backends.mpi.worker import Worker
from ggjit.errors import DeviceError
from ggjit.locks import on_fork


def join() -> list[Device]:
    link = Link()
    skip_finalize_in_children()
    if link.rank:
        Worker(link).serve()
    if link.size == 1:
        return []
    cluster = Cluster(link)
    _end_with_process(cluster)
    jobs = [cluster.run(rank, messages.Describe()) for rank in cluster.ranks]
    served = {job.rank: job.answer(messages.DeviceDescription) for job in jobs}
    for rank, each in served.items():
        if each.release != release():
            raise DeviceError(
                f"rank {rank} on {each.machine} has ggjit {each.release}, and rank 0 has {release()}; "
                "install one release on all machines"
            )
    sharing = Counter(each.machine for each in served.values() if each.is_host)
    return [
        RemoteDevice(cluster, rank, each, thread_count(None), shares=sharing[each.machine] if each.is_host else 1)
        for rank, each in served.items()
    ]


def _end_with_process(cluster: Cluster) -> None:
    def on_uncaught(*exception: Any) -> None:
        """Python would wait for every submitted call before it exits."""
        cluster.fail("rank 0 is exiting on an exception")
        earlier_hook(*exception)

    earlier_hook, sys.excepthook = sys.excepthook, on_uncaught
    atexit.register(cluster.close)
    on_finalize(cluster.close)
    on_fork(after_in_child=lambda: cluster.fail("a forked child cannot use the other ranks"))
