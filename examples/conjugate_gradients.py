"""Solves Poisson's equation on a grid by conjugate gradients, in a native loop that runs until it converges."""

import numpy as np

import ggjit as gg


def laplacian(u):
    """Minus the Laplacian, with zeros beyond the edges."""
    p = np.pad(u, 1)
    return 4 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


@gg.jit
def solve(b, tolerance=1e-10, most_turns=10_000):
    def goes_on(carry):
        *_, square, turns = carry
        return (square > tolerance**2 * np.sum(b * b)) & (turns < most_turns)

    def turn(carry):
        x, residual, direction, square, turns = carry
        image = laplacian(direction)
        length = square / np.sum(direction * image)
        x, residual = x + length * direction, residual - length * image
        new_square = np.sum(residual * residual)
        return x, residual, residual + new_square / square * direction, new_square, turns + 1

    x, *_, turns = gg.while_loop(goes_on, turn, (np.zeros_like(b), b, b, np.sum(b * b), 0))
    return x, turns


source = np.random.default_rng(0).standard_normal((100, 100))
solution, turns = solve(source)
print(f"it converged in {turns} turns")
assert 0 < turns < 1000
assert np.linalg.norm(laplacian(solution) - source) < 2e-10 * np.linalg.norm(source)
