"""Ising problems, and the kernels that sweep them."""
