"""Chains given by a matrix: checks, sampling tables and exact theory."""
