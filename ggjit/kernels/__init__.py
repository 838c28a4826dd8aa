"""The kernel registry, and the generators that fill it."""
