"""Branching processes: offspring laws, generating functions and extinction."""
