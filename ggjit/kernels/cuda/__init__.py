"""Turns GPU kernels into PTX, and adds those that use NVIDIA's own instructions."""
