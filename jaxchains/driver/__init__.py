"""One loop for every verb, with its progress bar, Ctrl-C, checkpoints and sweeps."""
