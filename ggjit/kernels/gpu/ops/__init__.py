"""GPU kernels and their registrations, a file to each family of ops."""
