"""Compiles each distinct launch once for an adapter. Plans and backends share the result."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable

from ggjit.backends.webgpu import ranges, submissions
from ggjit.backends.webgpu.connection import Connection
from ggjit.kernels.gpu import wgsl
from ggjit.kernels.gpu.ir import KernelProgram
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target


class Pipeline:
    def __init__(self, connection: Connection, program: KernelProgram, target: Target) -> None:
        source, self.bindings = wgsl.shader(program, target)
        kinds = ["uniform" if binding.space == "sizes" else "storage" for binding in self.bindings]
        entries = [{"binding": n, "visibility": "COMPUTE", "buffer": {"type": kind}} for n, kind in enumerate(kinds)]
        with connection.guard(f"compiling {program.name}") as device:
            self.layout = device.create_bind_group_layout(entries=entries)
            self.native = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[self.layout]),
                compute={"module": device.create_shader_module(code=source), "entry_point": "main"},
            )


_compiled: weakref.WeakValueDictionary[Hashable, Pipeline] = weakref.WeakValueDictionary()
_recent: deque[Pipeline] = deque(maxlen=256)  # keeps the pipelines of dropped plans


def pipeline_for(
    connection: Connection, launch: Launch, target: Target, places: tuple[ranges.WindowPlace, ...], in_parts: bool
) -> Pipeline:
    key = connection, launch.key(target), places, in_parts
    with connection.guard("compiling"):
        if (pipeline := _compiled.get(key)) is None:
            program = ranges.relocated(launch.program(target), places)
            pipeline = Pipeline(connection, submissions.in_parts(program) if in_parts else program, target)
            _recent.append(pipeline)
            _compiled[key] = pipeline
    return pipeline
