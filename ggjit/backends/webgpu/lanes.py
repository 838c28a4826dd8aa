"""Asks an adapter whether its subgroups are as kernels take them to be, which WGSL does not promise."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ggjit.backends.webgpu.connection import Connection
from ggjit.backends.webgpu.memory import WebGpuBuffer, WebGpuMemory
from ggjit.backends.webgpu.pipelines import Pipeline
from ggjit.graph.dtypes import INT32, Array
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.views import View
from ggjit.kernels.temporary import temporary

_WORKGROUPS = (32, 64, 128, 256)  # the sizes that kernels have


def find_partners(k: KernelBuilder, out: View) -> None:
    for stage in range(int(out.shape[0])):
        out[stage, k.thread] = k.shuffle_xor(k.thread, 1 << stage)


def _partners(connection: Connection, threads: int, subgroup: int) -> Array:
    out = temporary((subgroup.bit_length() - 1, threads), INT32)
    target = Target(subgroup=subgroup)
    pipeline = Pipeline(connection, Launch(find_partners, out, grid=[1], threads=threads).program(target), target)
    buffer = WebGpuMemory(connection, "local", out.max_bytes).alloc_buffer(out.max_bytes)
    assert isinstance(buffer, WebGpuBuffer)

    def record(encoder: Any) -> None:
        entries = [{"binding": 0, "resource": {"buffer": buffer.native}}]
        commands = encoder.begin_compute_pass()
        commands.set_pipeline(pipeline.native)
        commands.set_bind_group(0, connection.native.create_bind_group(layout=pipeline.layout, entries=entries))
        commands.dispatch_workgroups(1)
        commands.end()

    connection.submit(record=record)
    return buffer.get().view(np.int32).reshape(-1, threads)


@cache
def are_in_order(connection: Connection, subgroup: int) -> bool:
    """Whether each run of `subgroup` threads shares a subgroup, with lanes in the order of the threads."""
    return all(
        np.array_equal(partners, np.arange(threads) ^ 1 << stage)
        for threads in _WORKGROUPS
        for stage, partners in enumerate(_partners(connection, threads, subgroup))
    )
