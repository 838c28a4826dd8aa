"""Transforms from graphs to graphs: gradients and batching. `frontends/transforms.py` applies them to functions."""
