"""Turns a graph and some devices into a schedule: rewrites, placement, splits, copies and a memory plan."""
