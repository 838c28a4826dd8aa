"""Kernel generators for CPUs, written once against the vector layer."""
