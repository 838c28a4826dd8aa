"""The functions for an op that `custom_op(lowering=True)` defines. Expressions bring their own operators."""

from ggjit.loops.custom import apply, constant, reduce

__all__ = ["apply", "constant", "reduce"]
