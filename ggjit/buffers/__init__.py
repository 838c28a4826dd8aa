"""Memory: how it is got, how tensors are bound to it, and how it is reused."""
