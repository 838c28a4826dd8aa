"""The lowerings of the built-in ops. Importing this package registers them."""

import ggjit.graph.ops  # noqa: F401  # it defines the ops
from ggjit.loops.lowerings import (
    affine,
    diagonals,
    elementwise,
    images,
    movement,
    random,
    reductions,
    rope,
    rows,
    searching,
    views,
)

__all__ = [
    "affine",
    "diagonals",
    "elementwise",
    "images",
    "movement",
    "random",
    "reductions",
    "rope",
    "rows",
    "searching",
    "views",
]
