"""A training step with Adam against `jax.jit` and eager PyTorch, on two threads: its time and its peak memory.

    python -m benchmarks.training [mlp] [transformer]

Each library runs the same model, through its own functions for the layers. JAX is donated its old weights and moments,
and PyTorch has its fused Adam. Memory is the rise of a new process's peak over a few steps, from before the weights.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.method import compare, print_headings, print_row, timed

THREADS = 2
RATE, FIRST, SECOND, EPSILON = 1e-3, 0.9, 0.999, 1e-8
LAYERS, WIDTH, HEADS, VOCABULARY, SEQUENCES, TOKENS = 4, 256, 4, 1024, 4, 128

Weights = dict[str, Any]
Loss = Callable[[SimpleNamespace, Weights, Any, Any], Any]
Step = Callable[[], float]


def mlp(nn: SimpleNamespace, p: Weights, x: Any, labels: Any) -> Any:
    for n in range(2):
        x = nn.relu(nn.linear(x, p[f"{n}.weight"], p[f"{n}.bias"]))
    return nn.cross_entropy(nn.linear(x, p["2.weight"], p["2.bias"]), labels)


def transformer(nn: SimpleNamespace, p: Weights, ids: Any, labels: Any) -> Any:
    def layer(name: str, function: Callable[..., Any], x: Any) -> Any:
        return function(x, p[f"{name}.weight"], p[f"{name}.bias"])

    x = nn.embedding(ids, p["tokens"]) + p["positions"]
    for n in range(LAYERS):
        normal = layer(f"{n}.norm_1", nn.layer_norm, x)
        q, k, v = (layer(f"{n}.{name}", nn.linear, normal).reshape(SEQUENCES, TOKENS, HEADS, -1) for name in "qkv")
        x = x + layer(f"{n}.out", nn.linear, nn.attention(q, k, v).reshape(x.shape))
        hidden = nn.gelu(layer(f"{n}.up", nn.linear, layer(f"{n}.norm_2", nn.layer_norm, x)))
        x = x + layer(f"{n}.down", nn.linear, hidden)
    logits = layer("head", nn.linear, layer("norm", nn.layer_norm, x))
    return nn.cross_entropy(logits.reshape(-1, VOCABULARY), labels.reshape(-1))


def problem(name: str) -> tuple[Loss, Weights, Any, Any]:
    random, p = np.random.default_rng(0), dict[str, Any]()

    def add(name: str, *shape: int) -> None:
        weight = random.standard_normal(shape, np.float32) * shape[-1] ** -0.5
        p.update({f"{name}.weight": weight + (len(shape) == 1), f"{name}.bias": np.zeros(shape[0], np.float32)})

    if name == "mlp":
        for n, shape in enumerate([(512, 784), (512, 512), (10, 512)]):
            add(str(n), *shape)
        return mlp, p, random.standard_normal((128, 784), np.float32), random.integers(10, size=128)
    for table, rows in {"tokens": VOCABULARY, "positions": TOKENS}.items():
        p[table] = random.standard_normal((rows, WIDTH), np.float32)
    shapes = dict.fromkeys(("q", "k", "v", "out"), (WIDTH, WIDTH)) | dict.fromkeys(("norm_1", "norm_2"), (WIDTH,))
    for n in range(LAYERS):
        for part, sizes in (shapes | {"up": (4 * WIDTH, WIDTH), "down": (WIDTH, 4 * WIDTH)}).items():
            add(f"{n}.{part}", *sizes)
    add("norm", WIDTH)
    add("head", VOCABULARY, WIDTH)
    return transformer, p, *random.integers(VOCABULARY, size=(2, SEQUENCES, TOKENS))


def adam(weight: Any, mean: Any, square: Any, gradient: Any, count: Any) -> tuple[Any, Any, Any]:
    mean, square = FIRST * mean + (1 - FIRST) * gradient, SECOND * square + (1 - SECOND) * gradient * gradient
    scale = (square * (1 / (1 - SECOND**count))) ** 0.5 + EPSILON
    return weight - RATE / (1 - FIRST**count) * mean / scale, mean, square


def heads_first(attention: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *qkv: attention(*(x.swapaxes(1, 2) for x in qkv)).swapaxes(1, 2)


def with_ggjit(loss: Loss, p: Weights, x: Any, labels: Any) -> Step:
    import ggjit as gg

    nn = SimpleNamespace(
        **{name: getattr(gg, name) for name in ("linear", "relu", "gelu", "layer_norm")},
        embedding=lambda ids, table: table[ids],
        attention=heads_first(lambda q, k, v: gg.attention(q, k, v, causal=True)),
        cross_entropy=lambda logits, labels: (
            -gg.take_along_axis(gg.log_softmax(logits), labels[:, None], axis=1).mean()
        ),
    )

    @gg.jit(threads=THREADS)
    def step(p: Weights, means: Weights, squares: Weights, count: Any, x: Any, labels: Any) -> Any:
        value, gradients = gg.value_and_grad(loss, 1)(nn, p, x, labels)
        count += 1
        for name, gradient in gradients.items():
            old = p[name], means[name], squares[name]
            for array, new in zip(old, adam(*old, gradient, count), strict=True):
                array[...] = new
        return value

    means, squares = ({name: np.zeros_like(array) for name, array in p.items()} for _ in range(2))
    count = np.zeros((), np.float32)
    return lambda: float(step(p, means, squares, count, x, labels))


def with_jax(loss: Loss, p: Weights, x: Any, labels: Any) -> Step:
    import jax
    import jax.numpy as jnp

    nn = SimpleNamespace(
        linear=lambda x, weight, bias: x @ weight.T + bias,
        relu=jax.nn.relu,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        layer_norm=lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        embedding=lambda ids, table: table[ids],
        attention=lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True),
        cross_entropy=lambda logits, labels: (
            -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()
        ),
    )

    def update(arrays: Weights, count: Any, x: Any, labels: Any) -> Any:
        value, gradients = jax.value_and_grad(loss, 1)(nn, {name: own[0] for name, own in arrays.items()}, x, labels)
        return value, {name: adam(*own, gradients[name], count + 1) for name, own in arrays.items()}, count + 1

    jitted, data = jax.jit(update, donate_argnums=0), jax.device_put((x, labels))
    held = [{name: (jnp.array(w), jnp.zeros_like(w), jnp.zeros_like(w)) for name, w in p.items()}, jnp.zeros(())]
    p.clear()

    def step() -> float:
        value, *held[:] = jax.block_until_ready(jitted(*held, *data))
        return float(value)

    return step


def with_pytorch(loss: Loss, p: Weights, x: Any, labels: Any) -> Step:
    import torch
    from torch.nn import functional

    torch.set_num_threads(THREADS)
    nn = SimpleNamespace(
        **{name: getattr(functional, name) for name in ("linear", "relu", "gelu", "embedding", "cross_entropy")},
        layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        attention=heads_first(lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True)),
    )
    weights = {name: torch.from_numpy(array).requires_grad_() for name, array in p.items()}
    optimizer = torch.optim.Adam(weights.values(), RATE, (FIRST, SECOND), EPSILON, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        (value := loss(nn, weights, torch.from_numpy(x), torch.from_numpy(labels))).backward()
        optimizer.step()
        return float(value.detach())

    return step


LIBRARIES = {"ggjit": with_ggjit, "jax": with_jax, "torch": with_pytorch}


def kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def print_memory(model: str, library: str) -> None:
    __import__(library)
    before, step = kilobytes("VmRSS"), LIBRARIES[library](*problem(model))
    for _ in range(3):
        step()
    print(f"{(kilobytes('VmHWM') - before) / 1024:.0f} of {kilobytes('VmHWM') / 1024:.0f}")


def race(model: str) -> None:
    steps = {library: build(*problem(model)) for library, build in LIBRARIES.items()}
    losses = [[step() for _ in range(3)] for step in steps.values()]
    np.testing.assert_allclose(losses[1:], [losses[0]] * 2, rtol=2e-3)
    for peer in ("jax", "torch"):
        found = compare(timed(steps["ggjit"]), timed(steps[peer]))
        print_row(model, peer, f"{found.ours * 1e3:.2f}", f"{found.peer * 1e3:.2f}", found)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])  # XLA takes a thread for each core
    if sys.argv[1:2] == ["--memory"]:
        print_memory(*sys.argv[2:])
        return
    models = sys.argv[1:] or ["mlp", "transformer"]
    print_headings("model", "peer", "ggjit, ms", "peer, ms", "speed")
    for model in models:
        race(model)
    print_headings("model", *(f"{library}: rise and peak, MiB" for library in LIBRARIES))
    for model in models:
        command = [sys.executable, "-m", "benchmarks.training", "--memory", model]
        print_row(model, *(subprocess.check_output([*command, library], text=True).strip() for library in LIBRARIES))


if __name__ == "__main__":
    main()
