"""Runs any kernel: randomness, blocks, workers, progress and run state. It knows no model."""
