"""The lowerings of the built-in ops. Importing this package registers them."""

from ggjit.loops.lowerings import elementwise, images, movement, reductions, rope, rows, views

__all__ = ["elementwise", "images", "movement", "reductions", "rope", "rows", "views"]
