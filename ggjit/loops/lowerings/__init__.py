"""The lowerings of the built-in ops. Importing this package registers them."""

import ggjit.graph.ops  # noqa: F401  # it defines the ops
from ggjit.loops.lowerings import elementwise, images, movement, reductions, rope, rows, views

__all__ = ["elementwise", "images", "movement", "reductions", "rope", "rows", "views"]
