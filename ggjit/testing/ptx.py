"""Writes the PTX of every GPU kernel, with no GPU, for NVIDIA's assembler to check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import ggjit as gg
from ggjit.backends.covering import cover
from ggjit.backends.gpu.siblings import merge_siblings
from ggjit.discovery import load_package
from ggjit.graph.dtypes import as_dtype
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda import ptx
from ggjit.kernels.cuda.library import Gemm
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.registry import candidates
from ggjit.kernels.selection import Selection
from ggjit.loops.assemble import Group
from ggjit.testing import conformance

_SHARED, _OWN = "ggjit.kernels.gpu.ops", "ggjit.kernels.cuda.ops"


class _WithCublas:
    """Stands for a device, so that the kernels round cuBLAS's products are generated too."""

    cublas = True


def _named(launches: Sequence[Launch], label: str) -> Iterator[tuple[str, Launch]]:
    seen: Counter[str] = Counter()
    for launch in launches:
        if launch.max_groups and not isinstance(launch, Gemm):
            seen[name := launch.generator.__name__] += 1
            yield f"{name}-{label}{f'-{seen[name]}' * (seen[name] > 1)}.ptx", launch


def _of_cases(target: Target, ops: Collection[str] | None) -> Iterator[tuple[str, Launch]]:
    """Each kernel that applies to a case, for each op. CUDA's own come for each weight format too."""
    for trial in conformance.trials(ops):
        if trial.strided or trial.precision != "default":
            continue
        for node in conformance.computed_nodes(trial):
            applying = [(kernel, match) for kernel, match, verdict in candidates(node, "cuda", target) if verdict]
            for kernel, match in applying:
                is_own = kernel.generate.__module__.startswith(_OWN)
                blocks = [x.dtype.name for x in node.inputs if x.dtype.is_quantized]
                label = "-".join([node.op, *(blocks if is_own else ["quantized"] * bool(blocks))])
                match = replace(match, group=Group([node], [node])) if kernel.limits else match
                yield from _named(kernel.generate(match, Selection([node], [node], "cuda", target)), label)


def _layers() -> Iterator[tuple[str, list[Tensor]]]:
    """The cases are small. These fill the largest tiles, and so need the most registers."""
    tokens, width = gg.Dim("tokens", max=512), 8192

    def weights(name: str) -> Tensor:
        dtype, shape = as_dtype(name), (width, 2048)
        if dtype.is_quantized:
            return gg.from_blocks(np.zeros(dtype.nbytes(width * shape[1]), np.uint8), name, shape)
        return gg.constant(np.zeros(shape, name))

    x = gg.rms_norm(gg.input("x", (tokens, 2048)))
    for name in ("q4_0", "q8_0", "q4_k", "q6_k", "float16"):
        yield f"residual-{name}", [gg.input("h", (tokens, width)) + gg.linear(x, weights(name))]
    for name in ("q4_k", "float16"):
        yield f"gate-{name}", [gg.silu(gg.linear(x, weights(name))) * gg.linear(x, weights(name))]
        yield f"siblings-{name}", [gg.linear(x, weights(name)) for _ in "qk"]
    for dim, name in ((64, "float32"), (128, "float32"), (64, "float16"), (128, "float16")):
        q, cache = gg.input("q", (32, tokens, dim), name), [gg.state((8, 4096, dim), "float16") for _ in "kv"]
        yield f"heads{dim}-{name}", [gg.attention(q, *cache, positions=gg.input("positions", (tokens,), "int32"))]


def _of_layers(target: Target, ops: Collection[str] | None) -> Iterator[tuple[str, Launch]]:
    """As a backend would fuse them."""
    for label, outputs in _layers():
        nodes = gg.Graph(outputs).nodes
        if ops is None or any(node.op in ops for node in nodes):
            for step in merge_siblings(cover(Selection(nodes, outputs, "cuda", target), target.device), target):
                yield from _named(step.work, label)


def write_ptx(folder: Path, architecture: str, ops: Collection[str] | None = None) -> list[Path]:
    """A file for each generator and purpose, such as `matvec_dp4a-linear-q4_0.ptx`."""
    for package in (_SHARED, _OWN):
        load_package(package)
    capability = ptx.capability_of(architecture)
    with_cublas, alone = ptx.target_for(capability, _WithCublas()), ptx.target_for(capability)
    launches: dict[str, Launch] = {}
    for name, launch in (*_of_cases(with_cublas, ops), *_of_layers(alone, ops), *_of_layers(with_cublas, ops)):
        launches.setdefault(name, launch)
    distinct = {launch.key(alone): name for name, launch in reversed(launches.items())}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in distinct.values():
            (folder / name).write_text(ptx.compiled(launches[name], alone).text)
    except OSError as error:
        raise gg.ArgumentError(f"cannot write PTX into {folder}: {error.strerror}") from error
    return sorted(folder / name for name in distinct.values())
