"""Tensors, ops and graphs. Nothing here knows a device."""

from ggjit.graph import ops as ops  # defines the ops that Tensor's operators look up
