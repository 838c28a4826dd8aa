"""Everyday array programs in plain NumPy, each with a function that makes its arguments.

JAX runs the same source with `jax.numpy` for `np`. A program that writes in place has a port for it, below it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: Callable[[np.random.Generator], tuple[Any, ...]]


PROGRAMS: dict[str, Program] = {}
JAX_PORTS: dict[str, Callable[..., Any]] = {}


def program(arguments):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, arguments)
        return function

    return register


def port_of(function):
    return lambda port: JAX_PORTS.setdefault(function.__name__, port)


def normal(*shapes, dtype="float64", scale=1.0):
    return lambda rng: tuple((rng.normal(size=shape) * scale).astype(dtype) for shape in shapes)


def image(*shape):
    return lambda rng: (rng.integers(0, 256, shape, np.uint8),)


@program(normal((20_000, 16), (12, 16)))
def k_means(points, centres):
    for _ in range(3):
        labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        members = (labels[:, None] == np.arange(len(centres))).astype(points.dtype)
        centres = members.T @ points / np.maximum(members.sum(0), 1)[:, None]
    return centres


@program(normal((1000, 3), (1200, 3)))
def pairwise_distances(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(-1))


@program(normal((500, 64), (4000, 64), dtype="float32"))
def nearest_by_cosine(queries, items):
    queries = queries / np.linalg.norm(queries, axis=1, keepdims=True)
    items = items / np.linalg.norm(items, axis=1, keepdims=True)
    similarity = queries @ items.T
    return similarity.argmax(1), similarity.max(1)


@program(normal((512, 512)))
def heat_stencil(u):
    u = u.copy()
    for _ in range(20):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


@port_of(heat_stencil)
def _(u):
    for _ in range(20):
        u = u.at[1:-1, 1:-1].add(0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]))
    return u


@program(lambda rng: (rng.random((512, 512)) < 0.3,))
def game_of_life(alive):
    for _ in range(10):
        cells = alive.astype(np.uint8)
        rows = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
        neighbours = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - cells
        alive = (neighbours == 3) | (alive & (neighbours == 2))
    return alive


@program(lambda rng: (*normal((600, 3), (600, 3))(rng), rng.random(600)))
def n_body(position, velocity, mass):
    for _ in range(3):
        offset = position[None] - position[:, None]
        pull = mass / ((offset**2).sum(-1) + 0.01) ** 1.5
        velocity = velocity + 0.01 * (offset * pull[..., None]).sum(1)
        position = position + 0.01 * velocity
    return position, velocity


def normal_cdf(x):
    k = 1 / (1 + 0.2316419 * np.abs(x))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) * series
    return np.where(x > 0, 1 - tail, tail)


@program(lambda rng: (rng.uniform(5, 30, 300_000), rng.uniform(1, 100, 300_000), rng.uniform(0.25, 10, 300_000)))
def black_scholes(spot, strike, years):
    rate, volatility = 0.02, 0.3
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return spot * normal_cdf(d1) - strike * np.exp(-rate * years) * normal_cdf(d1 - spread)


@program(normal((10_000, 100)))
def asian_option(shocks):
    paths = 100 * np.exp(np.cumsum(0.0002 + 0.02 * shocks, axis=1))
    return np.maximum(paths.mean(1) - 100, 0).mean()


@program(image(1080, 1920))
def sobel_edges(picture):
    p = picture.astype(np.int16)
    across = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    down = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return np.clip(np.abs(across) + np.abs(down), 0, 255).astype(np.uint8)


@program(image(720, 1280, 3))
def box_blur(picture):
    height, width, _ = picture.shape
    padded = np.pad(picture, ((1, 1), (1, 1), (0, 0)), mode="edge").astype(np.uint16)
    return (sum(padded[y : y + height, x : x + width] for y in range(3) for x in range(3)) // 9).astype(np.uint8)


@program(image(1080, 1920, 3))
def greyscale(picture):
    rgb = picture.astype(np.float32)
    return (0.25 * rgb[..., 0] + 0.625 * rgb[..., 1] + 0.125 * rgb[..., 2]).astype(np.uint8)


@program(normal(160_000))
def spectrogram(signal):
    starts = np.arange(0, len(signal) - 512, 128)
    frames = signal[starts[:, None] + np.arange(512)] * np.hanning(512)
    return 10 * np.log10(np.abs(np.fft.rfft(frames)) ** 2 + 1e-10)


def positive_definite(rng, size=600):
    factor = rng.normal(size=(size, size))
    return factor @ factor.T / size + np.eye(size), rng.normal(size=size)


@program(positive_definite)
def conjugate_gradient(matrix, b):
    x, residual, direction = np.zeros_like(b), b, b
    for _ in range(20):
        product, before = matrix @ direction, residual @ residual
        step = before / (direction @ product)
        x, residual = x + step * direction, residual - step * product
        direction = residual + (residual @ residual) / before * direction
    return x


@program(normal((1000, 3)))
def lorenz_by_runge_kutta(state):
    def slope(s):
        x, y, z = s.T
        return np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis=1)

    for _ in range(30):
        k1 = slope(state)
        k2 = slope(state + 0.005 * k1)
        k3 = slope(state + 0.005 * k2)
        state = state + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + 0.01 * k3))
    return state


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@program(normal((40, 16, 64), (64, 512), (128, 512), 512, dtype="float32", scale=0.2))
def lstm(inputs, w, u, bias):
    hidden = cell = np.zeros_like(inputs, shape=(inputs.shape[1], u.shape[0]))
    for x in inputs:
        i, f, o, g = np.split(x @ w + hidden @ u + bias, 4, axis=1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
    return hidden


@program(normal(1_000_000))
def histogram(values):
    return np.histogram(values, 64, (-4.0, 4.0))[0]


@program(image(1080, 1920))
def equalise(picture):
    shares = np.cumsum(np.bincount(picture.ravel(), minlength=256)) / picture.size
    return (255 * shares).astype(np.uint8)[picture]


@port_of(equalise)
def _(picture):
    shares = np.cumsum(np.bincount(picture.ravel(), length=256)) / picture.size
    return (255 * shares).astype(np.uint8)[picture]


@program(
    lambda rng: (*normal((256, 784), (784, 128), (128, 10), dtype="float32", scale=0.1)(rng), rng.integers(0, 10, 256))
)
def training_step(x, w1, w2, labels):
    hidden = np.maximum(x @ w1, 0)
    logits = hidden @ w2
    odds = np.exp(logits - logits.max(1, keepdims=True))
    chances = odds / odds.sum(1, keepdims=True)
    loss = -np.log(chances[np.arange(len(x)), labels]).mean()
    error = (chances - (labels[:, None] == np.arange(10))) / len(x)
    return loss, w1 - 0.1 * (x.T @ (error @ w2.T * (hidden > 0))), w2 - 0.1 * (hidden.T @ error)


@program(lambda rng: (*normal((20_000, 32), 32)(rng), (rng.random(20_000) < 0.5) * 1.0))
def logistic_regression(x, w, y):
    for _ in range(10):
        w = w - 0.5 * (x.T @ (sigmoid(x @ w) - y)) / len(x)
    return w


@program(normal((50_000, 3, 3), (50_000, 3, 3), (50_000, 3)))
def rigid_transforms(first, second, points):
    return np.einsum("nij,nj->ni", first @ second, points)


@program(normal((2000, 500)))
def standardise_and_rank(table):
    scores = (table - table.mean(0)) / table.std(0)
    return np.sort(np.abs(scores).max(1))


@program(lambda rng: (np.linspace(-2, 0.6, 400) + 1j * np.linspace(-1.2, 1.2, 300)[:, None],))
def mandelbrot(c):
    z, steps = np.zeros_like(c), np.zeros_like(c, dtype=np.int32)
    for _ in range(30):
        is_inside = z.real**2 + z.imag**2 < 4
        z, steps = np.where(is_inside, z * z + c, z), steps + is_inside
    return steps
