"""Turns a graph into a plan: rewrites, placement, splits, memory and code."""
