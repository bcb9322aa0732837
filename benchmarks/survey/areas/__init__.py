"""A module for each area. Its `cases()` yields a `Case` for each piece of work."""
