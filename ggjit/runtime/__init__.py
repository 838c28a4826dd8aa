"""Turns a schedule into a plan, and runs its calls: memory, streams, hazards and pipelines."""
