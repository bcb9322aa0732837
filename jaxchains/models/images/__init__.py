"""Restoring noisy black-and-white images."""
