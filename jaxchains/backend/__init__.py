"""All that depends on the device, on the options of XLA, or on the internals of JAX."""
