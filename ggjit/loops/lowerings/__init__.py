"""The lowerings of the built-in ops. Importing this package registers them."""

import ggjit.graph.ops  # noqa: F401  # it defines the ops
from ggjit.loops.lowerings import (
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
