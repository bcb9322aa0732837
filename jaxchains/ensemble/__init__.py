"""`Chain`, `simulate`, and the observers that users pick."""
