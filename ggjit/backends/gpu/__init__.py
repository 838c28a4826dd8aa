"""What the backends for GPUs share, whatever their API: kernel choice, the memory budget, and options."""
