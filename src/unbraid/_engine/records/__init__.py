"""The records that kernels read and write, and their allocation."""
